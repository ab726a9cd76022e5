"""One target's half of the pipeline: lower, quantize, encode, then run the bytes against the source."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

import firmware_sim
from edgednn.errors import EdgeDNNError
from edgednn.inference import CompiledModel
from edgednn.inference.fidelity import Fidelity, compare_layers, compare_outputs
from edgednn.manifest import InputSpec, Target
from edgednn.pipeline.options import Options
from edgednn.pipeline.preparation import Prepared
from edgednn.quantize import quantize
from edgednn.targets.base import Compiled
from firmware_sim.kernels import Array

# At this SQNR the error is half as large as the signal.
_COLLAPSED_DB = 6.0
# Below this, a layer is taken as the one where things went wrong.
_BAD_LAYER_DB = 12.0
_FEWEST_FOR_VARIATION = 8
# Calibrating anything larger is slow enough to find out first whether it can be compiled at all.
_QUICK_MACS = 10**8

_FLAT_PROBABILITY = 2 / 256
_TOO_FLAT = (
    "All its probabilities are tiny, as an untrained model's are, and 8 bits hold them in steps of 1/256. "
    "Train the model, check the input range, or leave the softmax out."
)
_TOO_WIDE = (
    "Check that --data and the input range are those of training. If they are, that layer's values span more than "
    "8 bits can hold: train again with batch normalisation or ReLU6 there, and with targets around zero."
)


@dataclass(frozen=True, eq=False)
class Checked:
    target: Target
    compiled: Compiled
    fidelity: tuple[Fidelity, ...]


def compile_for(target: Target, prepared: Prepared, options: Options) -> Compiled:
    return (_compile_kmodel if target == "k210" else _compile_tflite)(prepared, options)


def _compile_kmodel(prepared: Prepared, options: Options) -> Compiled:
    from edgednn.targets.k210 import compiler as k210
    from firmware_sim.k210 import check

    graph = k210.lower(prepared.graph, image=prepared.input.kind == "image")
    if sum(node.op.macs(node.shape) for node in graph.nodes) > _QUICK_MACS:
        k210.rehearse(graph, options.kmodel_version)
    compiled = k210.encode(quantize(graph, k210.rules(graph), prepared.calibration), options.kmodel_version)
    if findings := check(compiled.data, strict=True):
        headline = "The kmodel would not be safe on a board. This is a bug in edgednn; please report it:"
        raise EdgeDNNError("\n  ".join((headline, *map(str, findings))))
    return compiled


def _compile_tflite(prepared: Prepared, options: Options) -> Compiled:
    from edgednn.targets.micro import compiler as micro

    graph = micro.lower(prepared.graph)
    quantized = quantize(graph, micro.rules(graph, options.per_tensor_dense), prepared.calibration)
    return micro.encode(quantized, options.overlap, _pixel_map(prepared.input), prepared.source.output_names)


def _pixel_map(spec: InputSpec) -> tuple[float, float] | None:
    """The scale and shift from a pixel to the source's input, or none at all where no single pair says it."""
    if spec.image_shape is None or spec.preprocessing is None:
        return None
    pairs = set(zip(*(x.tolist() for x in spec.preprocessing.scale_and_shift(spec.image_shape[-1])), strict=True))
    return pairs.pop() if len(pairs) == 1 and not spec.preprocessing.bgr else (1.0, 0.0)


def run_against_source(target: Target, compiled: Compiled, prepared: Prepared, reference: Sequence[Array]) -> Checked:
    """Judge the written bytes as a board would run them, and fail if they have collapsed."""
    model = CompiledModel(firmware_sim.load(compiled.data), prepared.input, prepared.outputs, compiled.layout)
    fidelity = compare_outputs(reference, model, prepared.check_samples)
    for output, spec, exact in zip(fidelity, prepared.outputs, reference, strict=True):
        if _has_collapsed(output):
            symptom = f"has an SQNR of {output.sqnr_db:.1f} dB"
        elif spec.kind == "values" and _drowns_variation(output, exact, prepared):
            symptom = f"varies by only {np.ptp(exact, axis=0).max():.3g} but is off by up to {output.largest_error:.3g}"
        else:
            continue
        layers = compare_layers(prepared.source.graph, model, prepared.check_samples)
        last = layers[-1] if layers and len(fidelity) == 1 else output
        first_bad = next((layer for layer in layers if layer.sqnr_db < _BAD_LAYER_DB), last)
        flat = spec.kind == "probabilities" and exact.max() < _FLAT_PROBABILITY
        raise EdgeDNNError(
            f"The {compiled.layout.format} has collapsed against the float model, so nothing was written: "
            f"output {output.name!r} {symptom} on the {prepared.origin}.\n"
            f"  The first bad layer is {first_bad.name!r}.\n  {_TOO_FLAT if flat else _TOO_WIDE} "
            "If you need only the other format, choose it with --target."
        )
    return Checked(target, compiled, fidelity)


def _drowns_variation(output: Fidelity, exact: Array, prepared: Prepared) -> bool:
    """A large constant offset counts as signal, and keeps the SQNR high when nothing else is left of the answers."""
    if prepared.calibration.generated or len(exact) < _FEWEST_FOR_VARIATION:
        return False
    values = exact.astype(np.float64)
    # Images can be so alike that no answer varies, and then the pattern across the output is what there is to keep.
    variation = np.square(values - values.mean(axis=None if prepared.input.image_shape else 0)).sum()
    power = np.square(values).sum()
    noise = power * 10 ** (-output.sqnr_db / 10)
    # Less variation than this is float32's own rounding of a constant.
    return bool(1e-10 * power < variation < 2 * noise)


def _has_collapsed(output: Fidelity) -> bool:
    if output.agreement is None:
        return output.sqnr_db < _COLLAPSED_DB
    # A sharp softmax magnifies any doubt, and a flat one hides it, so the answers have a say.
    return output.sqnr_db < (_COLLAPSED_DB if output.agreement < 75 else 0) or (
        output.agreement < 25 and output.sqnr_db < 2 * _COLLAPSED_DB
    )
