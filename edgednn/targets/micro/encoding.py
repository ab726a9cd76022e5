"""From a quantized graph to the bytes of a .tflite, and to the layout that says how to read them."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from edgednn.graph import Graph, Node, QuantParams, ops
from edgednn.manifest import Encoding, LayerPlace, Layout
from edgednn.quantize.contract import Quantized
from edgednn.targets.base import Compiled
from edgednn.targets.micro import features, images
from edgednn.targets.micro.builder import Builder
from edgednn.targets.micro.operators import LOWEST, NodeWriter
from edgednn.targets.micro.planning import overlaps_tensors, with_offline_plan
from edgednn.targets.micro.portable import make_portable
from edgednn.targets.micro.runtime_choice import hazards, runtime_of
from edgednn.targets.micro.scales import declared_scales, input_tensor
from firmware_sim.formats import tflite
from firmware_sim.micro.runtimes import ANY, Runtime

_PIXELS = Encoding((1.0,), (float(LOWEST),))
_NORMALISED_NOTE = (
    "The features differ too much in size for one int8 scale, so the .tflite takes them normalised: quantize each with"
    " its own scale and zero point, which are in the manifest and in the header that 'edgednn export' writes."
)
_STANDARDISED_NOTE = (
    "The results differ too much in size or offset for one int8 scale, so the .tflite gives them standardised: decode"
    " each with its own scale and zero point, which are in the manifest and in the header that 'edgednn export' writes."
)
_RAW_PIXELS_NOTE = (
    "No int8 zero point suits the model's input range, so the .tflite's input describes pixels, 0 to 255."
)
_OVERLAP_NOTE = "The .tflite's memory plan overlaps tensors: run it with TFLite Micro's reference kernels only."


def encode(
    quantized: Quantized,
    overlap: bool = False,
    pixels: tuple[float, float] | None = None,
    output_names: Sequence[str] = (),
    runtime: Runtime = ANY,
) -> Compiled:
    """`overlap` lets operators write over their inputs, which only the reference kernels are known to survive.

    `pixels` marks an image model: the source's input is pixel * pixels[0] + pixels[1], or (1, 0) if no pair says it.
    `output_names` are the signature's keys; by default those of the last layers.
    """
    graph, builder = quantized.graph, Builder()
    tensors = _declare(quantized)
    entry = input_tensor(graph)
    notes: list[str] = []
    if pixels:
        declared = images.declaration(*pixels, padding=quantized.qparams_of[entry].zero_point)
        notes += [] if declared else [_RAW_PIXELS_NOTE]
        first, start = _enter_image(builder, graph, tensors, declared or tflite.Quantization.of(1.0, LOWEST))
        input_encoding = _PIXELS
    else:
        first = start = builder.tensor(replace(tensors[entry], name=graph.input.name))
        input_encoding = _encoding(quantized.qparams_of[entry])
        if isinstance(entry.op, ops.Affine):
            input_encoding = features.raw_encoding(entry.op, tensors[entry].scale, tensors[entry].zero_point)
            notes.append(_NORMALISED_NOTE)

    numbers = {entry: start}
    for node in graph.nodes[graph.nodes.index(entry) + 1 :]:
        operands = [numbers[source] for source in node.inputs]
        writer = NodeWriter(builder, quantized, node, operands, tensors[node])
        numbers[node] = operands[0] if _only_flattens(graph, node) else writer.write()
    outputs: list[int] = []
    for node in graph.outputs:
        # Runtimes expect a tensor of its own for every input and output.
        copier = NodeWriter(builder, quantized, node, [numbers[node]], tensors[node])
        outputs.append(copier.reshape() if numbers[node] in (first, *outputs) else numbers[node])

    outputs = make_portable(builder, outputs, runtime)
    names = _distinct(output_names or [node.name for node in graph.outputs])
    signature = tflite.Signature({builder.tensors[first].name: first}, dict(zip(names, outputs, strict=True)))
    model = tflite.Model(
        tuple(builder.tensors),
        tuple(builder.operators),
        (first,),
        tuple(outputs),
        runtime.metadata,
        signature,
        "edgednn",
    )
    model = with_offline_plan(model, overlap, {start}, runtime)
    notes += [_OVERLAP_NOTE] * overlaps_tensors(model) + list(hazards(model, runtime))
    layout = Layout(
        "tflite",
        input_encoding,
        tuple(Encoding((model.tensors[n].scale,), (float(model.tensors[n].zero_point),)) for n in outputs),
        _places(quantized, numbers),
        tuple(builder.purposes[operator.outputs[0]] for operator in model.operators),
    )
    return Compiled(tflite.dumps(model), layout, runtime_of(model).arena(model).total, tuple(notes))


def in_own_units(compiled: Compiled, restorations: Sequence[ops.Affine | None]) -> Compiled:
    """With the encodings that take standardised outputs back to the source's values."""

    def restored(encoding: Encoding, units: ops.Affine | None) -> Encoding:
        if units is None:
            return encoding
        scale = encoding.scale[0] * units.scale
        return Encoding(tuple(scale.tolist()), tuple((encoding.zero_point[0] - units.shift / scale).tolist()))

    layout = replace(compiled.layout, outputs=tuple(map(restored, compiled.layout.outputs, restorations)))
    return replace(compiled, layout=layout, notes=(*compiled.notes, *[_STANDARDISED_NOTE] * any(restorations)))


