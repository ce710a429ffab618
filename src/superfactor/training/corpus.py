"""The training corpus: its speakers, the recordings of each stage, and the held-out set."""

import hashlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from superfactor.data import Bools, Integers, Manifest, Recording
from superfactor.data.arrays import encode_labels, label_runs
from superfactor.errors import InvalidInputError, SuperfactorError, format_names
from superfactor.io import trees
from superfactor.io.audio import compute_content_hash
from superfactor.parallel import split_range
from superfactor.system.provenance import Provenance, SaltedHashes
from superfactor.training.recipe import Stage
from superfactor.training.run import TrainingRun

#: The minimum and maximum number of calibration speakers with several recordings.
MIN_HELD_OUT, MAX_HELD_OUT = 15, 250


@dataclass(frozen=True, eq=False)
class Corpus:
    """Recordings sorted by speaker. An unlabelled recording has the speaker index -1."""

    manifest: Manifest
    content_hashes: Sequence[str]
    speakers: Integers

    @classmethod
    def from_manifest(cls, manifest: Manifest, run: TrainingRun) -> Corpus:
        """Build the corpus of `manifest`, skipping recordings that cannot be opened."""
        ordered = sorted(
            manifest, key=lambda recording: (recording.labels.get("speaker", ""), recording.id)
        )
        batches = [ordered[part] for part in split_range(len(ordered), 256)]
        results = [
            result
            for batch in run.executor.map(_hash_recordings, batches, "Checking")
            for result in batch
        ]
        run.skip_recordings(
            [str(result) for result in results if isinstance(result, SuperfactorError)]
        )
        hashed = [pair for pair in zip(ordered, results, strict=True) if isinstance(pair[1], str)]
        usable = Manifest([recording for recording, _ in hashed], manifest.name)
        speakers = encode_labels(usable.get_column("speaker"))
        return cls(usable, [str(content_hash) for _, content_hash in hashed], speakers)

    def __len__(self) -> int:
        return len(self.manifest)

    def __getitem__(self, rows: Bools | Integers | slice) -> Corpus:
        indices = np.arange(len(self))[rows]
        manifest = Manifest([self.manifest.recordings[row] for row in indices], self.manifest.name)
        return Corpus(
            manifest, [self.content_hashes[row] for row in indices], self.speakers[indices]
        )

    def build_provenance(
        self, step: str, held_out_corpus: Corpus, seconds: float, run: TrainingRun
    ) -> Provenance:
        """Return the record of `step`, fitted on this corpus and calibrated on the other."""
        if skipped_count := len(run.recording_errors):
            run.add_note(
                f"Left out {skipped_count:,} of {run.recording_count:,} recordings, "
                "which could not be used."
            )
        content_hashes = (*self.content_hashes, *held_out_corpus.content_hashes)
        salt = trees.hash_value(tuple(sorted(content_hashes)))[:16]
        speakers, held_out, audio = (
            SaltedHashes.from_strings(values, salt)
            for values in (self.speaker_names, held_out_corpus.speaker_names, content_hashes)
        )
        recipe = run.recipe.model_dump_json(exclude={"rows": True, "augment": {"sounds"}})
        hours = round(seconds / 3600, 3)
        notes = tuple(run.notes)
        return Provenance(
            step, recipe, len(content_hashes), hours, speakers, held_out, audio, notes
        )

    @property
    def speaker_names(self) -> set[str]:
        return set(self.manifest.get_column("speaker")) - {""}

    @property
    def speaker_indices(self) -> Integers:
        """Speaker indices from 0. Each unlabelled recording counts as a separate speaker."""
        return label_runs(np.where(self.speakers < 0, -1 - np.arange(len(self)), self.speakers))

    def select_stage_rows(self, stage: Stage, run: TrainingRun) -> Bools:
        """Return the mask of the recordings that the recipe assigns to `stage`."""
        mask = np.ones(len(self), bool)
        for column, requested in run.recipe.rows.get(stage, {}).items():
            labels = self.manifest.require_column(column, f"the recipe's rows.{stage}")
            if unknown := sorted(set(requested) - set(labels)):
                raise InvalidInputError(
                    f"The recipe's rows.{stage} asks for {column} {format_names(unknown)}, but "
                    f"{self.manifest.name} has only {format_names(sorted(set(labels)))}. Correct "
                    "it."
                )
            mask &= np.isin(labels, requested)
        if not mask.any():
            raise InvalidInputError(
                f"No recording of {self.manifest.name} has all the labels in the recipe's "
                f"rows.{stage}. Remove some of its filters."
            )
        return mask

    def select_held_out(self, run: TrainingRun) -> Bools:
        """Return the mask of the recordings whose speakers are reserved for calibration.

        A hash of the name decides, so recipes trained on one corpus hold out the same speakers and
        can be fused on them.
        """
        fraction, names = run.recipe.calibration.share, self.manifest.get_column("speaker")
        eligible = [name for name, count in Counter(names).items() if name and count > 1]
        eligible.sort(
            key=lambda name: hashlib.sha256(f"{run.recipe.seed} {name!a}".encode()).digest()
        )
        count = (
            min(max(round(fraction * len(eligible)), MIN_HELD_OUT), MAX_HELD_OUT) if fraction else 0
        )
        if count and (
            len(self.speaker_names) < 3 * MIN_HELD_OUT or len(eligible) < 2 * MIN_HELD_OUT
        ):
            count = 0
            run.add_note(
                f"Scores will be raw: a calibration needs {3 * MIN_HELD_OUT} speakers, "
                f"{2 * MIN_HELD_OUT} of them with several recordings. There are "
                f"{len(self.speaker_names)} and {len(eligible)}."
            )
        held_out = set(eligible[:count])
        return np.array([name in held_out for name in names], bool)


def _hash_recordings(recordings: Sequence[Recording]) -> list[str | SuperfactorError]:
    def try_hash(recording: Recording) -> str | SuperfactorError:
        try:
            return compute_content_hash(recording)
        except SuperfactorError as error:
            return error

    return [try_hash(recording) for recording in recordings]
