"""The layers of a model and how they are wired, from the JSON of Keras 2 or 3."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from itertools import count
from typing import Any

from edgednn import limits
from edgednn.errors import EdgeDNNError
from edgednn.readers.keras.layer import KerasLayer

# An .h5 file marks an operation only by the lack of a "trainable" setting, which these layers lack too.
_BARE_LAYERS = ("InputLayer", "SpatialDropout")


@dataclass(frozen=True)
class TensorRef:
    """One output of one call of a layer, in the same network."""

    layer: str
    call: int
    index: int


@dataclass
class Arguments:
    """The arguments are plain values, with `TensorRef`s anywhere in them."""

    args: list[Any]
    kwargs: dict[str, Any]

    @property
    def tensors(self) -> list[TensorRef]:
        return [item for item in flatten([self.args, self.kwargs]) if isinstance(item, TensorRef)]

    def map(self, function: Callable[[TensorRef], Any]) -> "Arguments":
        """With each tensor replaced."""
        return Arguments(*_map_tensors([self.args, self.kwargs], function))


@dataclass(eq=False)
class LayerEntry:
    """A layer in its network. A nested model has a `body`."""

    layer: KerasLayer
    body: "KerasNetwork | None"
    # One of `keras.ops`, some of which share their class name with a layer.
    is_operation: bool = False
    # The user's own class, whatever its name.
    is_custom: bool = False
    # The same object occurs elsewhere in the model.
    is_shared: bool = False
    # Without the batch, where the file says what the layer was built for.
    input_shape: list[Any] | None = None


# By the layer's name and the number of the call.
Wiring = dict[tuple[str, int], tuple[LayerEntry, Arguments]]
NamedTensors = list[tuple[str, TensorRef]]


@dataclass(eq=False)
class KerasNetwork:
    """A Sequential model has no wiring: each step feeds the next."""

    steps: list[LayerEntry]
    is_sequential: bool
    # By name, without the batch. A size is None where the model leaves it open; a shape, where it was never built.
    input_shapes: dict[str, list[Any] | None]
    outputs: NamedTensors = field(default_factory=list)
    wiring: Wiring = field(default_factory=dict)

    def leaves(self, parents: tuple[KerasLayer, ...] = ()) -> Iterator[tuple[tuple[KerasLayer, ...], LayerEntry]]:
        """Every plain layer at any depth, with the nested models that lead to it."""
        for step in self.steps:
            if step.body:
                yield from step.body.leaves((*parents, step.layer))
            else:
                yield parents, step


def flatten(structure: Any) -> list[Any]:
    """The leaves in Keras's order, which sorts a dict by key."""
    if isinstance(structure, dict):
        structure = [structure[key] for key in sorted(structure)]
    return [leaf for item in structure for leaf in flatten(item)] if isinstance(structure, list) else [structure]


def _map_tensors(value: Any, function: Callable[[TensorRef], Any]) -> Any:
    match value:
        case TensorRef():
            return function(value)
        case list():
            return [_map_tensors(item, function) for item in value]
        case dict():
            return {key: _map_tensors(item, function) for key, item in value.items()}
    return value


def parse(model: Any, keras_major: int, old_backend: str | None = None) -> KerasNetwork:
    if not _is_model(model):
        raise EdgeDNNError(
            f"The model is of class {model['class_name']!r}, whose network is Python code that the file does not hold. "
            "Rebuild it with the functional API, or export it with model.export() and give the folder."
        )
    return _Parser(keras_major, old_backend).network(model, depth=0)


def _is_model(entry: Any) -> bool:
    return entry["class_name"] in ("Sequential", "Pipeline") or "output_layers" in entry["config"]


