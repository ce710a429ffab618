"""The evaluation key of a trial list: its target labels, speakers and conditions."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from superfactor.data import Bools, Enrollment, Integers, Manifest, Recording, Trials
from superfactor.data.arrays import encode_labels
from superfactor.diagnostics import warn
from superfactor.errors import InvalidInputError
from superfactor.evaluation.bootstrap import Bootstrap, infer_speakers
from superfactor.io.names import find_recordings
from superfactor.report.text import format_count

MIXED = "(mixed)"


@dataclass(frozen=True, eq=False)
class Key:
    trials: Trials
    #: The labels of each enrolment id and then of each test id, where there is a manifest.
    trial_sides: Manifest | None = None

    @classmethod
    def from_trials(cls, trials: Trials, data: Manifest | None, enroll: Enrollment | None) -> Key:
        """Build the key. An enrolment id may name a model in `enroll`, a recording or a speaker."""
        if data is None:
            return cls(trials)
        ids_by_speaker: dict[str, list[str]] = {}
        for name, speaker in zip(data.ids, data.get_column("speaker"), strict=True):
            ids_by_speaker.setdefault(speaker, []).append(name)
        models = {**ids_by_speaker, **{name: [name] for name in data.ids}, **(enroll or {})}
        members = [models.get(name, [name]) for name in trials.enroll_ids]
        members += [[name] for name in trials.test_ids]
        names = list(dict.fromkeys(name for member_ids in members for name in member_ids))
        recordings = {recording.id: recording for recording in find_recordings(data, names)}
        trial_sides = [
            _merge_labels([recordings[name] for name in member_ids]) for member_ids in members
        ]
        return cls(trials, Manifest(trial_sides, data.name))

    @property
    def rows(self) -> tuple[Integers, Integers]:
        """Each trial's two row indices in `trial_sides`."""
        return self.trials.enroll, self.trials.test + np.int32(len(self.trials.enroll_ids))

    def get_labeled_speakers(self) -> tuple[Integers, Integers] | None:
        """Return each trial's two speaker indices, or None if a label is missing or mixed."""
        if self.trial_sides is None or {"", MIXED} & set(
            labels := self.trial_sides.get_column("speaker")
        ):
            return None
        codes, (enroll, test) = encode_labels(labels), self.rows
        return codes[enroll], codes[test]

    def get_target_mask(self) -> Bools:
        if self.trials.target is not None:
            return self.trials.target
        if speakers := self.get_labeled_speakers():
            return np.asarray(speakers[0] == speakers[1])
        raise InvalidInputError(
            "The trials do not say which are targets. Give a list of 'enroll test target' and "
            "'enroll test nontarget' lines, or a manifest with every recording's speaker."
        )

    def create_bootstrap(self, seed: int = 0) -> tuple[Bootstrap, str]:
        """Return the speaker draws, and a sentence on the source of the speaker labels."""
        target = self.get_target_mask()
        if not (speakers := self.get_labeled_speakers()):
            return Bootstrap.draw_speakers(*infer_speakers(self.trials, target), seed=seed), (
                "No manifest names every speaker, so they were inferred: ids that target trials "
                "link are one speaker. Where that splits a person, intervals are too narrow."
            )
        note = "The speakers are those that the manifest names."
        if conflict_count := int(((speakers[0] == speakers[1]) != target).sum()):
            conflicts = format_count(conflict_count, "trial")
            note += f" They contradict the labels of {conflicts}; the labels were kept."
            warn(note)
        return Bootstrap.draw_speakers(*speakers, seed=seed), note


def _merge_labels(recordings: Sequence[Recording]) -> Recording:
    """Return a recording with the labels of `recordings`, and `MIXED` where they disagree."""
    labels: dict[str, str] = {}
    for recording in recordings:
        for column, label in recording.labels.items():
            labels[column] = label if labels.get(column, label) == label else MIXED
    return Recording(recordings[0].id, labels=labels)
