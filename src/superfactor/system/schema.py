"""The schema of the model file. docs/architecture.md describes it.

The keys here are independent of class and field names, so those may change freely. A change to a
key or to its meaning needs a new VERSION, and a step in `migrations.py`.
"""

from typing import Any

from superfactor.backend.calibration import Calibration
from superfactor.backend.cohort import Cohort, QuantizedArray
from superfactor.backend.options import Scoring
from superfactor.backend.plda import Plda
from superfactor.backend.population import Population
from superfactor.embedders.base import Embedder
from superfactor.embedders.cepstral import CepstralExtractor, ClassModels
from superfactor.embedders.embeddings import (
    EmbeddingExtractor,
    NeuralEmbedder,
    PrecomputedExtractor,
)
from superfactor.embedders.encoder import Encoder
from superfactor.embedders.factors import FactorAnalysis
from superfactor.errors import CorruptDataError
from superfactor.features import FrontEnd
from superfactor.io import container
from superfactor.io.container import Tree, narrow_to_float16
from superfactor.jfa import Subspace
from superfactor.jfa.aligner import Aligner, Whitening
from superfactor.jfa.gmm import Gmm
from superfactor.jfa.joint import Jfa
from superfactor.networks.registry import NEURAL, NetworkOrigin, get_entry
from superfactor.pipeline.encoding import VoiceprintBatch
from superfactor.system import migrations
from superfactor.system.model import Model
from superfactor.system.provenance import Provenance, SaltedHashes
from superfactor.system.subsystem import Subsystem

VERSION = 3


def encode_model(model: Model) -> bytes:
    calibration = model.calibration and model.calibration.model_dump(mode="json")
    tree = {
        "speech_detector": model.detector,
        "subsystems": [_encode_subsystem(subsystem) for subsystem in model.subsystems],
        "calibration": calibration,
        "population": model.population and _encode_population(model.population),
        "history": [_encode_step(step) for step in model.history],
    }
    return container.pack_tree(
        "model", VERSION, {"id": model.id or container.hash_tree(tree), **tree}
    )


def decode_model(content: bytes, name: str) -> Model:
    try:
        stored = container.unpack_tree("model", VERSION, content, name)
        return _decode_tree(migrations.migrate_model(stored))
    except container.PARSE_ERRORS as error:
        raise CorruptDataError(
            f"{name} is a Superfactor model, but it is truncated or damaged. "
            "Copy it again, or train it again."
        ) from error


def _decode_tree(tree: Tree) -> Model:
    return Model(
        tree["speech_detector"],
        tuple(map(_decode_subsystem, tree["subsystems"])),
        tree["calibration"] and Calibration.model_validate(tree["calibration"]),
        tuple(map(_decode_step, tree["history"])),
        tree["id"],
        _decode_population(node) if (node := tree.get("population")) else None,
    )


def _encode_population(population: Population) -> Tree:
    return {
        "voiceprints": VoiceprintBatch.from_sides(population.enroll, population.test).to_columns(),
        "nearest_gaps": population.nearest_gaps,
        "medians": population.medians,
        "spreads": population.spreads,
    }


def _decode_population(tree: Tree) -> Population:
    members = VoiceprintBatch.from_columns(tree["voiceprints"])
    statistics = tree["nearest_gaps"], tree["medians"], tree["spreads"]
    return Population(members.enroll, members.test, "adaptation", *statistics)


def _encode_subsystem(subsystem: Subsystem) -> Tree:
    embedder, cohort, plda = subsystem.embedder, subsystem.cohort, subsystem.embedder.plda
    tree: dict[str, Any] = {
        "kind": embedder.kind,
        "weights": subsystem.weights,
        "class": subsystem.class_index,
        "band_projection": subsystem.band_projection,
        "scoring": subsystem.defaults.to_dict(),
        "plda": plda
        and {"mean": plda.mean, "projection": plda.projection, "between": plda.between},
        "cohort": {
            "groups": cohort.groups,
            "speakers": cohort.speakers,
            "counts": cohort.counts,
            "sums": _encode_quantized(cohort.sums),
            "vectors": cohort.vectors and _encode_quantized(cohort.vectors),
            "top": cohort.top_count,
            "centring": cohort.centering,
            "neighbours": cohort.neighbor_count,
        },
    }
    if isinstance(embedder, FactorAnalysis):
        return tree | _encode_factor_analysis(embedder)
    assert isinstance(embedder, NeuralEmbedder)
    source = embedder.extractor
    encoder = _encode_encoder(source) if isinstance(source, Encoder) else None
    return tree | {"dimension": source.dimension, "encoder": encoder}