class _Parser:
    def __init__(self, keras_major: int, old_backend: str | None) -> None:
        self._old_backend = old_backend
        self._major = keras_major
        self._counter = count(1)

    def network(self, model: Any, depth: int) -> KerasNetwork:
        if depth > limits.NESTING:
            raise EdgeDNNError(f"The model nests models more than {limits.NESTING} deep, which is the limit.")
        # Keras 2.2 and earlier store a Sequential model as a bare list.
        config = {"layers": model["config"]} if isinstance(model["config"], list) else model["config"]
        steps = [self._step(entry, depth) for entry in config["layers"]]
        if "output_layers" not in config:
            return _sequential(
                steps, config.get("build_input_shape") or model.get("build_config", {}).get("input_shape")
            )
        by_name = {entry["name"]: step for entry, step in zip(config["layers"], steps, strict=True)}
        if len(by_name) < len(steps):
            raise ValueError("two layers have one name")
        for name, step in by_name.items():
            step.layer.name = str(name)
        wiring = {
            (entry["name"], number): (by_name[entry["name"]], _call(node))
            for entry in config["layers"]
            for number, node in enumerate(entry["inbound_nodes"])
        }
        inputs = [tensor.layer for tensor in flatten(_with_tensors(config["input_layers"]))]
        outputs = _named(_with_tensors(config["output_layers"]))
        wiring, outputs = self._renumbered(by_name, wiring, outputs)
        return KerasNetwork(steps, False, {name: _input_shape(by_name[name]) for name in inputs}, outputs, wiring)

    def _step(self, entry: Any, depth: int) -> LayerEntry:
        if next(self._counter) > limits.LAYERS:
            raise EdgeDNNError(f"The model has more than {limits.LAYERS:,} layers, which is the limit.")
        kind, config, module = str(entry["class_name"]), entry["config"], entry.get("module", "keras")
        body = self.network(entry, depth + 1) if _is_model(entry) else None
        if body:
            config = {key: config[key] for key in ("name", "trainable") if isinstance(config, dict) and key in config}
        return LayerEntry(
            KerasLayer(kind, str(config.get("name", kind)), decode(config), self._major, self._old_backend),
            body,
            is_operation=self._major == 3 and "trainable" not in config and not (body or kind.startswith(_BARE_LAYERS)),
            is_custom=str(module).partition(".")[0] not in ("keras", "tf_keras", "tensorflow"),
            is_shared="shared_object_id" in entry,
            input_shape=_built_shape(entry),
        )

    def _renumbered(
        self, steps: dict[str, LayerEntry], wiring: Wiring, outputs: NamedTensors
    ) -> tuple[Wiring, NamedTensors]:
        """Number every layer's calls from 0. Keras sometimes counts a nested model's construction as its first call."""
        if self._major == 3:
            functional = {name for name, step in steps.items() if step.body and not step.body.is_sequential}
            outputs = [(name, replace(x, call=max(x.call - (x.layer in functional), 0))) for name, x in outputs]
        uses = [x for _, x in outputs] + [x for _, call in wiring.values() for x in call.tensors]
        # Only calls that lead to an output are saved, so the lowest number in use is the first.
        first = {x.layer: x.call for x in sorted(uses, key=lambda x: -x.call)}

        def renumbered(x: TensorRef) -> TensorRef:
            return replace(x, call=x.call - first[x.layer])

        wiring = {key: (step, call.map(renumbered)) for key, (step, call) in wiring.items()}
        return wiring, [(name, renumbered(x)) for name, x in outputs]


def _sequential(steps: list[LayerEntry], built_shape: Any) -> KerasNetwork:
    shape = _input_shape(steps[0]) if steps else None
    if shape is None and built_shape:
        shape = decode(built_shape)[1:]
    name = steps[0].layer.name if steps and steps[0].layer.kind == "InputLayer" else "input"
    return KerasNetwork(steps, True, {name: shape})


def _built_shape(entry: Any) -> list[Any] | None:
    match entry:
        case {"build_config": {"input_shape": [None | int(), *shape]}}:
            return shape
        case {"inbound_nodes": [{"args": [{"config": {"shape": [_, *shape]}}]}]}:
            return shape
    return None


def _input_shape(step: LayerEntry) -> list[Any] | None:
    if step.body:
        return next(iter(step.body.input_shapes.values()))
    shape = step.layer.config.get("batch_shape") or step.layer.config.get("batch_input_shape")
    return list(shape[1:]) if shape else None


def _named(outputs: Any) -> NamedTensors:
    """An output goes by its key in a dict, or else by its layer."""
    if isinstance(outputs, dict):
        return [(key, tensor) for key in sorted(outputs) for tensor in flatten(outputs[key])]
    return [(tensor.layer, tensor) for tensor in flatten(outputs)]


def _call(node: Any) -> Arguments:
    if isinstance(node, dict):
        return Arguments(decode(node["args"]), decode(node["kwargs"]))
    # Keras 2 stores the first argument alone, and repeats the keywords after each tensor in it.
    kwargs: dict[str, Any] = {}
    first = _with_tensors(node, kwargs)
    return Arguments([first], {key: _with_tensors(decode(value)) for key, value in kwargs.items()})


def _with_tensors(value: Any, kwargs: dict[str, Any] | None = None) -> Any:
    """Replace each [layer, call, index, keywords] by its tensor, and collect the keywords."""
    match value:
        case [str(layer), int(call), index, *keywords]:
            if kwargs is not None:
                kwargs.update(*keywords)
            return decode(index) if layer == "_CONSTANT_VALUE" else TensorRef(layer, call, index)
        case {"class_name": "__tuple__"}:
            return _with_tensors(decode(value), kwargs)
        case list():
            return [_with_tensors(item, kwargs) for item in value]
        case dict():
            return {key: _with_tensors(item, kwargs) for key, item in value.items()}
    return value


def decode(value: Any) -> Any:
    """Undo the wrappers that Keras puts around what JSON lacks. Tuples and arrays become lists."""
    match value:
        case list():
            return [decode(item) for item in value]
        case {"class_name": "__keras_tensor__", "config": {"keras_history": [layer, call, index]}}:
            return TensorRef(layer, call, index)
        case {"class_name": "__tuple__" | "__numpy__" | "__tensor__", "config": {"value": inner}}:
            return decode(inner)
        case {"class_name": "__tuple__" | "TensorShape", "items": inner} | {"class_name": "__tuple__", "config": inner}:
            return decode(inner)
        case {"type": "ndarray", "value": inner}:
            return decode(inner)
        case {"class_name": "__ellipsis__"}:
            return ...
        case {"class_name": "__slice__", "config": inner}:
            return decode(inner)
        case {"start": start, "stop": stop, "step": step}:
            return slice(start, stop, step)
        case dict():
            return {key: decode(item) for key, item in value.items()}
    return value
