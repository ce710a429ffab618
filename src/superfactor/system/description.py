"""The description of a model, including what it stores about its training speakers."""

import json
import textwrap
from typing import Any

from superfactor.backend.options import DEFAULT_SCORING
from superfactor.errors import require_type
from superfactor.system import schema
from superfactor.system.provenance import Provenance
from superfactor.system.subsystem import Subsystem
from superfactor.system.system import System

SIZE_KEYS = ("gaussians", "dimensions", "eigenvoices", "eigenchannels", "cohort", "classes")


def describe(system: System) -> dict[str, Any]:
    """Return the JSON-compatible description of `system` that `superfactor info --json` prints.

    Examples
    --------
    >>> import superfactor as sf
    >>> describe(sf.load("bundled"))["calibrated"]
    True
    """
    require_type(system, System, "describe")
    calibration = None
    if parameters := system.calibration:
        calibration = parameters.model_dump(exclude={"thresholds"})
        calibration |= dict(zip(("lowest_llr", "highest_llr"), parameters.bounds, strict=True))
    return {
        "model": system.name,
        "id": system.id,
        "format": schema.VERSION,
        "calibrated": bool(calibration),
        "speech_detector": system.detector,
        "scorers": system.scorers,
        "parts": [_describe_subsystem(subsystem) for subsystem in system.subsystems],
        "calibration": calibration,
        "population": len(system.population.enroll) if system.population else None,
        "history": [_describe_step(step) for step in system.history],
        "privacy": _describe_privacy(system),
    }


def _describe_subsystem(subsystem: Subsystem) -> dict[str, Any]:
    description = {
        "kind": subsystem.embedder.kind,
        **dict.fromkeys(SIZE_KEYS),
        **subsystem.embedder.get_info(),
    }
    if subsystem.class_index is not None:
        description["classes"] = {
            key: [names[subsystem.class_index]] for key, names in description["classes"].items()
        }
    return description | {
        "cohort": len(subsystem.cohort),
        "weight": round(subsystem.weights[0], 4),
        "narrowband_weight": round(subsystem.weights[1], 4),
        "scoring": subsystem.resolve_scoring(DEFAULT_SCORING).to_dict(),
    }


def _describe_step(step: Provenance) -> dict[str, Any]:
    return {
        "step": step.step,
        "recordings": step.recordings,
        "speakers": len(step.speakers.values),
        "held_out_speakers": len(step.held_out.values),
        "hours_of_speech": step.hours,
        "notes": step.notes,
        "recipe": json.loads(step.recipe),
    }


def _describe_privacy(system: System) -> list[str]:
    if not system.history:
        return ["It holds settings alone. The network has a file of its own."]
    cohort = max((subsystem.cohort for subsystem in system.subsystems), key=len)
    population_statements = []
    if system.population:
        population_statements.append(
            f"It holds an anonymous voiceprint of each of {len(system.population.enroll)} speakers "
            "from the recordings that it was adapted to. They allow the same test."
        )
    return [
        "It holds no audio, frames, paths or speaker names.",
        f"It holds an anonymous voiceprint of each of {len(cohort):,} cohort recordings, and which "
        "of them share a speaker. Someone with a recording of a person could test whether that "
        "person is among them.",
        *population_statements,
        "Its other matrices are averages over the training speakers. With few speakers, they "
        "describe those few closely.",
        "It holds salted hashes of the speakers' names and of the audio files, to point out trials "
        "on training data. They can confirm a guessed name, but cannot be read back.",
    ]


def format_description(description: dict[str, Any]) -> str:
    lines = [
        f"Superfactor model {description['model']}, id {description['id'][:12]}, "
        f"format {description['format']}"
    ]
    for step in description["history"]:
        lines.append(
            "{step}: {recordings:,} recordings, {hours_of_speech:g} hours of speech, {speakers:,} "
            "speakers and {held_out_speakers:,} more for calibration".format(**step)
        )
        lines += [f"  {note}" for note in step["notes"]]
    for number, subsystem in enumerate(description["parts"], 1):
        lines += [
            "",
            f"Subsystem {number}: {subsystem['kind']} on {subsystem['input']}; "
            f"weight {subsystem['weight']:.2f}, "
            f"or {subsystem['narrowband_weight']:.2f} in narrowband trials",
            "  " + ", ".join(f"{name} {subsystem[name]}" for name in SIZE_KEYS if subsystem[name]),
            "  " + ", ".join(f"{name} {value}" for name, value in subsystem["scoring"].items()),
        ]
    lines += ["", f"Scorers: {', '.join(description['scorers']) or 'each subsystem has its own'}"]
    lines.append(
        "Scores are " + ("calibrated:" if description["calibrated"] else "raw: no calibration.")
    )
    if description["calibrated"]:
        template = "  Log-likelihood ratios are held between {lowest_llr:.1f} and {highest_llr:.1f}"
        lines.append(template.format(**description["calibration"]))
    if description["population"]:
        lines.append(f"  They are calibrated on {description['population']} stored speakers")
    lines += ["", "What this file holds about the training voices:"]
    lines += [
        textwrap.fill(f"- {statement}", 96, subsequent_indent="  ")
        for statement in description["privacy"]
    ]
    return "\n".join(lines)
