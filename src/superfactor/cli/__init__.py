"""The command-line interface: argument parsing, dispatch and exit statuses."""

import gc
import itertools
import sys
from collections.abc import Sequence

from cyclopts import App, CycloptsError

from superfactor.cli.terminal import print_error, print_json, replace_parameters, report_to_terminal
from superfactor.errors import CancelledError, SuperfactorError

#: Each command's function and summary. A module is imported only when one of its commands runs.
COMMANDS = {
    "verify": ("verify:verify_speaker", "Are two recordings of the same speaker?"),
    "download": (
        "download:download_network",
        "Get the neural model, which makes far fewer errors.",
    ),
    "enroll": ("gallery:enroll_speaker", "Add a person's recordings to a gallery."),
    "identify": ("identify:identify_speakers", "Who in a gallery is speaking?"),
    "group": ("group:group_recordings", "Which recordings share a voice?"),
    "gallery": ("gallery:gallery", "List, rename, merge or remove the people in a gallery."),
    "diarize": ("diarize:diarize_recordings", "Who spoke when?"),
    "find": ("find:find_speaker", "Where does a known voice speak?"),
    "index": ("archive:index_recordings", "Analyse recordings once, and link their speakers."),
    "speakers": ("archive:list_speakers", "Who is in an archive, and where?"),
    "export": ("archive:export_turns", "Write the turns of an indexed recording."),
    "clips": ("archive:write_clips", "Write a speaker's turns as audio files."),
    "archive": ("archive:archive", "Correct who is who in an archive, or erase part of it."),
    "serve": ("serve:serve_archive", "Open an archive as a web app and an HTTP API."),
    "case": ("case:evaluate_case", "Compare voices for a court, with a validation and a report."),
    "train": ("models:train_model", "Train a model on your recordings."),
    "adapt": ("models:adapt_model", "Fit a model to a little audio from your setting."),
    "fuse": ("models:fuse_inputs", "Join models, or score files."),
    "info": ("models:print_model_info", "Describe a model."),
    "score": ("scoring:score_trials", "Score a list of trials."),
    "extract": ("scoring:extract_vectors", "Write each recording's vector."),
    "eval": (
        "evaluate:evaluate_results",
        "Measure the errors in a score file, or in an RTTM file.",
    ),
    "run": ("experiments:run_experiment", "Split, train, score and report."),
    "demo": (
        "experiments:run_demo",
        "Train and test on synthetic voices, and make a small archive.",
    ),
    "compare": ("experiments:compare_scorers", "Try every scorer and number of clusters."),
    "study": ("experiments:study_conditions", "Find the conditions in which a model fails."),
    "check": ("check:check_dataset", "List the problems with a data set."),
    "cache": ("cache:cache", "Show or clear the cache."),
}


def _get_version() -> str:
    from importlib.metadata import version

    return version("superfactor")


def create_app() -> App:
    app = App(
        name="superfactor",
        help="Tell voices apart.",
        version=_get_version,
        suppress_keyboard_interrupt=False,
        result_action="return_value",
    )
    for index, (name, (function, summary)) in enumerate(COMMANDS.items()):
        app.command(f"{__name__}.{function}", name=name, help=summary, sort_key=index)
    return app


def main(arguments: Sequence[str] | None = None) -> int:
    """Run one command, and return its exit status."""
    arguments = sys.argv[1:] if arguments is None else arguments

    def report_error(code: str, message: str, exit_status: int = 1) -> int:
        print_error(message)
        if "--json" in itertools.takewhile(lambda argument: argument != "--", arguments):
            print_json({"code": code, "message": replace_parameters(message)})
        return exit_status

    try:
        with report_to_terminal():
            exit_status = create_app()(arguments, exit_on_error=False, print_error=False)
    except CycloptsError as error:
        return report_error("usage", f"{error} See `superfactor --help`.", 2)
    except SuperfactorError as error:
        return report_error(error.code, str(error))
    except KeyboardInterrupt:
        return report_error(CancelledError.code, "Stopped. Earlier outputs are unchanged.", 130)
    except MemoryError:
        message = "Out of memory. Try fewer --jobs, a shorter list or a smaller model."
        return report_error("out_of_memory", message)
    except BrokenPipeError:
        sys.stdout = None  # Otherwise Python reports the error again at exit.
        return 1
    except OSError as error:
        message = f"{error}. Check the path, its permissions and the free space."
        return report_error("os_error", message)
    return exit_status if isinstance(exit_status, int) else 0


def run_program() -> int:
    """Run `main` as the entry point of a process that exits afterwards."""
    gc.set_threshold(50_000)  # Imports create many objects, and no garbage.
    status = main()
    gc.freeze()  # Skip cycle collection at exit, which takes a tenth of a short run.
    return status
