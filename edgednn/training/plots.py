"""One image of a run: its curves and, where the input has one or two values, what the compiled model does."""

import io
import warnings
from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from edgednn.inference.model import CompiledModel
from edgednn.inputs.base import Input
from edgednn.training.examples import Examples, Split
from edgednn.training.history import History

_STEPS = 200
_POINTS = 1000


def plot(history: History, examples: Examples, model: CompiledModel | None) -> bytes:
    """A PNG file."""
    classifies = examples.dataset.labels is not None
    drawable = model is not None and examples.samples.shape[1:] == ((2,) if classifies else (1,))
    with matplotlib.rc_context({"axes.spines.top": False, "axes.spines.right": False}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph|Data has no positive")
        figure = Figure((4.6 * (2 + drawable), 3.8), layout="constrained")
        loss, score, *extra = figure.subplots(1, 2 + drawable)
        _curves(loss, history, "loss", "loss")
        _curves(score, history, "score", history.score_name)
        losses = [epoch.loss for epoch in history.epochs]
        loss.set_yscale("log" if max(losses) > 20 * min(losses) else "linear")
        score.set_ylim(max(score.get_ylim()[0], -0.02), 1.02)
        loss.legend(frameon=False)
        if model and drawable:
            (_boundary if classifies else _line)(extra[0], examples, model)
        return _png(figure)


def anomaly_scores(model: Any, spec: Input, split: Split) -> bytes:
    """A PNG file of how the scores of each class lie about the threshold."""
    figure, examples = Figure((6.4, 3.8), layout="constrained"), split.test if len(split.test) else split.train
    axes, scores = figure.subplots(), np.ravel(model.predict_on_batch(spec.to_source(examples.samples)))
    labels = np.zeros(len(scores), int) if examples.dataset.labels is None else examples.dataset.labels
    for label in np.unique(labels):
        name = (examples.dataset.classes or ("healthy",))[label].replace("$", r"\$")
        axes.hist(scores[labels == label], 40, range=(0, max(scores.max(), 1.5)), alpha=0.6, label=name)
    axes.axvline(1, color="grey", linestyle=":", label="threshold")
    axes.set(xlabel="score", ylabel="windows")
    axes.legend(frameon=False)
    return _png(figure)


def _png(figure: Figure) -> bytes:
    image = io.BytesIO()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")
        figure.savefig(image, format="png", dpi=100)
    return image.getvalue()


def _curves(axes: Any, history: History, measure: str, title: str) -> None:
    sides = {"training": measure, "validation": f"validation_{measure}"}
    curves = {side: [getattr(epoch, name) for epoch in history.epochs] for side, name in sides.items()}
    if all(epoch.loss == epoch.validation_loss for epoch in history.epochs):
        del curves["validation"]
    for side, values in curves.items():
        axes.plot(values, label=side)
    axes.axvline(history.best, color="grey", linestyle=":", label="kept")
    axes.set(title=title, xlabel="epoch")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.grid(alpha=0.25)


def _boundary(axes: Any, examples: Examples, model: CompiledModel) -> None:
    points = examples.samples
    margin = 0.08 * np.ptp(points, axis=0) + 1e-6
    across, up = np.linspace(points.min(axis=0) - margin, points.max(axis=0) + margin, _STEPS).T
    plane = np.stack(np.meshgrid(across, up), axis=-1).reshape(-1, 2).astype(np.float32)
    answers = model.outputs[0].best_classes(model.run(plane)[0]).reshape(_STEPS, _STEPS)
    colours = {"cmap": "tab10", "vmin": 0, "vmax": 10}
    axes.pcolormesh(across, up, answers % 10, alpha=0.25, **colours)
    shown = examples.sample(_POINTS, balanced=True)
    size = 80 if len(shown) < 20 else 12
    axes.scatter(*shown.samples.T, size, np.asarray(shown.dataset.labels) % 10, edgecolors="white", lw=0.4, **colours)
    axes.set(title=f"decisions of the {model.layout.format}", xlabel="first feature", ylabel="second feature")


def _line(axes: Any, examples: Examples, model: CompiledModel) -> None:
    shown = examples.sample(_POINTS)
    for answers in np.reshape(np.asarray(shown.dataset.targets), (len(shown), -1)).T:
        axes.scatter(shown.samples, answers, 12, "grey")
    inputs = np.linspace(examples.samples.min(), examples.samples.max(), _STEPS, dtype=np.float32)[:, None]
    axes.plot(inputs, model.run(inputs)[0])
    axes.set(title=f"answers of the {model.layout.format}", xlabel="feature")
