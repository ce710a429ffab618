"""`superfactor verify`."""

from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated

from cyclopts import Parameter

from superfactor.cli.options import (
    DEFAULT_SCORING_OPTIONS,
    Channel,
    CoreCount,
    CostOptions,
    EncoderPath,
    Flag,
    Json,
    ModelName,
    ScoringOptions,
    parse_time_option,
)
from superfactor.cli.results import check_channel_option, describe_populations
from superfactor.cli.terminal import (
    join_lines,
    offer_download,
    print_json,
    print_message,
    print_result,
)
from superfactor.errors import InvalidArgumentError
from superfactor.report.support import format_ratio

if TYPE_CHECKING:
    from superfactor.tasks.verification import TimeOption, Verdict


def verify_speaker(
    first: str,
    second: str,
    /,
    *more: str,
    model: ModelName = None,
    encoder: EncoderPath = None,
    json: Json = False,
    costs: CostOptions | None = None,
    false_accept_rate: Annotated[float | None, Parameter(alias="--far")] = None,
    channel: Channel = None,
    start: str | None = None,
    end: str | None = None,
    jobs: CoreCount = None,
    force: Flag = False,
    method: ScoringOptions = DEFAULT_SCORING_OPTIONS,
) -> None:
    """Say whether a recording is of the same speaker as one or more others.

    Parameters
    ----------
    first
        An audio file; `file:B` for one channel of a call, or `-` for standard input.
    second
        The other recording.
    more
        Further recordings of the person in the second.
    false_accept_rate
        Set the threshold to let in this fraction of impostors, rather than by prior and costs.
    start
        Where to start in every file, as 61.5 or 1:01.5. Write 10/2:30, or 10/, for each side's own.
    end
        Where to end, likewise.
    force
        Pool the second and further recordings even if they seem to be of different people.
    """
    from superfactor.system.loading import load, load_encoder
    from superfactor.tasks import verification

    if false_accept_rate is not None and costs:
        raise InvalidArgumentError(
            "Give either --false-accept-rate, or a prior and costs; not both."
        )
    if encoder and model:
        raise InvalidArgumentError("--encoder is used in place of a model. Leave out --model.")
    if force and not more:
        raise InvalidArgumentError(
            "--force pools several recordings of one person, and there is one. Leave it out."
        )
    check_channel_option([first, second, *more], channel)
    starts, ends = _parse_times(start, "--start"), _parse_times(end, "--end")
    offer_download(model or encoder, json=json)
    system = load_encoder(encoder) if encoder else load(model)
    scoring, point = method.get_scoring(system), (costs or CostOptions()).point
    if (costs or false_accept_rate is not None) and (reason := system.get_raw_reason(scoring)):
        raise InvalidArgumentError(
            f"The score is raw and gives no decision, since {reason}. Leave out the prior, the "
            "costs and --false-accept-rate."
        )
    verdict = verification.verify(
        first,
        [second, *more],
        model=system,
        point=point,
        false_accept_rate=false_accept_rate,
        scoring=scoring,
        channel=channel,
        start=starts,
        end=ends,
        force=force,
        jobs=jobs,
    )
    if verdict.reason:
        print_message(f"The score is raw: {verdict.reason}.")
    if json:
        print_json(asdict(verdict))
        return
    rule = f"false-accept rate {false_accept_rate:g}" if false_accept_rate else str(point)
    print_result(_format_verdict(verdict, rule))


def _parse_times(value: str | None, option: str) -> TimeOption:
    first, slash, second = (value or "").partition("/")
    return parse_time_option(first, option), parse_time_option(second if slash else first, option)


def _format_verdict(verdict: Verdict, rule: str) -> str:
    speech = " and ".join(
        f"{seconds:.1f} s" + " (narrowband)" * is_narrowband
        for seconds, is_narrowband in zip(verdict.seconds, verdict.narrowband, strict=True)
    )
    details = f"Speech: {speech}. Model: {verdict.model}."
    details = join_lines(
        [*map(str, verdict.parts), details, *describe_populations(verdict.population)]
    )
    if verdict.copies:
        return (
            "These are copies: all the speech of one is the same audio as in the other.\n"
            f"So they cannot show that a person spoke twice. Compare two recordings.\n{details}"
        )
    if verdict.llr is None or verdict.threshold is None or verdict.support is None:
        return f"No decision: raw score {verdict.score:.4f}.\n{details}"
    # Word the ratio as evidence: the posterior probability also depends on the prior.
    hypotheses = "one speaker than with two" if verdict.llr > 0 else "two speakers than with one"
    lines = [
        f"{verdict.support.capitalize()}.",
        f"This evidence is {format_ratio(abs(verdict.llr))} times more likely with {hypotheses}.",
    ]
    if not verdict and verdict.support.endswith("the same speaker"):
        lines.append(
            "That points to one speaker, but is not enough on its own to accept a match, which "
            f"takes a ratio of about {format_ratio(verdict.threshold)}."
        )
    lines.append(
        f"Log-likelihood ratio {verdict.llr:.2f}, {'at or above' if verdict else 'below'} the "
        f"threshold of {verdict.threshold:.2f} for accepting ({rule})."
    )
    return "\n".join([*lines, details])
