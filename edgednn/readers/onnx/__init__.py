"""ONNX files."""

import re
from contextlib import nullcontext, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from onnx import GraphProto, ModelProto, NodeProto, TensorProto, shape_inference

from edgednn.errors import EdgeDNNError, Refusal
from edgednn.readers.dataflow.names import short_names
from edgednn.readers.dataflow.walk import OpenShape, SourceProgram
from edgednn.readers.onnx import opsets, protobuf
from edgednn.readers.onnx.integers import mark_integer_arithmetic
from edgednn.readers.onnx.operators import HINTS, OPERATORS
from edgednn.readers.onnx.unit_length import fuse_unit_length
from edgednn.readers.outline import Endpoint, Key, Outline, SourceOp
from firmware_sim.kernels import Array

__all__ = ["OPERATORS", "open_model"]

_BYTES = (TensorProto.INT8, TensorProto.UINT8)
_INPUT_TYPES = ("FLOAT", "FLOAT16", "DOUBLE", "INT8", "UINT8")


def open_model(path: Path) -> nullcontext[SourceProgram]:
    model, opset = opsets.in_known_opset(protobuf.parse(path), path)
    graph = model.graph
    _spell_out_input_zero_points(graph)
    stored: dict[Key, TensorProto] = {tensor.name: tensor for tensor in graph.initializer}

    def load(key: Key) -> tuple[Array, None]:
        if key not in stored:
            raise Refusal(f"it reads the tensor {key!r}, which nothing before it computes")
        return protobuf.array(stored[key], path.parent), None

    inputs = [value for value in graph.input if value.name not in stored]
    paths = [*(protobuf.text(value.name) for value in inputs), *map(_path, graph.node)]
    names = short_names(paths)
    steps = [
        SourceOp(
            protobuf.text(node.op_type) if _is_standard(node) else f"{node.domain}.{node.op_type}",
            name,
            tuple(key or None for key in node.input),
            tuple(key or object() for key in node.output),
            protobuf.Attributes(node, opset, path.parent),
        )
        for node, name in zip(graph.node, names[len(inputs) :], strict=True)
    ]
    tensors = (key for node in graph.node for key in node.output)
    outline = Outline(
        str(path),
        [Endpoint(value.name, name) for value, name in zip(inputs, names, strict=False)],
        [Endpoint(value.name, protobuf.text(value.name)) for value in graph.output],
        fuse_unit_length(steps),
        aliases=[
            *(replace(step, name=protobuf.text(node.name)) for step, node in zip(steps, graph.node, strict=True)),
            *(SourceOp("", protobuf.text(key), (key,), (key,)) for key in tensors),
        ],
        constant=lambda key: load(key)[0],
    )
    integers: set[Key] = {value.name for value in inputs if value.type.tensor_type.elem_type in _BYTES}
    outline = replace(outline, steps=list(mark_integer_arithmetic(outline, integers)))
    properties = {protobuf.text(entry.key): protobuf.text(entry.value) for entry in model.metadata_props}
    return nullcontext(SourceProgram(outline, "onnx", partial(_shape, model, path), OPERATORS, HINTS, load, properties))


def _spell_out_input_zero_points(graph: GraphProto) -> None:
    """One that is left out has the type of the codes, which for an input only the graph knows."""
    types = {value.name: value.type.tensor_type.elem_type for value in graph.input}
    for node in graph.node:
        if node.op_type == "DequantizeLinear" and len(node.input) == 2 and node.input[0] in types:
            code = types[node.input[0]]
            node.input.append(graph.initializer.add(name=f"zero of type {code}", data_type=code, int32_data=[0]).name)


def _is_standard(node: NodeProto) -> bool:
    """ONNX Runtime's quantizer may write its own, equivalent, QuantizeLinear and DequantizeLinear."""
    return node.domain in opsets.STANDARD or (node.domain == "com.microsoft" and node.op_type[-13:] == "uantizeLinear")


def _path(node: NodeProto) -> str:
    """Where in the user's model a node comes from, as layer/operator."""
    operator = protobuf.text(node.op_type)
    if operator in ("Constant", "QuantizeLinear", "DequantizeLinear"):
        # These make no node, and must not use up a layer's name.
        return operator
    # PyTorch's default exporter numbers its nodes, but notes the modules they are in: ['', 'block.conv', 'conv2d'].
    for entry in node.metadata_props:
        if entry.key == "pkg.torch.onnx.name_scopes" and len(scopes := re.findall("'([^']*)'", str(entry.value))) > 2:
            return f"{scopes[-2]}/{operator}"
    name = protobuf.text(node.name)
    if name.startswith("/") and name.count("/") > 1:
        # TorchScript: /features/features.0/Conv, in which a numbered module repeats its parent's name.
        *modules, last = name[1:].split("/")
        kept = [
            outer for outer, inner in zip(modules, [*modules[1:], ""], strict=True) if not inner.startswith(outer + ".")
        ]
        return f"{'.'.join(kept)}/{last}"
    if name.startswith("node_") or not name:
        weights = [match[1] for key in node.input if (match := re.fullmatch(r"(.+)\.weight", protobuf.text(key)))]
        return f"{weights[0]}/{operator}" if weights else name.removeprefix("node_") or operator
    return name


def _shape(model: ModelProto, path: Path, port: Endpoint) -> OpenShape:
    values = list(model.graph.input)
    if all(value.name != port.key for value in values):
        # Its C++ errors share no narrower base class. The shape is then unknown.
        with suppress(Exception):
            values = list(shape_inference.infer_shapes(model, data_prop=True).graph.value_info)
    tensor = next((value.type.tensor_type for value in values if value.name == port.key), None)
    if tensor and (kind := protobuf.type_name(tensor.elem_type)) not in _INPUT_TYPES:
        raise EdgeDNNError(
            f"The input {port.name!r} of {path} has the type {kind}. Export the model with a float input."
        )
    if not (tensor and tensor.shape.dim):
        raise EdgeDNNError(f"The input {port.name!r} of {path} has no shape. Export the model with its shapes.")
    return tuple(dim.dim_value if dim.dim_value > 0 else None for dim in tensor.shape.dim)
