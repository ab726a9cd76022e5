"""A compiled model, with what the user adds to its manifest."""

from collections.abc import Sequence
from dataclasses import replace

from edgednn.errors import EdgeDNNError
from edgednn.inference.model import CompiledModel
from edgednn.inference.resolving import resolve
from edgednn.options import Labels, Options, PathName
from edgednn.outputs.base import Output, Tensor, recognise_outputs, with_labels, without_background


def load(
    path: PathName | None = None, target: str | None = None, labels: Labels = (), anchors: Sequence[float] = ()
) -> CompiledModel:
    """Load a Build, manifest, .kmodel, .tflite or .kfpkg; by default the one manifest in the current folder.

    A manifest runs its kmodel unless `target` says otherwise. `labels` and `anchors` replace the manifest's, or
    supply them for someone else's file; anchors make the model a YOLOv2 detector.
    """
    options = Options.of(locals())
    found = resolve(path, options.target)
    return amended(found.load(found.files[0]), options)


def amended(model: CompiledModel, options: Options) -> CompiledModel:
    if options.anchors:
        first, *others = model.outputs
        if first.parts:
            raise EdgeDNNError(f"The manifest of {model.path} describes its outputs already. Leave out --anchors.")
        head = Tensor(first.name, first.shape, channels_first=model.input.channels_first)
        model = replace(model, outputs=(*recognise_outputs([head], options), *others))
    labels = without_background(options.labels, model.outputs) or model.labels
    outputs = with_labels(model.outputs, labels)
    check_labels(labels if options.labels else (), outputs, model.path)
    return replace(model, outputs=outputs, labels=labels)


def check_labels(labels: Sequence[str], outputs: Sequence[Output], model: object) -> None:
    counts = [output.classes for output in outputs if output.classes]
    if labels and len(labels) not in counts:
        hint = "Give one name for each class." if counts else "A detector needs its anchors too."
        found = " or ".join(map(str, counts)) or "no"
        raise EdgeDNNError(f"There are {len(labels)} labels, but {model} has {found} classes. {hint}")
