"""Training of V, U, D and T. All use the same EM, on different rows of statistics."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from superfactor.data import Floats, Stats
from superfactor.io import trees
from superfactor.io.cache import make_key
from superfactor.jfa import Subspace, em
from superfactor.jfa.joint import Factors, Jfa
from superfactor.parallel import get_local_executor
from superfactor.training.run import TrainingRun
from superfactor.training.shards import CorpusRows, Selection

type StatsLoader = Callable[[Selection], Stats]

#: Each element of D is a scalar, so this many rows estimate it accurately enough.
MAX_DIAGONAL_ROWS = 2000


def load_recording_stats(selection: Selection) -> Stats:
    """Return the rows for T: one for each recording."""
    return selection.load_statistics().stats


def load_speaker_stats(selection: Selection) -> Stats:
    """Return the rows for V: each speaker's recordings, pooled."""
    return load_recording_stats(selection).sum_by_group(selection.speaker_indices)


@dataclass(frozen=True, eq=False)
class Residuals:
    """Statistics minus what `jfa` already models. The factors are computed once, and cached."""

    jfa: Jfa
    digest: str

    @classmethod
    def from_jfa(cls, jfa: Jfa) -> Residuals:
        return cls(jfa, trees.hash_value(jfa))

    def load_session_residuals(self, selection: Selection) -> Stats:
        """Return the rows for U: each recording minus its speaker's V y, or else MAP offset."""
        stats = load_recording_stats(selection)
        speaker_indices = selection.speaker_indices
        eigenvoices = self.jfa.eigenvoices
        if not eigenvoices.rank:
            return stats.subtract_offsets(
                self.jfa.estimate_residual(stats.sum_by_group(speaker_indices))[speaker_indices]
            )
        factors = selection.shard.cache.get_or_compute(
            Factors,
            make_key(selection.key, self.digest),
            lambda: Factors(
                eigenvoices.estimate_factors(stats.sum_by_group(speaker_indices)),
                None,
                np.zeros(0, np.float32),
            ),
        )
        return stats.subtract_offsets(eigenvoices.compute_offsets(factors.speaker)[speaker_indices])

    def load_speaker_residuals(self, selection: Selection) -> Stats:
        """Return the rows for D: each speaker's recordings minus V y and U x, pooled."""

        def compute_residuals() -> Stats:
            stats, speaker_indices = load_recording_stats(selection), selection.speaker_indices
            factors = self.jfa.estimate_factors(stats, speaker_indices, residual=False, sweeps=1)
            compensated = self.jfa.remove_session(stats, factors.session).sum_by_group(
                speaker_indices
            )
            return compensated.subtract_offsets(
                self.jfa.eigenvoices.compute_offsets(factors.speaker)
            )

        return selection.shard.cache.get_or_compute(
            Stats, make_key(selection.key, self.digest, "D"), compute_residuals
        )


def _load_batch(load_stats: StatsLoader, selections: Sequence[Selection]) -> Stats:
    return Stats.from_batches([load_stats(selection) for selection in selections])


def _compute_randomized_svd(
    directions: Floats, load_stats: StatsLoader, selections: Sequence[Selection]
) -> em.RandomizedSvd:
    return em.RandomizedSvd.from_stats(directions, _load_batch(load_stats, selections))


def _compute_expectations(
    subspace: Subspace, load_stats: StatsLoader, selections: Sequence[Selection]
) -> em.Expectations:
    return em.run_e_step(subspace, _load_batch(load_stats, selections))


def _compute_diagonal_expectations(
    diagonal: Floats, load_stats: StatsLoader, selection: Selection
) -> em.DiagonalExpectations:
    return em.DiagonalExpectations.from_residuals(diagonal, load_stats(selection))


def train_subspace(
    label: str,
    rows: CorpusRows,
    load_stats: StatsLoader,
    shape: tuple[int, ...],
    run: TrainingRun,
    dependency_key: str = "",
) -> Subspace:
    """Train loadings of `shape` (C, F, R). `dependency_key` identifies what `load_stats` uses."""
    gaussian_count, width, rank = shape
    if not rank:
        return Subspace.create_empty((gaussian_count, width))
    batches = rows.make_batches(pooled=load_stats is load_speaker_stats)

    def initialize_subspace() -> Subspace:
        noise = run.create_rng(label).standard_normal((gaussian_count * width, rank), np.float32)
        svd = run.executor.sum(partial(_compute_randomized_svd, noise, load_stats), batches)
        power_iteration = partial(
            _compute_randomized_svd, em.orthonormalize_columns(svd.directions), load_stats
        )
        return run.executor.sum(power_iteration, batches).to_subspace()

    def run_iteration(subspace: Subspace, _: int) -> tuple[Subspace, float]:
        sums = run.executor.sum(partial(_compute_expectations, subspace, load_stats), batches)
        improved = em.run_m_step(sums, get_local_executor(run.executor), run.recipe.model.ridge)
        return em.minimize_divergence(improved, sums), sums.objective

    inputs = (rows.key, shape, dependency_key)
    trained = run.run_iterations(
        label, inputs, Subspace, initialize_subspace, run_iteration, run.recipe.model.iterations
    )
    return Subspace(run.round_array(trained.loadings))


