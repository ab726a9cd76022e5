"""An opset fixes what each operator means, so a file is read only in one whose meanings we know."""

from pathlib import Path

from onnx import ModelProto, helper, version_converter

from edgednn.errors import EdgeDNNError

STANDARD = ("", "ai.onnx")
OLDEST = 11
NEWEST = 29


def in_known_opset(model: ModelProto, path: Path) -> tuple[ModelProto, int]:
    """The model, upgraded if it is older, and its opset."""
    opset = max((entry.version for entry in model.opset_import if entry.domain in STANDARD), default=0)
    if opset > NEWEST:
        raise EdgeDNNError(
            f"{path} uses ONNX opset {opset}, and edgednn knows the operators only up to opset {NEWEST}. "
            f"Export it again with opset {NEWEST} or lower."
        )
    if opset >= OLDEST:
        return model, opset
    # Old files list their weights among the inputs, if at all, and the converter wants them there.
    listed = {value.name for value in model.graph.input}
    model.graph.input.extend(
        helper.make_tensor_value_info(tensor.name, tensor.data_type, tensor.dims)
        for tensor in model.graph.initializer
        if tensor.name not in listed
    )
    try:
        return version_converter.convert_version(model, OLDEST), OLDEST
    except Exception as error:  # Its C++ errors share no narrower base class.
        raise EdgeDNNError(
            f"{path} uses ONNX opset {opset}, which onnx cannot upgrade ({error!s:.200}). "
            f"Export it again with opset {OLDEST} or later."
        ) from error