def _declare(quantized: Quantized) -> dict[Node, tflite.Tensor]:
    scales = declared_scales(quantized)
    tensors = {}
    for node in filter(scales.__contains__, quantized.graph.nodes):
        quantization = tflite.Quantization.of(scales[node], quantized.qparams_of[node].zero_point + LOWEST)
        tensors[node] = tflite.Tensor(node.name, (1, *node.shape), "int8", quantization)
    return tensors


def _enter_image(
    builder: Builder, graph: Graph, tensors: dict[Node, tflite.Tensor], declared: tflite.Quantization
) -> tuple[int, int]:
    """The numbers of the file's input and of the tensor that the first layers read. Redeclares `tensors` to suit."""
    inner = tensors[graph.input]
    outer = replace(inner, name="image", quantization=declared)
    first = builder.tensor(outer)
    nodes = images.redeclarable(graph, moves_zero_point=outer.zero_point != inner.zero_point)
    tensors.update({node: replace(tensors[node], quantization=declared) for node in nodes})
    if nodes or (outer.scale, outer.zero_point) == (inner.scale, inner.zero_point):
        return first, first
    reason = "normalises the image in place, so that the next layer pads with the right value"
    return first, builder.relabel(first, replace(inner, name="image/normalised"), graph.input, reason)


def _only_flattens(graph: Graph, node: Node) -> bool:
    """FULLY_CONNECTED flattens its own input."""
    flat = isinstance(node.op, ops.Reshape) and len(node.shape) == 1 and node not in graph.outputs
    return flat and all(isinstance(reader.op, ops.Dense) for reader in graph.readers[node])


def _distinct(names: Iterable[str]) -> Iterator[str]:
    seen: Counter[str] = Counter()
    for name in names:
        yield f"{name}:{seen[name]}" if seen[name] else name
        seen[name] += 1


def _encoding(qparams: QuantParams) -> Encoding:
    scales = qparams.scale[:1] if qparams.is_uniform else qparams.scale
    return Encoding(tuple(scales.astype(np.float32).tolist()), (float(qparams.zero_point + LOWEST),))


def _places(quantized: Quantized, numbers: Mapping[Node, int]) -> tuple[LayerPlace, ...]:
    last = {node.name: node for node in numbers if node.inputs}
    return tuple(
        LayerPlace(name, (numbers[node],), node.shape, _encoding(quantized.qparams_of[node]))
        for name, node in last.items()
    )
