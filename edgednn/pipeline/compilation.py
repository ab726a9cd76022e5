"""One target's half of the pipeline: lower, quantize, encode, then run the bytes against the source."""

from collections.abc import Sequence
from dataclasses import dataclass

import firmware_sim
from edgednn.errors import EdgeDNNError
from edgednn.inference import CompiledModel
from edgednn.inference.fidelity import Fidelity, compare_layers, compare_outputs
from edgednn.manifest import InputSpec, Target
from edgednn.pipeline.options import Options
from edgednn.pipeline.preparation import Prepared
from edgednn.quantize import quantize
from edgednn.targets import Compiled
from firmware_sim.kernels import Array

# At this SQNR the error is half as large as the signal.
_COLLAPSED_DB = 6.0
# Below this, a layer is taken as the one where things went wrong.
_BAD_LAYER_DB = 12.0
# Calibrating anything larger is slow enough to find out first whether it can be compiled at all.
_QUICK_MACS = 10**8


@dataclass(frozen=True, eq=False)
class Checked:
    target: Target
    compiled: Compiled
    fidelity: tuple[Fidelity, ...]


def compile_for(target: Target, prepared: Prepared, options: Options) -> Compiled:
    return (_compile_kmodel if target == "k210" else _compile_tflite)(prepared, options)


def _compile_kmodel(prepared: Prepared, options: Options) -> Compiled:
    from edgednn.targets import k210
    from firmware_sim.k210 import check

    graph = k210.lower(prepared.graph, picture=prepared.input.kind == "image")
    if sum(node.op.macs(node.shape) for node in graph.nodes) > _QUICK_MACS:
        k210.rehearse(graph, options.kmodel_version)
    compiled = k210.encode(quantize(graph, k210.rules(graph), prepared.calibration), options.kmodel_version)
    if findings := check(compiled.data, strict=True):
        headline = "The kmodel would not be safe on a board. This is a bug in edgednn; please report it:"
        raise EdgeDNNError("\n  ".join((headline, *map(str, findings))))
    return compiled


def _compile_tflite(prepared: Prepared, options: Options) -> Compiled:
    from edgednn.targets import micro

    graph = micro.lower(prepared.graph)
    quantized = quantize(graph, micro.rules(graph, options.per_tensor_dense), prepared.calibration)
    return micro.encode(quantized, options.overlap, _pixel_map(prepared.input), prepared.source.output_names)


def _pixel_map(spec: InputSpec) -> tuple[float, float] | None:
    """The scale and shift from a pixel to the source's input, or none at all where no single pair says it."""
    if spec.picture is None or spec.preprocessing is None:
        return None
    pairs = set(zip(*(x.tolist() for x in spec.preprocessing.scale_and_shift(spec.picture[-1])), strict=True))
    return pairs.pop() if len(pairs) == 1 and not spec.preprocessing.bgr else (1.0, 0.0)


def run_against_source(target: Target, compiled: Compiled, prepared: Prepared, reference: Sequence[Array]) -> Checked:
    """Judge the written bytes as a board would run them, and fail if they have collapsed."""
    model = CompiledModel(firmware_sim.load(compiled.data), prepared.input, prepared.outputs, compiled.layout)
    fidelity = compare_outputs(reference, model, prepared.check_samples)
    if collapsed := next(filter(_has_collapsed, fidelity), None):
        layers = compare_layers(prepared.source.graph, model, prepared.check_samples)
        first_bad = next((layer for layer in layers if layer.sqnr_db < _BAD_LAYER_DB), collapsed)
        raise EdgeDNNError(
            f"The {compiled.layout.format} has collapsed against the float model, so nothing was written: "
            f"output {collapsed.name!r} has an SQNR of {collapsed.sqnr_db:.1f} dB on the {prepared.origin}.\n"
            f"  The first bad layer is {first_bad.name!r} ({first_bad.sqnr_db:.1f} dB).\n"
            "  Check that --data and the input range are those of training. If they are, that layer's values span "
            "more than 8 bits can hold: train again with batch normalisation or ReLU6 there. "
            "If you need only the other format, choose it with --target."
        )
    return Checked(target, compiled, fidelity)


def _has_collapsed(output: Fidelity) -> bool:
    if output.agreement is None:
        return output.sqnr_db < _COLLAPSED_DB
    # A sharp softmax magnifies any doubt, and a flat one hides it, so the answers have a say.
    return output.sqnr_db < (_COLLAPSED_DB if output.agreement < 75 else 0) or (
        output.agreement < 25 and output.sqnr_db < 2 * _COLLAPSED_DB
    )
