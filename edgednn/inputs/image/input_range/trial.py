"""Trying ways of feeding a classifier on labelled images."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from edgednn.data.scenes import scenes
from edgednn.graph import Graph
from edgednn.graph.ops import Softmax
from edgednn.graph.simplify import simplify
from edgednn.inputs.image.preprocessing import Preprocessing
from firmware_sim.kernels import Array

# In tensor elements: what one preprocessing may take before it can be dropped, and what is evaluated at once.
_FIRST_ROUND = 2**22
_CHUNK = 2**21
# A grey level that normally exposed images reach.
_DIM = 96


@dataclass(frozen=True, eq=False)
class Trial:
    """Each preprocessing is run on only as many images as a verdict takes."""

    graph: Graph
    images: Array
    class_ids: Array
    # Per image so far: whether the answer was right, the log of the true class's probability over chance, the answer.
    _marks: dict[Preprocessing, Array] = field(default_factory=dict)

    @classmethod
    def of(cls, graph: Graph, images: Array | None, class_ids: Array | None) -> "Trial | None":
        """None unless the first output can be scores for these labels."""
        output = graph.outputs[0]
        if images is None or class_ids is None or output.size != output.shape[-1]:
            return None
        if class_ids.min() < 0 or class_ids.max() >= max(output.size, 2) or class_ids.min() == class_ids.max():
            return None
        order = np.random.default_rng(0).permutation(_independent(images, class_ids))[:256]
        return cls(simplify(Graph((output,))), images[order], class_ids[order])

    def winner(self, incumbent: Preprocessing, challengers: Iterable[Preprocessing], doubt: float) -> Preprocessing:
        for challenger in challengers:
            if challenger != incumbent and self.beats(challenger, incumbent, doubt):
                incumbent = challenger
        return incumbent

    def beats(self, challenger: Preprocessing, incumbent: Preprocessing, doubt: float) -> bool:
        """Whether the challenger is better by `doubt` standard errors."""
        count = max(_FIRST_ROUND // self._elements, 8)
        while True:
            ours, theirs = self._marked(challenger, count), self._marked(incumbent, count)
            right, information = (_standard_score(gain) for gain in (ours - theirs).T[:2])
            # Sharper answers alone prove nothing, since a larger input gives those too. But an input that is far too
            # small can leave the ranking right and the probabilities flat.
            flat = theirs[:, 1].mean() < ours[:, 1].mean() / 20 and ours[:, 0].mean() >= theirs[:, 0].mean()
            lead = information if flat else min((right + information) / 2, 2 * right)
            if count >= len(self.class_ids) or lead > doubt + 2:
                return lead > doubt and self.works(challenger)
            if max(lead, (right + information) / 2) < (doubt + 2.2) * math.sqrt(count / len(self.class_ids)) - 2.2:
                return False
            count *= 2

    def works(self, preprocessing: Preprocessing) -> bool:
        """Whether it does clearly better than always naming the commonest class."""
        chance = np.bincount(self.class_ids).max() / len(self.class_ids)
        for count in (16, 32, 64, len(self.class_ids)):
            right = self._marked(preprocessing, count)[:, 0]
            if right.mean() > chance + 2.8 * math.sqrt(chance * (1 - chance) / len(right)):
                return True
        return False

    def renumbered(self, suspects: Sequence[Preprocessing]) -> "Trial | None":
        """With each label replaced by the model's class for it, if some preprocessing then works.

        Classes are paired on half of the images, and the new trial has only the others, so that luck cannot pass.
        """
        half = len(self.class_ids) // 2
        pairings = {suspect: _paired(self.class_ids[:half], self._marked(suspect, half)[:, 2]) for suspect in suspects}
        best = max(pairings, key=lambda suspect: pairings[suspect].total())
        classes = dict(pairings[best].keys())
        others = [index for index in range(half, len(self.class_ids)) if self.class_ids[index] in classes]
        trial = Trial(self.graph, self.images[others], np.array([classes[label] for label in self.class_ids[others]]))
        return trial if others and trial.works(best) else None

    def accuracy(self, preprocessing: Preprocessing) -> float:
        return float(self._marked(preprocessing, 64)[:, 0].mean())

    def tally(self, preprocessing: Preprocessing) -> str:
        right = self._marks[preprocessing][:, 0]
        return f"{right.sum():.0f} of {len(right)} right"

    @cached_property
    def is_dim(self) -> bool:
        return bool(np.quantile(self.images[:, ::3, ::3], 0.99) < _DIM)

    @property
    def _elements(self) -> int:
        return sum(node.size for node in self.graph.nodes)

    def _marked(self, preprocessing: Preprocessing, count: int) -> Array:
        marks = self._marks.get(preprocessing, np.empty((0, 3)))
        while len(marks) < min(count, len(self.class_ids)):
            chosen = slice(len(marks), min(len(marks) + max(_CHUNK // self._elements, 1), count))
            marks = np.concatenate(
                [marks, self._mark(preprocessing.apply(self.images[chosen]), self.class_ids[chosen])]
            )
        self._marks[preprocessing] = marks
        return marks[:count]

    def _mark(self, batch: Array, class_ids: Array) -> Array:
        if qparams := self.graph.input.qparams:
            step = float(qparams.scale[0])
            batch = np.clip(batch, step * -qparams.zero_point, step * (255 - qparams.zero_point))
        with np.errstate(all="ignore"):
            (scores,) = self.graph.evaluate(batch.reshape(-1, *self.graph.input.shape))
        chances = probabilities(scores)
        # The floor keeps one confident mistake from outweighing many good answers.
        odds = 0.9 * chances[np.arange(len(class_ids)), class_ids] * chances.shape[1] + 0.1
        answers = chances.argmax(axis=1)
        return np.stack([answers == class_ids, np.log(odds), answers], axis=1)


def _independent(images: Array, class_ids: Array) -> Array:
    """The indices of one image for each scene and class. A scene's frames are right or wrong together."""
    return np.sort(np.unique(np.stack([scenes(images), class_ids]), axis=1, return_index=True)[1])


def _paired(class_ids: Array, answers: Array) -> Counter[tuple[int, int]]:
    """The commonest pairs of label and answer that use each only once, with their counts."""
    pairs: Counter[tuple[int, int]] = Counter()
    for (label, answer), count in Counter(zip(class_ids.tolist(), map(int, answers), strict=True)).most_common():
        if not any(label == taken or answer == given for taken, given in pairs):
            pairs[label, answer] = count
    return pairs


def probabilities(results: Array) -> Array:
    """[N, classes], from a batch of probabilities or of logits."""
    scores: Array = np.nan_to_num(results.reshape(len(results), -1)).astype(np.float64)
    bounded = scores.min() >= 0 and scores.max() <= 1
    if scores.shape[1] == 1:
        scores = np.hstack([1 - scores if bounded else np.zeros_like(scores), scores])
    return scores / np.maximum(scores.sum(axis=1, keepdims=True), 1e-30) if bounded else Softmax().evaluate(scores)


def _standard_score(gains: Array) -> float:
    """For right and wrong answers this is McNemar's statistic."""
    return float(gains.sum() / (np.sqrt(np.square(gains).sum()) + 1e-9))