def _decode_subsystem(tree: Tree) -> Subsystem:
    plda = (node := tree.get("plda")) and Plda(node["mean"], node["projection"], node["between"])
    embedder: Embedder = (
        NeuralEmbedder(_decode_source(tree), plda)
        if tree["kind"] == "embeddings"
        else _decode_factor_analysis(tree, plda)
    )
    cohort = Cohort.create_empty()
    if stored := tree.get("cohort"):
        vectors = stored["vectors"] and _decode_quantized(stored["vectors"])
        arrays = (
            stored["groups"],
            stored["speakers"],
            stored["counts"],
            _decode_quantized(stored["sums"]),
            vectors,
        )
        cohort = Cohort(*arrays, stored["top"], stored["centring"], stored["neighbours"])
    wideband_weight, narrowband_weight = tree["weights"]
    return Subsystem(
        embedder,
        cohort,
        Scoring(**tree["scoring"]),
        (wideband_weight, narrowband_weight),
        tree.get("class"),
        tree.get("band_projection"),
    )


def _encode_quantized(packed: QuantizedArray) -> Tree:
    return {"levels": packed.levels, "scales": packed.scales}


def _decode_quantized(tree: Tree) -> QuantizedArray:
    return QuantizedArray(tree["levels"], tree["scales"])


def _encode_encoder(encoder: Encoder) -> Tree:
    origin = encoder.origin
    origin_tree = {"name": origin.name, "checksum": origin.checksum, "revision": origin.revision}
    return {
        "origin": None if origin.entry_name == NEURAL else origin_tree,
        "takes": encoder.input_format,
        "rate": encoder.rate,
        "scale": encoder.scale,
    }


def _decode_source(tree: Tree) -> EmbeddingExtractor:
    if not (encoder := tree["encoder"]):
        return PrecomputedExtractor(tree["dimension"])
    origin = get_entry(NEURAL).origin
    if node := encoder.get("origin"):
        origin = NetworkOrigin(node["name"], node["checksum"], node["revision"])
    return Encoder(origin, encoder["takes"], encoder["rate"], encoder["scale"], tree["dimension"])


def _encode_factor_analysis(embedder: FactorAnalysis) -> Tree:
    extractor, classes, jfa = embedder.extractor, embedder.extractor.classes, embedder.jfa
    return {
        "front_end": extractor.front_end and extractor.front_end.model_dump(),
        "aligner": _encode_aligner(extractor.aligner),
        "classes": classes
        and {
            "column": classes.column,
            "names": classes.names,
            "aligners": [_encode_aligner(aligner) for aligner in classes.aligners],
            "tied": classes.tied,
        },
        "eigenvoices": narrow_to_float16(jfa.eigenvoices.loadings),
        "eigenchannels": narrow_to_float16(jfa.eigenchannels.loadings),
        "diagonal": narrow_to_float16(jfa.diagonal),
        "balance": embedder.balance,
    }


def _decode_factor_analysis(tree: Tree, plda: Plda | None) -> FactorAnalysis:
    classes = (node := tree["classes"]) and ClassModels(
        node["column"],
        tuple(node["names"]),
        tuple(map(_decode_aligner, node["aligners"])),
        node["tied"],
    )
    front_end = tree["front_end"] and FrontEnd.model_validate(tree["front_end"])
    jfa = Jfa(Subspace(tree["eigenvoices"]), Subspace(tree["eigenchannels"]), tree["diagonal"])
    extractor = CepstralExtractor(front_end, _decode_aligner(tree["aligner"]), classes)
    return FactorAnalysis(extractor, tree["kind"], jfa, plda, tree["balance"])


def _encode_aligner(aligner: Aligner) -> Tree:
    ubm, whitening = aligner.ubm, aligner.whitening
    return {
        "ubm": {"weights": ubm.weights, "means": ubm.means, "variances": ubm.variances},
        "whitening": whitening
        and {
            "means": narrow_to_float16(whitening.means),
            "roots": narrow_to_float16(whitening.inverse_roots),
        },
    }


def _decode_aligner(tree: Tree) -> Aligner:
    ubm, node = tree["ubm"], tree["whitening"]
    whitening = node and Whitening(node["means"], node["roots"])
    return Aligner(Gmm(ubm["weights"], ubm["means"], ubm["variances"]), whitening)


def _encode_step(step: Provenance) -> Tree:
    hashes = {"speakers": step.speakers, "held_out": step.held_out, "audio": step.audio}
    return {
        "step": step.step,
        "recipe": step.recipe,
        "recordings": step.recordings,
        "hours": step.hours,
        **{key: {"salt": hashed.salt, "values": hashed.values} for key, hashed in hashes.items()},
        "notes": step.notes,
    }


def _decode_step(tree: Tree) -> Provenance:
    fields = tree["step"], tree["recipe"], tree["recordings"], tree["hours"]
    speakers, held_out, audio = (
        SaltedHashes(tree[key]["salt"], tree[key]["values"])
        for key in ("speakers", "held_out", "audio")
    )
    return Provenance(*fields, speakers, held_out, audio, tuple(tree["notes"]))
