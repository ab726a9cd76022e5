"""An opset fixes what each operator means, so a file is read only in one whose meanings we know."""

from pathlib import Path

from onnx import ModelProto, NodeProto, helper, version_converter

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
    try:
        model.graph.input.extend(
            helper.make_tensor_value_info(tensor.name, tensor.data_type, tensor.dims)
            for tensor in model.graph.initializer
            if tensor.name not in listed
        )
        upgraded = version_converter.convert_version(model, OLDEST)
    except Exception as error:  # Its C++ errors share no narrower base class.
        raise EdgeDNNError(
            f"{path} uses ONNX opset {opset}, which onnx cannot upgrade ({error!s:.200}). "
            f"Export it again with opset {OLDEST} or later."
        ) from error
    for node in upgraded.graph.node:
        if node.op_type == "Resize":
            _keep_old_sampling(node)
    return upgraded, OLDEST


def _keep_old_sampling(resize: NodeProto) -> None:
    """The converter loses where Upsample and the first Resize sampled. "simple" is ONNX Runtime's word for it."""
    old = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "simple"}
    others = [attribute for attribute in resize.attribute if attribute.name not in old]
    del resize.attribute[:]
    resize.attribute.extend([*others, *(helper.make_attribute(*setting) for setting in old.items())])
