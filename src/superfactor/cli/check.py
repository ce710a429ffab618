"""`superfactor check`."""

import logging
from collections import Counter
from pathlib import Path

from superfactor.cli.options import CoreCount, Flag
from superfactor.cli.terminal import print_result
from superfactor.report.text import format_count


def check_dataset(
    data: Path,
    trials: Path | None = None,
    *,
    enroll: Path | None = None,
    channel: str | None = None,
    allow_commands: Flag = False,
    jobs: CoreCount = None,
) -> int:
    """List every problem with the recordings and their lists. Errors make the status 1.

    Parameters
    ----------
    data
        A directory of speakers, a manifest, a Kaldi directory, Lhotse manifests or an RTTM file.
    trials
        A trial list to check against the data.
    enroll
        The recordings of each model, as `model id id ...` lines.
    channel
        The channel to use where a recording selects none: A, B, a number from 0, mix or track2.
    allow_commands
        Run the shell commands in a Kaldi or Lhotse list. Only for lists that you trust.
    """
    from superfactor.experiments.check import check as find_problems

    logging.getLogger("superfactor").setLevel(logging.ERROR)  # Warnings are listed as problems.
    problems = find_problems(
        data, trials, enroll=enroll, channel=channel, allow_commands=allow_commands, jobs=jobs
    )
    for problem in problems:
        print_result(f"{problem.severity}: {problem.kind}: {problem.message}")
    counts = Counter(problem.severity for problem in problems)
    totals = (format_count(severity_count, severity) for severity, severity_count in counts.items())
    print_result(f"Found {' and '.join(totals) or 'no problems'}.")
    return 1 if counts["error"] else 0
