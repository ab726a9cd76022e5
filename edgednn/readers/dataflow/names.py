"""Short layer names from the long ones that exporters make up."""

import re
from collections import Counter
from collections.abc import Sequence

from edgednn import limits


def short_names(paths: Sequence[str]) -> list[str]:
    """A distinct name for each path. 'model/conv1/Conv2D' and 'conv1/Conv' both give 'conv1'."""
    # LiteRT's PyTorch converter puts each module's class before its name: torch.nn.modules.conv.Conv2d_stem.
    paths = [re.sub(r"(?<![^/])(?:[a-z_0-9]+\.){2,9}_?[A-Z][A-Za-z0-9]*_(?=\w)", "", path) for path in paths]
    scopes = [
        [part for part in re.sub(r"(__\d+|:\d+)$", "", path).split("/")[-limits.NESTING :] if part] or ["layer"]
        for path in paths
    ]
    # TensorFlow starts every path with the model's name and call wrappers, which tell no two layers apart.
    while heads := Counter(scope[0] for scope in scopes if len(scope) > 2).most_common(1):
        ((head, count),) = heads
        if 2 * count <= sum(len(scope) > 1 for scope in scopes):
            break
        scopes = [scope[1:] if len(scope) > 1 and scope[0] == head else scope for scope in scopes]
    names = ["/".join(scope[:-1]) or scope[0] for scope in scopes]
    # Where a layer took several operators, the last keeps the name: it holds the layer's output.
    last = {name: index for index, name in enumerate(names)}
    taken = set(last)
    repeats: Counter[str] = Counter()
    for index, (name, scope) in enumerate(zip(names, scopes, strict=True)):
        if last[name] != index:
            base = unique = "/".join(scope)
            while unique in taken:
                repeats[base] += 1
                unique = f"{base}_{repeats[base]}"
            taken.add(unique)
            names[index] = unique
    return names