def train_eigenvoices(rows: CorpusRows, shape: tuple[int, ...], run: TrainingRun) -> Subspace:
    requested, size = run.recipe.model.eigenvoices, int(np.prod(shape))
    load_stats: StatsLoader = load_speaker_stats
    max_rank, reason = max(rows.speaker_count - 1, 1), f"there are {rows.speaker_count} voices"
    if max_rank < min(requested // 2, len(rows) // 3):
        # A few speakers span too few directions. Their recordings span more, and score better.
        run.add_note(
            f"With only {rows.speaker_count} voices, V was trained on recordings, not on speakers."
        )
        load_stats = load_recording_stats
        max_rank = len(rows) // 3
        reason = f"there are {len(rows)} recordings"
    rank = run.limit_size("V's rank", requested, min(max_rank, size), f"{reason} of {size} numbers")
    return train_subspace("V", rows, load_stats, (*shape, rank), run)


def train_diagonal(jfa: Jfa, rows: CorpusRows, run: TrainingRun) -> Jfa:
    """Train D, with its initial value as a lower bound.

    V was fitted to the same speakers and has absorbed part of their noise, so an unconstrained D
    would fall to zero, though new speakers need it.
    """
    residuals = Residuals.from_jfa(jfa)
    rows = rows.sample_speakers(MAX_DIAGONAL_ROWS, run.create_rng("D"))

    def run_iteration(current: Subspace, _: int) -> tuple[Subspace, float]:
        expect = partial(
            _compute_diagonal_expectations,
            current.loadings[:, :, 0],
            residuals.load_speaker_residuals,
        )
        sums = run.executor.sum(expect, rows.selections)
        return Subspace(np.maximum(sums.run_m_step(), jfa.diagonal)[:, :, None]), sums.objective

    initialize = partial(Subspace, jfa.diagonal[:, :, None])
    inputs, iteration_count = (rows.key, residuals.digest), run.recipe.model.iterations
    diagonal = run.run_iterations(
        "D", inputs, Subspace, initialize, run_iteration, iteration_count
    ).loadings[:, :, 0]
    return replace(jfa, diagonal=diagonal)


def select_repeated_speakers(rows: CorpusRows) -> CorpusRows:
    """Return the `rows` of the speakers that have several.

    A single recording's residual belongs to its speaker, not to its session.
    """
    return rows[np.bincount(rows.speaker_indices)[rows.speaker_indices] > 1] if len(rows) else rows


def train_jfa(
    speaker_rows: CorpusRows, session_rows: CorpusRows, shape: tuple[int, ...], run: TrainingRun
) -> Jfa:
    """Train the recipe's matrices: V and D on `speaker_rows`, and U on `session_rows`."""
    settings, kind, size = run.recipe.model, run.recipe.model.kind, int(np.prod(shape))
    diagonal = np.full(shape, settings.relevance**-0.5, np.float32)
    jfa = Jfa(Subspace.create_empty(shape), Subspace.create_empty(shape), diagonal)
    if kind == "ivector":
        max_rank = min(max(len(speaker_rows) // 2, 1), size)
        reason = f"there are {len(speaker_rows)} recordings of {size} numbers"
        rank = run.limit_size("the i-vector's rank", settings.eigenvoices, max_rank, reason)
        total_variability = train_subspace(
            "T", speaker_rows, load_recording_stats, (*shape, rank), run
        )
        return replace(jfa, eigenvoices=total_variability, diagonal=0 * diagonal)
    if kind == "jfa":
        jfa = replace(jfa, eigenvoices=train_eigenvoices(speaker_rows, shape, run))
    if kind != "map":
        session_rows = select_repeated_speakers(session_rows)
        repeat_count = len(session_rows) - session_rows.speaker_count
        reason = f"only {repeat_count} recordings are a speaker's second or later"
        rank = run.limit_size(
            "U's rank", settings.eigenchannels, min(repeat_count // 8, size // 2), reason
        )
        residuals = Residuals.from_jfa(jfa)
        eigenchannels = train_subspace(
            "U",
            session_rows,
            residuals.load_session_residuals,
            (*shape, rank),
            run,
            residuals.digest,
        )
        jfa = replace(jfa, eigenchannels=eigenchannels)
    return train_diagonal(jfa, speaker_rows, run) if kind == "jfa" else jfa
