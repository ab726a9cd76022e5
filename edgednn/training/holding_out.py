"""Drawing the validation and test splits so that no scene is on both sides."""

from collections.abc import Iterator, Mapping

import numpy as np

from edgednn.data import Dataset
from edgednn.data.listing import in_natural_order
from edgednn.data.scenes import scenes, still_classes
from edgednn.data.text import some_of
from firmware_sim.kernels import Array

# A class can be divided by scenes if it has one for each split, and none has more than this share of its images.
_FEWEST_SCENES = 3
_LARGEST_SCENE = 0.7
_STRETCHES = 7


def draw(groups: Array, shares: Mapping[str, float], generator: np.random.Generator) -> Iterator[tuple[str, Array]]:
    """For each split, which samples it gets: whole groups, until it has its share."""
    order, sizes = generator.permutation(np.column_stack(np.unique(groups, return_counts=True))).T
    if sizes.max(initial=0) > 1:
        # The last group is always left for training, and the largest is the one that it can least spare.
        order, sizes = (np.roll(values, -1 - sizes.argmax()) for values in (order, sizes))
    start = 0
    for later, (name, share) in zip(range(len(shares), 0, -1), shares.items(), strict=True):
        wanted = int(np.searchsorted(sizes[start:].cumsum(), round(share * len(groups)))) + 1
        stop = min(max(min(start + wanted, len(order) - later), start + 1), len(order) - 1)
        yield name, np.isin(groups, order[start:stop])
        start = stop


def scene_groups(
    dataset: Dataset, images: Array, parts: Array, is_copy: Array, dividing: bool, warnings: list[str]
) -> Array:
    """For each image, one that stands for its scene. Near copies on both sides of a split would flatter the score."""
    groups = np.arange(len(dataset))
    names = [dataset.name(index) for index in range(len(dataset))]
    order = np.array(sorted(range(len(names)), key=lambda index: in_natural_order(names[index])))
    order = order[(parts[order] != "") & ~is_copy[order]]
    # One scene with and without an object is two classes, and gives no answer away.
    labels = np.zeros(len(dataset), int) if dataset.labels is None else dataset.labels
    inseparable, flattered, still = [], [], still_classes(images, labels)
    for label in np.unique(labels[order]):
        members = order[labels[order] == label]
        groups[members] = members[0] if label in still else members[scenes(images[members])]
        training = members[parts[members] == "train"]
        found, sizes = np.unique(groups[training], return_counts=True)
        if len(found) >= _FEWEST_SCENES and sizes.max() <= len(training) * _LARGEST_SCENE:
            flattered += members[(parts[members] != "train") & np.isin(groups[members], found)].tolist()
        elif dividing and len(found) < len(training):
            # Stretches of a recording are the next best thing to whole ones.
            inseparable.append(names[training[0]])
            for stretch in np.array_split(training, min(_STRETCHES, len(training))):
                groups[stretch] = stretch[0]
    if inseparable:
        warnings.append(
            f"Most images of their class look like {some_of(inseparable)}, so the scores will flatter. "
            "Add three or more separate recordings of each class."
        )
    if len(flattered) > np.isin(parts, ("val", "test")).sum() / 2:
        near = some_of(names[index] for index in flattered)
        warnings.append(f"The data holds out near copies of training images, so the scores will flatter: {near}.")
    return groups
