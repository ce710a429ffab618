"""Work on many recordings, in which one that fails does not stop the others."""

from collections.abc import Callable, Iterator, Sequence

from superfactor.data import Recording
from superfactor.errors import SuperfactorError
from superfactor.parallel import to_executor


def map_recordings[Result](
    function: Callable[[Recording], Result],
    recordings: Sequence[Recording],
    jobs: int | None = None,
) -> Iterator[Result | SuperfactorError]:
    """Yield the result of `function` for each of `recordings` in order, or else its error."""

    def try_recording(recording: Recording) -> Result | SuperfactorError:
        try:
            return function(recording)
        except SuperfactorError as error:
            return error.with_traceback(None)  # The traceback would keep the audio in memory.

    label = "Recordings" if len(recordings) > 1 else None
    return to_executor(jobs).map(try_recording, recordings, label)


def require_any_result(errors: Sequence[SuperfactorError], recording_count: int) -> None:
    """Raise if there are as many `errors` as recordings, since there is then no result to give."""
    if len(errors) < recording_count:
        return
    if len({str(error) for error in errors}) == 1:
        raise errors[0]
    raise type(errors[0])(f"None of the {recording_count:,} recordings can be used. {errors[0]}")


def run_batch[Result](
    function: Callable[[Recording], Result],
    recordings: Sequence[Recording],
    jobs: int | None = None,
) -> dict[Recording, Result | SuperfactorError]:
    """Return the result or the error of each of `recordings`. At least one must succeed."""
    outcomes = dict(zip(recordings, map_recordings(function, recordings, jobs), strict=True))
    errors = [outcome for outcome in outcomes.values() if isinstance(outcome, SuperfactorError)]
    require_any_result(errors, len(outcomes))
    return outcomes
