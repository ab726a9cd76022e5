"""Asking the model whether a table's last columns really are its answers."""

from collections.abc import Callable, Sequence

import numpy as np

from edgednn.data.dataset import Dataset
from edgednn.data.stores import Sampler
from edgednn.data.text import some_of
from edgednn.errors import EdgeDNNError
from firmware_sim.kernels import Array

# Fewer rows may fit by chance.
_FEWEST_ROWS = 8
_MOST_ROWS = 64
# In a wider table, the answers are looked for among this many first columns.
_MOST_PLACES = 32
# Other columns are the answers if the model's error on them is under this share of a constant's, and of its error on
# the last columns.
_UNEXPLAINED = 0.5


def check_answer_columns(dataset: Dataset, spec: Sampler, run: Callable[[Array], Sequence[Array]]) -> None:
    """Refuse a table whose answers lie elsewhere, since they would go to the model as a feature."""
    names = dataset.guessed_from
    if not names or dataset.targets is None or len(dataset) < _FEWEST_ROWS or spec.sample_type is not np.float32:
        return
    few = dataset.sample(_MOST_ROWS)
    assert few.targets is not None
    features = few.load(spec)
    # Samples of more axes may have been transposed on the way.
    if features.ndim != 2:
        return
    table, last = np.column_stack([features, few.targets]), features.shape[1]
    width = table.shape[1] - last

    def unexplained(start: int) -> float:
        columns = slice(start, start + width)
        results = run(np.delete(table, columns, axis=1).astype(np.float32))
        return _unexplained(table[:, columns], np.hstack([result.reshape(len(table), -1) for result in results]))

    with np.errstate(all="ignore"):
        error, start = min((unexplained(start), start) for start in range(min(last, _MOST_PLACES)))
        if error < _UNEXPLAINED * min(1.0, unexplained(last)):
            raise EdgeDNNError(
                f"{dataset.origin}: the model predicts column {some_of(names[start : start + width])}, not the last "
                f"({some_of(names[last:])}). Head the answers 'label', or 'target1', 'target2' and so on."
            )


def _unexplained(answers: Array, values: Array) -> float:
    """The model's error over that of the best constant, with the answers read as numbers or as classes."""
    if not answers.var(axis=0).all():
        return np.inf
    errors = [np.inf]
    if values.shape == answers.shape:
        errors.append(np.mean(np.square(values - answers).mean(axis=0) / answers.var(axis=0)))
    codes, ids, counts = np.unique(answers[:, 0], return_inverse=True, return_counts=True)
    if answers.shape[1] == 1 and len(codes) == max(2, values.shape[1]):
        best = values.argmax(axis=1) if values.shape[1] > 1 else values[:, 0] > 0
        errors.append(np.sum(best != ids) / (len(ids) - counts.max()))
    return float(min(errors))
