"""Running a compiled file's bytes, as a board would, against the float source."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from edgednn.errors import EdgeDNNError
from edgednn.inference.fidelity import compare_layers
from edgednn.inference.model import CompiledModel
from edgednn.options import Options
from edgednn.outputs.fidelity import ErrorMeter, Fidelity
from edgednn.outputs.matching import ModelScorer
from edgednn.outputs.scoring import Scores
from edgednn.pipeline.compilation import Candidate, compile_for
from edgednn.pipeline.preparation import Prepared
from edgednn.readers import read_as_converted
from firmware_sim.kernels import Array

# Below this, a layer is taken as the one where things went wrong.
_BAD_LAYER_DB = 12.0
# A quantized source that does worse than the first is calibrated anew, and that is kept if it gains the second.
_GOOD_SOURCE_DB = 30.0
_WORTHWHILE_DB = 3.0


@dataclass(frozen=True, eq=False)
class Checked:
    candidate: Candidate
    fidelity: tuple[Fidelity, ...]
    scores: Scores
    # For the samples of the check.
    results: Sequence[Array]
    recalibrated: bool = False

    @property
    def sqnr_db(self) -> float:
        """Of the worst output."""
        return min(output.sqnr_db for output in self.fidelity)


def check(candidate: Candidate, prepared: Prepared, options: Options) -> Checked:
    """The candidate or, if that does clearly better, its like with new scales. Fails if it has collapsed."""
    checked = _measure(candidate, prepared)
    if prepared.has_data and prepared.has_source_scales and checked.sqnr_db < _GOOD_SOURCE_DB:
        rival = _measure(compile_for(candidate.target, prepared.without_source_scales(), options), prepared)
        # A network that was trained with its scales may rely on their clipping, which only answers can show.
        if rival.sqnr_db > checked.sqnr_db + _WORTHWHILE_DB and (rival.scores.top1 or 0) >= (checked.scores.top1 or 0):
            note = (
                f"The source's own scales suit your data poorly, so the {candidate.compiled.layout.format} was "
                f"calibrated anew: {rival.sqnr_db:.1f} dB instead of {checked.sqnr_db:.1f}."
            )
            noted = replace(rival.candidate, caveats=(*rival.candidate.caveats, note))
            checked = replace(rival, candidate=noted, recalibrated=True)
    _require_no_collapse(checked, prepared)
    return checked


def scores_of(results: Sequence[Array], prepared: Prepared) -> Scores:
    """For results on the samples of the check."""
    if not (prepared.matching.truths and len(prepared.check.indices)):
        return Scores()
    scorer = ModelScorer(prepared.matching)
    scorer.add(prepared.check, results)
    return scorer.result()


def _loaded(candidate: Candidate, prepared: Prepared) -> CompiledModel:
    """Not to be kept: once it has run, it holds its weights as floats."""
    compiled = candidate.compiled
    return CompiledModel(candidate.target.load(compiled.data), prepared.input, prepared.outputs, compiled.layout)


def _measure(candidate: Candidate, prepared: Prepared) -> Checked:
    results, meters = _loaded(candidate, prepared).run(prepared.check.x), prepared.matching.meters()
    for meter, exact, rounded in zip(meters, prepared.reference, results, strict=True):
        meter.add(exact, rounded)
    return Checked(candidate, tuple(meter.result() for meter in meters), scores_of(results, prepared), results)


def _require_no_collapse(checked: Checked, prepared: Prepared) -> None:
    outputs, generated = prepared.outputs, prepared.feed.calibration.generated
    judged = list(checked.fidelity)
    for number, mask in outputs[0].meaningful(prepared.reference).items():
        meter = ErrorMeter(judged[number].name)
        meter.add(prepared.reference[number] * mask, checked.results[number] * mask)
        judged[number] = meter.result()
    for output, fidelity, exact in zip(outputs, judged, prepared.reference, strict=True):
        if symptom := output.collapse(fidelity, exact, generated=generated, images=bool(prepared.input.image_shape)):
            model = _loaded(checked.candidate, prepared)
            assert prepared.source.path
            source = read_as_converted(prepared.source.path, prepared.input.shape, prepared.source.part)
            layers = compare_layers(source.graph, model, prepared.check.x)
            last = layers[-1] if layers and len(outputs) == 1 else fidelity
            first_bad = next((layer for layer in layers if layer.sqnr_db < _BAD_LAYER_DB), last)
            real = "" if prepared.has_data else "Give --data with real samples: made-up ones can mislead a model.\n  "
            raise EdgeDNNError(
                f"The {model.layout.format} has collapsed against the float model, so nothing was written: "
                f"output {output.name!r} {symptom} on the {prepared.origin}.\n"
                f"  The first bad layer is {first_bad.name!r}.\n  {real}{output.collapse_hint(exact)} "
                "If you need only the other format, choose it with --target."
            )
