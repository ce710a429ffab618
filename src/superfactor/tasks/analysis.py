"""The analysis of one recording, on which every other task is built."""

from dataclasses import replace

from superfactor.errors import InvalidArgumentError, UnsupportedModelError, require_type
from superfactor.io.audio import to_recording
from superfactor.io.audio.sources import AudioLike
from superfactor.parallel import use_executor
from superfactor.pipeline import Analysis, Pipeline
from superfactor.pipeline.clustering import ANY_COUNT
from superfactor.pipeline.turns import make_exclusive
from superfactor.system import ModelLike, System, load


def analyze_recording(
    audio: AudioLike,
    *,
    model: ModelLike = None,
    speakers: int | None = None,
    min_speakers: int | None = None,
    max_speakers: int | None = None,
    exclusive: bool = False,
    voiceprints: bool = True,
    channel: str | int | None = None,
    start: float | None = None,
    end: float | None = None,
    jobs: int | None = None,
    pipeline: Pipeline | None = None,
) -> Analysis:
    """Return the channels, speech segments, speaker turns and voiceprints of `audio`.

    Parameters
    ----------
    audio
        A path, the bytes of an audio file, an open binary file, or `(samples, rate)` with samples
        shaped (time,) or (time, channels). Channels with different speech are kept apart.
    model
        By default that of `load()`.
    speakers
        How many there are. By default it is estimated.
    min_speakers, max_speakers
        Bounds on that estimate.
    exclusive
        Give each moment to one speaker only. By default, turns may overlap.
    voiceprints
        Compute a voiceprint for each speaker.
    channel
        Use only this channel: "A", "B", a number from 0, or "mix" for all as one.
    start, end
        The time range to analyse, in seconds. Turns are still timed from the start of the file.
    jobs
        How many cores to use. By default, all.
    pipeline
        Other stages than `model.pipeline`.

    Examples
    --------
    >>> import superfactor as sf
    >>> model = sf.load("bundled")
    >>> analysis = sf.analyze_recording("interview.wav", model=model)
    >>> voiceprints = [speaker.voiceprint for speaker in analysis.speakers]
    >>> model.match([model.embed("ann1.wav")], voiceprints).argmax().item()
    0
    """
    counts = to_speaker_counts(speakers, min_speakers, max_speakers)
    pipeline = pipeline or get_audio_pipeline(load(model))
    recording = to_recording(audio, channel, start=start, end=end)
    with use_executor(jobs):
        analysis = pipeline.analyze_audio(recording, speaker_count=counts, voiceprints=voiceprints)
    if exclusive:
        return replace(analysis, speakers=tuple(make_exclusive(analysis.speakers)))
    return analysis


def to_speaker_counts(
    speakers: int | None = None, min_speakers: int | None = None, max_speakers: int | None = None
) -> range:
    """Return the numbers of speakers that the arguments allow, or raise if they allow none."""
    arguments = {"speakers": speakers, "min_speakers": min_speakers, "max_speakers": max_speakers}
    for name, count in arguments.items():
        if count is not None:
            require_type(count, int, name)
            if count < 1:
                raise InvalidArgumentError(
                    f"`{name}=` is {count}. Give 1 or more, or leave it out."
                )
    if speakers and (min_speakers or max_speakers):
        raise InvalidArgumentError(
            "`speakers=` is an exact number. Give it, or `min_speakers=` and `max_speakers=`."
        )
    if min_speakers and max_speakers and min_speakers > max_speakers:
        raise InvalidArgumentError(
            f"`min_speakers=` is {min_speakers}, which is above `max_speakers=`, {max_speakers}."
        )
    minimum = speakers or min_speakers or 1
    return range(minimum, (speakers or max_speakers or max(minimum, ANY_COUNT[-1])) + 1)


def get_audio_pipeline(system: System) -> Pipeline:
    """Return the pipeline of `system` with its networks loaded, or raise if it finds no turns."""
    if system.pipeline.embedder is None:
        raise UnsupportedModelError(
            f"Model {system.name!r} takes features or embeddings, which cannot be cut into turns. "
            "Use a model that takes audio, such as bundled."
        )
    system.statistics_extractor.prepare_extractors()
    return system.pipeline
