"""The sequence of stages that analyses a recording. `Pipeline.analyze_audio` shows it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from superfactor.backend.calibration import MIN_SECONDS
from superfactor.backend.clustering import ClusteringParameters
from superfactor.data import Bools, Integers, Recording
from superfactor.diagnostics import collect_warnings
from superfactor.features import FRAME_RATE, Speech
from superfactor.features.windows import find_runs, to_frame_mask
from superfactor.io.audio import Channel, open_channels
from superfactor.parallel import get_executor
from superfactor.pipeline import clustering, crosstalk, turns
from superfactor.pipeline.analysis import Analysis, AnalyzedChannel, AnalyzedSpeaker
from superfactor.pipeline.chunks import ChannelAnalyzer, get_duration, require_audio
from superfactor.pipeline.embedding import WindowEmbedder
from superfactor.pipeline.extraction import StatisticsExtractor
from superfactor.pipeline.segmentation import Segmenter, segment_with_detector, segment_with_network
from superfactor.pipeline.speaker_statistics import (
    compute_centroid_statistics,
    extract_speech_statistics,
    sample_speech,
)
from superfactor.pipeline.voiceprint import Voiceprint
from superfactor.pipeline.windows import Windows

#: A channel with less speech than this, in seconds, has one speaker unless more are requested.
MIN_CLUSTERING_SECONDS = 4.0
#: From this duration of a channel, an encoder's voiceprints reuse the window embeddings.
MIN_CENTROID_SECONDS = 59.0


@dataclass(frozen=True, eq=False)
class Pipeline:
    """A model's stages. To replace one, use `dataclasses.replace(model.pipeline, stage=...)`."""

    extractor: StatisticsExtractor
    #: None for a model that takes features or embeddings.
    embedder: WindowEmbedder | None
    compute_voiceprint: Callable[[Sequence[AnalyzedSpeaker]], Voiceprint]
    #: By default `segment_with_network` for an encoder, and otherwise `segment_with_detector`.
    segment_speech: Segmenter | None = None
    remove_crosstalk: Callable[[Sequence[AnalyzedChannel]], list[AnalyzedChannel]] = (
        crosstalk.remove_crosstalk
    )
    cluster_channels: Callable[
        [Sequence[AnalyzedChannel], ClusteringParameters, range], list[Integers]
    ] = clustering.cluster_channels
    build_turns: Callable[[Windows, Integers], list[turns.SpeakerFrames]] = turns.build_turns

    def analyze_audio(
        self,
        recording: Recording,
        *,
        speaker_count: int | range | None = None,
        split_channels: bool = True,
        voiceprints: bool = True,
        frames: bool = False,
    ) -> Analysis:
        """Return the channels and the speakers of `recording`, whose number is in `speaker_count`.

        Without `split_channels` one speaker is expected, and it must have one channel of speech.
        `voiceprints` requests each speaker's statistics, and `frames` keeps in them what scorer
        `frames` needs.
        """
        if isinstance(speaker_count, int):
            speaker_count = range(speaker_count, speaker_count + 1)
        counts = speaker_count or clustering.ANY_COUNT
        self.extractor.prepare_extractors()
        with collect_warnings() as warnings:
            if self.embedder is None:
                return self._analyze_without_audio(recording, frames)
            sources = open_channels(recording, split=split_channels)
            for analyzer in self._list_analyzers(sources[0], counts, not split_channels):
                analyzed, whole_speech = zip(*map(analyzer.analyze_channel, sources), strict=True)
                channels = self.remove_crosstalk(analyzed)
                labels = self.cluster_channels(channels, self.embedder.parameters, counts)
                analysis = self._assign_speakers(recording, channels, labels)
                if is_whole := len(sources) == 1 and _has_sole_speaker(analysis):
                    break
            speakers = list(analysis.speakers)
            if voiceprints:
                whole = whole_speech[0] if is_whole else None
                speakers = self._add_statistics(speakers, sources, frames, whole)
        return replace(analysis, speakers=tuple(speakers), warnings=tuple(warnings))

    def exclude_frames(
        self, analysis: Analysis, masks: Sequence[Bools], *, frames: bool = False
    ) -> Analysis:
        """Return `analysis` with each channel's mask removed from its speakers.

        The audio is decoded again, for the statistics of the speakers that changed.
        """
        speakers, changed = list(analysis.speakers), []
        for speaker in speakers:
            mask = masks[analysis.channels.index(speaker.channel)]
            if (speaker.speech_mask & mask).any():
                turn_mask = to_frame_mask(speaker.turn_bounds, len(mask))
                ranges = [
                    find_runs(~mask[start:end]) + start for start, end in speaker.speech_bounds
                ]
                bounds = find_runs(turn_mask & ~mask), np.concatenate(ranges)
                changed.append(AnalyzedSpeaker(speaker.number, speaker.channel, *bounds))
        recordings = dict.fromkeys(speaker.channel.recording for speaker in changed)
        sources = [
            replace(open_channels(recording, split=False)[0], recording=recording)
            for recording in recordings
        ]
        for speaker in self._add_statistics(changed, sources, frames):
            speakers[speaker.number - 1] = speaker
        return replace(analysis, speakers=tuple(speakers))

    def _list_analyzers(
        self, source: Channel, speaker_counts: range, expects_one_speaker: bool
    ) -> list[ChannelAnalyzer]:
        """Return the analyzers to try until one finds a sole speaker, or else the last.

        Where a short recording has one speaker, as expected, a network would add only its cost.
        """
        assert self.embedder is not None
        min_seconds = MIN_CLUSTERING_SECONDS if speaker_counts[0] == 1 else 0
        segmenter = self.segment_speech or segment_with_detector
        analyzer = ChannelAnalyzer(self.extractor.detector, segmenter, self.embedder, min_seconds)
        if is_forced := expects_one_speaker and speaker_counts[-1] == 1:
            analyzer = replace(analyzer, min_embedded_seconds=np.inf)
        if self.segment_speech or not self.embedder.is_encoder:
            return [analyzer]
        with_network = replace(analyzer, segment_speech=segment_with_network)
        if is_forced or (expects_one_speaker and _is_short(source)):
            return [analyzer, with_network]
        return [with_network]

    def _assign_speakers(
        self, recording: Recording, channels: Sequence[AnalyzedChannel], labels: Sequence[Integers]
    ) -> Analysis:
        """Return the speakers of all `channels`, numbered in order of appearance."""
        results, speaker_frames = [], []
        for channel, window_labels in zip(channels, labels, strict=True):
            is_rejected = window_labels == clustering.NOT_A_SPEAKER
            results.append(result := channel.exclude_windows(is_rejected, "not a speaker"))
            built = self.build_turns(channel.windows, window_labels)
            speaker_frames += [(result, frames) for frames in built]
        speaker_frames.sort(key=lambda speaker: speaker[1].turn_bounds[0, 0])
        speakers = [
            AnalyzedSpeaker(number, channel, *frames)
            for number, (channel, frames) in enumerate(speaker_frames, 1)
        ]
        return Analysis(recording, tuple(results), tuple(speakers))

    def _add_statistics(
        self,
        speakers: Sequence[AnalyzedSpeaker],
        sources: Sequence[Channel],
        frames: bool,
        whole_speech: Speech | None = None,
    ) -> list[AnalyzedSpeaker]:
        """Return `speakers` with their statistics. `whole_speech` is that of a sole speaker."""
        assert self.embedder is not None
        is_encoder_only = self.embedder.is_encoder and len(self.extractor.extractors) == 1

        def add_statistics(speaker_sample: tuple[AnalyzedSpeaker, Speech]) -> AnalyzedSpeaker:
            speaker, sample = speaker_sample
            channel = speaker.channel
            is_long = channel.seconds >= MIN_CENTROID_SECONDS
            if is_encoder_only and is_long and channel.window_vectors.size:
                statistics = compute_centroid_statistics(self.extractor, speaker, sample)
            else:
                statistics = extract_speech_statistics(
                    self.extractor, channel.recording, sample, frames
                )
            return replace(
                speaker, statistics=statistics, _compute_voiceprint=self.compute_voiceprint
            )

        results = list[AnalyzedSpeaker]()
        for source in sources:
            if members := [item for item in speakers if item.channel.recording is source.recording]:
                samples = (
                    [whole_speech] if whole_speech else sample_speech(members, source.read_chunks())
                )
                results += get_executor().map(add_statistics, [*zip(members, samples, strict=True)])
        return sorted(results, key=lambda speaker: speaker.number)

    def _analyze_without_audio(self, recording: Recording, frames: bool) -> Analysis:
        """Return `recording` as one speaker, since features and embeddings cannot be segmented."""
        channel = AnalyzedChannel(recording)
        statistics = self.extractor.extract_variants(recording, frames=frames)[0].require_complete()
        bounds = channel.windows.bounds
        speaker = AnalyzedSpeaker(1, channel, bounds, bounds, statistics, self.compute_voiceprint)
        return Analysis(recording, (channel,), (speaker,))


def _is_short(source: Channel) -> bool:
    chunk = require_audio(source.recording, next(source.read_chunks()))
    return get_duration(chunk) < MIN_CENTROID_SECONDS


def _has_sole_speaker(analysis: Analysis) -> bool:
    """Return whether all the speech of `analysis` is one speaker's, and enough for a voiceprint."""
    if len(analysis.speakers) != 1 or analysis.excluded:
        return False
    (channel,) = analysis.channels
    has_enough_speech = channel.speech_mask.sum() >= MIN_SECONDS * FRAME_RATE
    return bool(has_enough_speech and not channel.windows.overlapped.any())
