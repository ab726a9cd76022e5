"""Finding each layer's arrays in a file. They are only read when the layer asks for them."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from functools import partial

from edgednn.readers.keras.hdf5 import Store
from edgednn.readers.keras.layer import KerasLayer
from edgednn.readers.keras.network import KerasNetwork

_WEIGHTED_KINDS = re.compile(
    r"Dense|(Depthwise|Separable)?Conv\dD(Transpose)?|PReLU|(Batch|Layer)?Normalization(V\d)?"
    r"|LSTM|GRU|SimpleRNN|Bidirectional"
)
# A recurrent layer's arrays belong to its cells: in an .h5 file's names, and in a .keras file's groups.
_CELL_SCOPE = re.compile(r"(/(for|back)ward_[^/]+)?/(lstm|gru|simple_rnn)_cell(_\d+)?(?=/)")
_OWNERS = ("", "/cell", "/forward_layer/cell", "/backward_layer/cell")


def bind_by_name(network: KerasNetwork, store: Store) -> None:
    """In an .h5 file each top-level layer has a group of its name, and a nested model has all its arrays in one."""
    groups = set(store.paths)
    if network.is_sequential and "model_weights" in groups:
        _name_nested_models(network, store.names("model_weights", "layer_names"))
    for step in network.steps:
        group = f"model_weights/{step.layer.name}"
        if group in groups:
            names = store.names(group, "weight_names")
            for layer, own in (_share_out(step.body, names) if step.body else {step.layer: names}).items():
                layer.stored = {_role(name): partial(store.array, f"{group}/{name}") for name in own}


def _name_nested_models(network: KerasNetwork, names: list[str]) -> None:
    """Up to Keras 2.2.2 a Sequential model's config has no name, so only the order of the groups tells its own."""
    known = {step.layer.config.get("name") for step in network.steps}
    unnamed = [step for step in network.steps if "name" not in step.layer.config]
    # An input layer that Keras made up comes first, and is not in the config.
    for step, name in zip(unnamed[::-1], [name for name in names[::-1] if name not in known], strict=False):
        step.layer.name = name


def _role(name: str) -> str:
    return "backward_" * ("/backward_" in name) + name.rpartition("/")[2].partition(":")[0]


def _share_out(network: KerasNetwork, names: list[str]) -> dict[KerasLayer, list[str]]:
    """Divide a nested model's arrays, which are named like "model/layer/kernel:0", among its layers."""
    by_scope, by_ending = defaultdict(list), defaultdict(list)
    for name in names:
        scope = _CELL_SCOPE.sub("", name).split("/")[:-1]
        by_scope["/".join(scope)].append(name)
        for start in range(len(scope)):
            by_ending["/".join(scope[start:])].append(name)
    owners = [(*parents, step.layer) for parents, step in network.leaves() if _has_weights(step.layer)]
    shares = {}
    for path in owners:
        # Layers of different nested models can have one name; then it takes more of the path to tell them apart.
        candidates = (by_ending["/".join(layer.name for layer in path[start:])] for start in reversed(range(len(path))))
        shares[path[-1]] = next((own for own in candidates if len(set(map(_role, own))) == len(own)), [])
    if all(shares.values()) or len(by_scope) != len(owners):
        return shares
    # Layers were renamed after they were built. That leaves the order, in which those that train come first.
    owners.sort(key=lambda path: path[-1].kind == "Normalization" or not _all_trainable(path))
    return {path[-1]: own for path, own in zip(owners, by_scope.values(), strict=True)}


def _has_weights(layer: KerasLayer) -> bool:
    return bool(_WEIGHTED_KINDS.fullmatch(layer.kind)) and layer.config.get("mean") is None


def _all_trainable(layers: Iterable[KerasLayer]) -> bool:
    return all(layer.config.get("trainable", True) for layer in layers)


def bind_by_class(network: KerasNetwork, store: Store) -> None:
    """In a .keras file the groups go by class and count, as in "layers/conv2d_1/vars/0", whatever the layers' names."""
    arrays: dict[str, dict[int, str]] = defaultdict(dict)
    for path in store.paths:
        # Keras 2.12 and 2.13 have another name for "layers", and Keras 2 on Windows joins with backslashes.
        plain = path.replace("\\", "/").replace("_layer_checkpoint_dependencies", "layers")
        group, _, index = plain.rpartition("/vars/")
        if index.isdecimal():
            arrays[group][int(index)] = path
    seen: dict[tuple[str, str], KerasLayer] = {}

    def bind(network: KerasNetwork, prefix: str, is_repeat: bool) -> None:
        counts: Counter[str] = Counter()
        for step in network.steps:
            if step.is_operation:
                continue
            layer, kind = step.layer, _snake_case(step.layer.kind)
            group = f"{prefix}layers/{kind}" + (f"_{counts[kind]}" if counts[kind] else "")
            # A layer that several models share is stored once. Only Keras 3 counts it again.
            original = seen.get((layer.kind, layer.name)) if step.is_shared or is_repeat else None
            counts[kind] += not original or layer.keras_major == 3
            seen[layer.kind, layer.name] = original or layer
            if step.body:
                bind(step.body, f"{group}/", original is not None)
            elif original:
                layer.stored = original.stored
            else:
                paths = [path for owner in _OWNERS for _, path in sorted(arrays[group + owner].items())]
                layer.stored = {str(index): partial(store.array, path) for index, path in enumerate(paths)}

    bind(network, "", is_repeat=False)


def _snake_case(kind: str) -> str:
    """Keras's spelling: "Conv2DTranspose" is conv2d_transpose and "PReLU" is p_re_lu."""
    return re.sub(r"(?<=.)(?=[A-Z][a-z])|(?<=[a-z])(?=[A-Z])", "_", kind).lower()
