"""What a model's own layers reveal of the input that it was trained on."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import takewhile

from edgednn.graph import Graph
from edgednn.graph.ops import Affine, Input, Move, Shape, Weighted
from edgednn.inputs.image.input_range.conventions import BYTES, SIGNED, UNIT, equivalent, extent, usual
from edgednn.inputs.image.preprocessing import Declared, Preprocessing
from edgednn.quantize.batchnorm_stats import BatchNormStats
from edgednn.quantize.images import STYLES, style_of
from edgednn.readers.source import Source
from firmware_sim.kernels import Array

# Surprises are twice a negative log likelihood. A range fits below the first, and loses by the second (20 to 1).
_FITS = 3.0
_OUTDONE = 6.0
# Only the user's own images can predict the statistics this well.
_SETTLED = -2.0


@dataclass(frozen=True)
class Evidence:
    # Completes "It comes from ...".
    origin: str
    suggestion: Preprocessing
    # True only where the evidence leaves no reasonable doubt.
    rules_out: Callable[[Preprocessing], bool] = lambda preprocessing: False
    # False where it only says what to try first.
    suffices: bool = True


def own_scaling(graph: Graph, channels: int) -> Evidence | None:
    """A Rescaling or Normalization at the input turns the training range into values around one."""
    # Keras turns RGB into BGR on three branches, one for each channel.
    *_, node = takewhile(lambda node: isinstance(node.op, Input | Move), graph.nodes)
    names, scale, shift = [], 1.0, 0.0
    while len(graph.readers[node]) == 1:
        (node,) = graph.readers[node]
        if isinstance(node.op, Affine) and not node.op.moments:
            factor = float(node.op.scale.mean())
            scale, shift = scale * factor, shift * factor + float(node.op.shift.mean())
            names.append(node.name)
        elif not isinstance(node.op, Move):
            break
    if scale == 0:
        return None
    centre = -shift / scale
    if abs(scale) < 1 / 16 or 16 < centre < 255:
        suggestion = BYTES
    elif abs(scale) > 1.5 and 0.05 < centre < 0.95:
        suggestion = UNIT
    elif abs(scale) > 64:
        suggestion = SIGNED if centre < -0.5 else UNIT
    else:
        return None
    low, high = suggestion.input_range

    def rules_out(preprocessing: Preprocessing) -> bool:
        black, white = extent(preprocessing, channels)
        return not 1 / 3 < abs(white - black) / (high - low) < 3

    return Evidence(f"the model's own scaling in layer {names[0]!r}", suggestion, rules_out)


def input_qparams(graph: Graph, channels: int) -> Evidence | None:
    """A quantized source states the range that its calibration images covered."""
    qparams = graph.input.qparams
    if qparams is None:
        return None
    low, high = (float(qparams.scale[0] * (code - qparams.zero_point)) for code in (0, 255))

    def distance(preprocessing: Preprocessing) -> float:
        black, white = sorted(extent(preprocessing, channels))
        return max(abs(black - low), abs(white - high)) / max(white - black, high - low)

    def rules_out(preprocessing: Preprocessing) -> bool:
        # Dim calibration images leave the top of the true range unused, so only a gross excess counts.
        black, white = sorted(extent(preprocessing, channels))
        return not 0.6 < (white - black) / (high - low) < 4

    nearest = min(usual(channels), key=distance)
    suggestion = nearest if distance(nearest) < 0.3 else Preprocessing((low, high))
    return Evidence(f"the model's quantized input, which spans {low:.3g} to {high:.3g}", suggestion, rules_out)


def is_fine_tuned(source: Source) -> bool:
    """Whether a head was trained on frozen batch normalisation, whose statistics are then of an earlier training."""
    configs = [step.options for step in source.outline.steps]
    first = next((config for config in configs if "momentum" in config), {})
    trains = any(config.get("trainable") and "use_bias" in config for config in configs)
    biases = [node.op.bias for node in source.graph.nodes if isinstance(node.op, Weighted)]
    return first.get("trainable") is False and trains and bool(biases and biases[-1].any())


def declaration(declared: Declared, shown: Evidence | None, channels: int) -> Evidence | None:
    """What is declared of a model holds, unless its own layers have `shown` that it was changed since."""
    said = declared.preprocessing
    if said is None or (said.bgr and channels != 3) or (shown and shown.rules_out(said)):
        return shown
    if shown and not declared.binding:
        return replace(shown, suggestion=replace(shown.suggestion, bgr=said.bgr))

    def rules_out(preprocessing: Preprocessing) -> bool:
        differs = declared.binding and not equivalent(preprocessing, said, channels)
        return differs or bool(shown and shown.rules_out(preprocessing))

    return Evidence(declared.origin, said, rules_out)


def batch_statistics(graph: Graph, shape: Shape, images: Array | None) -> Evidence | None:
    """The first BatchNormalization gives the brightness and contrast of the training input, whatever its units."""
    stored = BatchNormStats.of(graph)
    if stored is None:
        return None
    channels = shape[-1]
    extents = {convention: extent(convention, channels) for convention in usual(channels)}
    estimates = stored.estimates(shape, [style_of(images)], [*extents.values()]) if images is not None else []

    def surprise(preprocessing: Preprocessing) -> float:
        return min((estimate.surprise(*extent(preprocessing, channels)) for estimate in estimates), default=math.inf)

    # The user's images settle it if they are just like those of training. They may be few, dark or all alike, though.
    if min(map(surprise, extents)) > _SETTLED:
        estimates += stored.estimates(shape, STYLES, [*extents.values()])
    if not estimates:
        return None
    suggestion = min(extents, key=lambda convention: surprise(convention) + list(extents).index(convention) / 2)

    def rules_out(preprocessing: Preprocessing) -> bool:
        outdone = surprise(suggestion) < _FITS and surprise(preprocessing) > max(surprise(suggestion), 0) + _OUTDONE
        return outdone or not any(estimate.is_possible(*extent(preprocessing, channels)) for estimate in estimates)

    if rules_out(suggestion):
        return None
    return Evidence(f"the statistics in BatchNormalization {stored.node.name!r}", suggestion, rules_out)
