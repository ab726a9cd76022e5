"""One target's half of the pipeline: compile, judge the fit, and run the bytes against the source."""

from collections.abc import Sequence
from dataclasses import dataclass

from edgednn.errors import EdgeDNNError, UnsupportedLayers
from edgednn.inference.fidelity import compare_layers
from edgednn.inference.model import CompiledModel
from edgednn.options import Options
from edgednn.outputs.fidelity import ErrorMeter, Fidelity
from edgednn.pipeline.preparation import Prepared
from edgednn.readers.hints import with_cutting_hint
from edgednn.targets.base import Compiled, Target
from edgednn.targets.verdict import Verdict
from firmware_sim.kernels import Array

# Below this, a layer is taken as the one where things went wrong.
_BAD_LAYER_DB = 12.0


@dataclass(frozen=True, eq=False)
class Candidate:
    """A compiled file that is still in memory."""

    target: Target
    compiled: Compiled
    verdict: Verdict
    # What its user should know.
    caveats: tuple[str, ...]


def compile_for(target: Target, prepared: Prepared, options: Options) -> Candidate:
    try:
        compiled = target.compile(prepared.feed, prepared.outputs, options)
    except UnsupportedLayers as refusal:
        raise with_cutting_hint(refusal, prepared.source.outline.cut(prepared.source.part)) from None
    verdict = target.verdict(compiled.data, prepared, options)
    return Candidate(target, compiled, verdict, (*compiled.notes, *target.caveats(prepared)))


def run_against_source(candidate: Candidate, prepared: Prepared, reference: Sequence[Array]) -> tuple[Fidelity, ...]:
    """Judge the bytes as a board would run them, and fail if they have collapsed."""
    compiled, samples, fidelities = candidate.compiled, prepared.check_samples, []
    model = CompiledModel(candidate.target.load(compiled.data), prepared.input, prepared.outputs, compiled.layout)
    generated, images = prepared.feed.calibration.generated, prepared.input.image_shape is not None
    for output, exact, rounded in zip(model.outputs, reference, model.run(samples), strict=True):
        meter = ErrorMeter(output.name, output.best_classes if output.classifies() else None)
        meter.add(exact, rounded)
        fidelities.append(fidelity := meter.result())
        if symptom := output.collapse(fidelity, exact, generated=generated, images=images):
            layers = compare_layers(prepared.source.graph, model, samples)
            last = layers[-1] if layers and len(model.outputs) == 1 else fidelity
            first_bad = next((layer for layer in layers if layer.sqnr_db < _BAD_LAYER_DB), last)
            raise EdgeDNNError(
                f"The {compiled.layout.format} has collapsed against the float model, so nothing was written: "
                f"output {output.name!r} {symptom} on the {prepared.origin}.\n"
                f"  The first bad layer is {first_bad.name!r}.\n  {output.collapse_hint(exact)} "
                "If you need only the other format, choose it with --target."
            )
    return tuple(fidelities)
