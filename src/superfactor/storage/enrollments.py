"""The recordings and voiceprints that were enrolled for a speaker."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from superfactor.data import Integers, Stats, SubsystemStatistics
from superfactor.errors import SuperfactorError
from superfactor.features import FRAME_RATE
from superfactor.io import container
from superfactor.pipeline import AnalyzedSpeaker
from superfactor.pipeline.recurrence import CODE_MASK, SPEAKER_FLAG
from superfactor.storage.database import Transaction, format_current_time
from superfactor.system import RecordingStatistics, System, Voiceprint, migrations
from superfactor.system.pooling import SpeechSample, embed_samples

#: An acoustic fingerprint covers this many seconds from the start of the speech.
FINGERPRINT_SECONDS = 120
VERSION = 2


@dataclass(frozen=True, eq=False)
class Entry:
    """One enrolled recording or voiceprint. It keeps no audio and no file name."""

    sample: SpeechSample
    added: str | None
    acoustic_fingerprint: Integers | None = None

    @classmethod
    def from_speaker(cls, speaker: AnalyzedSpeaker) -> Entry:
        codes = np.trim_zeros(speaker.acoustic_fingerprint)[: FINGERPRINT_SECONDS * FRAME_RATE]
        return cls(speaker.statistics, format_current_time(), codes if len(codes) else None)

    @classmethod
    def from_voiceprint(cls, voiceprint: Voiceprint) -> Entry:
        if (codes := voiceprint.acoustic_fingerprint) is not None:
            codes = np.where(codes & SPEAKER_FLAG, codes & CODE_MASK, 0)
        return cls(replace(voiceprint, acoustic_fingerprint=None), format_current_time(), codes)

    @property
    def seconds(self) -> float:
        return float(np.sum(self.sample.seconds))

    def __bytes__(self) -> bytes:
        tree: container.Tree
        if isinstance(self.sample, Voiceprint):
            tree = {"voiceprint": np.frombuffer(bytes(self.sample), np.uint8)}
        else:
            subsystems = [
                {"counts": item.stats.counts, "sums": item.stats.sums, "group": item.groups[0]}
                for item in self.sample.subsystems
            ]
            tree = {"seconds": self.sample.seconds[0], "bandwidth": self.sample.bandwidth[0]}
            tree["subsystems"] = subsystems
        tree |= {"added": self.added, "signature": self.acoustic_fingerprint}
        return container.pack_tree("recording", VERSION, tree)

    @classmethod
    def from_bytes(cls, content: bytes | None, version: int = VERSION) -> Entry | None:
        """Return the entry in `content`, which has format `version`, or None if it is damaged."""
        try:
            if version == 1:
                tree = migrations.migrate_recording(content or b"")
            else:
                tree = container.unpack_tree("recording", VERSION, content or b"", "It").tree
            return cls(_decode_sample(tree), tree["added"], tree["signature"])
        except (SuperfactorError, *container.PARSE_ERRORS):
            return None


def _decode_sample(tree: container.Tree) -> SpeechSample:
    if "voiceprint" in tree:
        return Voiceprint.from_bytes(tree["voiceprint"].tobytes())
    # Format 1 has no checksum, but corrupt values are usually far larger than valid ones.
    arrays = (item[key] for item in tree["subsystems"] for key in ("counts", "sums"))
    if not all((np.abs(array) < 1e9).all() for array in arrays):
        raise ValueError("The statistics are out of range.")
    subsystems = tuple(
        SubsystemStatistics.from_recording(Stats(item["counts"], item["sums"]), item["group"])
        for item in tree["subsystems"]
    )
    seconds, bandwidth = (np.array([tree[key]], float) for key in ("seconds", "bandwidth"))
    return RecordingStatistics(("",), seconds, bandwidth, subsystems)


def read_entries(tables: Transaction, speaker_id: int) -> dict[int, Entry | None]:
    """Return a speaker's entries by row id, in order of enrolment, with None for a damaged one."""
    query = "SELECT id FROM enrollments WHERE speaker_id = ? ORDER BY id"
    return {
        row_id: Entry.from_bytes(tables.read_value("enrollments", "content", row_id))
        for row_id in tables.select_column(query, speaker_id)
    }


def embed_entries(system: System, entries: Sequence[Entry]) -> Voiceprint:
    """Return the one voiceprint of all of `entries`."""
    matcher, speakers = system.get_matcher(), [[entry.sample for entry in entries]]
    enroll = embed_samples(matcher, speakers, enrolled=True)
    test = enroll if matcher.symmetric else embed_samples(matcher, speakers, enrolled=False)
    return Voiceprint(system.name, system.id, enroll, test)
