"""Reading the curves for the user: what went wrong, how it shows, and the setting to change."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from edgednn.data.text import some_of
from edgednn.training.history import History
from edgednn.training.recipe import Recipe

Fault = Literal[
    "learning rate too high",
    "learning rate too low",
    "batch too small",
    "overfitting",
    "too little capacity",
    "vanishing gradients",
    "harmful augmentation",
    "rare class",
]

# As a share of the way from guessing to a perfect score. Boxes are rarely as right as classes.
_LEARNT = {"classify": 0.85, "regress": 0.85, "detect": 0.6}
# With this share in one class, a poor accuracy can look good.
_LOPSIDED = 0.6
# A class is rare with under this share of the commonest one's samples, and missed with under this recall.
_RARE = 0.25
_MISSED = 0.5
_OVERFITTING_GAP = 0.08
_VANISHED = 1e-3
_SMALL_BATCH = 8
# As multiples of the untrained loss: one batch's loss, and all the rises from epoch to epoch together.
_SPIKE = 5
_JAGGED = 0.15
# Batch normalisation's statistics need this many epochs to catch up, and until then the loss may jump.
_SETTLING = 2
# Weights that changed by less than this share of their size have not been tried out yet.
_UNMOVED = 0.2
_FEWEST_TO_SETTLE = 5
# The loss is still falling if, near the end, it does so at this share of its average pace.
_STILL_FALLING = 0.4
_OFF = {"flip": '"none"'}


@dataclass(frozen=True)
class Diagnosis:
    fault: Fault
    evidence: str
    remedy: str

    def __str__(self) -> str:
        return f"{self.fault.capitalize()}: {self.evidence}. {self.remedy}."


def diagnose(history: History, recipe: Recipe) -> tuple[Diagnosis, ...]:
    """At most one fault in learning the training samples, and one in carrying that over to others."""
    overfitting = _overfitting(history, recipe)
    return tuple(filter(None, (_learning(history, recipe, bool(overfitting)), overfitting)))


def _learning(history: History, recipe: Recipe, overfits: bool) -> Diagnosis | None:
    """The faults all end in a poor score, so they are told apart in order, from the most distinct sign to the least."""
    training, first, last = recipe.training, history.epochs[0], history.epochs[-1]
    slower = f"Lower training.learning_rate to {training.learning_rate / 10:g}"
    if history.diverged:
        return Diagnosis(
            "learning rate too high", f"the loss became NaN or infinite in epoch {last.number + 1}", slower
        )

    # Learning the training samples better is no help to a network that overfits them already.
    poor = not overfits and last.score - history.chance < _LEARNT[recipe.task] * (1 - history.chance)
    reached = f"{history.score_name} is {last.score:.2f} on the training samples"
    if history.chance > _LOPSIDED:
        reached += f", where always answering the commonest class gives {history.chance:.2f}"
    if poor and history.gradient_ratio < _VANISHED:
        evidence = f"the first layer's gradient is {history.gradient_ratio:.1g} of the last one's, and {reached}"
        remedy = 'Set network.activation = "relu" with network.initializer = "msra", or network.batch_norm = true'
        return Diagnosis("vanishing gradients", evidence, remedy)

    # Such labels are noise to the network, so its loss may also jump about or creep down.
    if poor and history.blurrings and history.movement >= _UNMOVED / 10:
        changes = (f"augment.{each.setting} = {_OFF.get(each.setting, 0)}" for each in history.blurrings)
        return Diagnosis("harmful augmentation", f"{history.blurrings[0]}, and {reached}", f"Set {', '.join(changes)}")

    unrest = _unrest(history, single_batches_count=training.batch >= _SMALL_BATCH)
    batch = training.batch * training.accumulate
    # The anchor-free head's default batch is that small: its loss jumps about until the rate has fallen.
    if unrest and batch < _SMALL_BATCH and (poor or recipe.network.boxes != "anchor_free"):
        remedy = f"Raise training.batch to 32, or training.accumulate to {32 // training.batch}"
        return Diagnosis("batch too small", f"{unrest}, with {batch} sample{'s' * (batch > 1)} to an update", remedy)
    if not unrest and history.movement >= _UNMOVED / 10 and (rare := _rare_class(history, recipe, poor)):
        return rare
    if not poor:
        return None
    if unrest:
        return Diagnosis("learning rate too high", f"{unrest}, and {reached}", slower)
    if history.movement < _UNMOVED:
        evidence = f"no layer's weights changed by more than {100 * history.movement:.2g}%, and {reached}"
        factor = 100 if history.movement < _UNMOVED / 100 else 10
        return Diagnosis(
            "learning rate too low", evidence, f"Raise training.learning_rate to {factor * training.learning_rate:g}"
        )
    if _still_falling(history):
        evidence = f"the loss went from {first.loss:.3g} to {last.loss:.3g} and was still falling, and {reached}"
        remedy = f"Raise training.learning_rate to {3 * training.learning_rate:g}, or training.epochs"
        return Diagnosis("learning rate too low", evidence, remedy)
    return Diagnosis("too little capacity", f"the loss has settled, yet {reached}", _more_capacity(recipe))


def _rare_class(history: History, recipe: Recipe, poor: bool) -> Diagnosis | None:
    """Only where the common classes are learnt: otherwise the fault is not in the classes' sizes."""
    commonest = max((each.share for each in history.recalls), default=0)
    rare = [each for each in history.recalls if each.share < _RARE * commonest]
    common = [each.recall for each in history.recalls if each not in rare]
    missed = [each for each in rare if each.recall < (_LEARNT[recipe.task] if poor else _MISSED)]
    if not missed or recipe.training.balance or np.mean(common) < _LEARNT[recipe.task]:
        return None
    listed = (
        f"{each.name!r} is {each.share:.1%} of the samples, and {each.recall:.0%} of it is found" for each in missed
    )
    remedy = "Add samples of it, or set training.balance = true, which finds more of it and gives more false alarms"
    return Diagnosis("rare class", some_of(listed, 3, "; "), remedy)


def _unrest(history: History, single_batches_count: bool) -> str | None:
    losses = np.array([epoch.loss for epoch in history.epochs])
    rises = np.diff(losses[_SETTLING:]).clip(0)
    if rises.sum() > _JAGGED * losses[0] and rises.max() > _JAGGED / 5 * losses[0]:
        return f"the loss jumps about, rising in {np.count_nonzero(rises)} of {len(losses) - 1} epochs"
    peak = max(epoch.peak_loss for epoch in history.epochs)
    # One hard sample can make a tiny batch's loss that large, so there it takes far more.
    if peak > _SPIKE * losses[0] * (1 if single_batches_count else 4):
        return f"the loss shot up from {losses[0]:.3g} to {peak:.3g}"
    return None


def _still_falling(history: History) -> bool:
    """Measured along the summed learning rate, since a decaying rate flattens any curve."""
    rates = np.array([epoch.learning_rate for epoch in history.epochs])
    way = np.append(0, np.cumsum(rates[1:] + rates[:-1]))
    losses = [epoch.loss for epoch in history.epochs]
    late_fall, fall = np.interp(0.75 * way[-1], way, losses) - losses[-1], losses[0] - losses[-1]
    return bool(fall > 0 and (len(losses) <= _FEWEST_TO_SETTLE or late_fall > _STILL_FALLING * fall / 4))


def _more_capacity(recipe: Recipe) -> str:
    if recipe.base and recipe.base.frozen:
        remedy = "Take the last layers out of base.frozen"
    elif recipe.network.kind == "perceptron":
        remedy = 'A perceptron is linear: add a hidden layer, with network.kind = "mlp" and network.widths = [16]'
    else:
        remedy = f"Set network.widths = {[2 * max(width, 8) for width in recipe.network.widths or (32,)]}"
    return f"{remedy}. If that does not help, the inputs may not hold the answer"


def _overfitting(history: History, recipe: Recipe) -> Diagnosis | None:
    last = history.epochs[-1]
    if last.score - last.validation_score < _OVERFITTING_GAP or last.validation_loss < 1.5 * last.loss:
        return None
    evidence = (
        f"{history.score_name} ends at {last.score:.2f} on the training samples but {last.validation_score:.2f} on "
        "the validation samples"
    )
    augment = "augment.scale and augment.crop" if recipe.input.size else "augment.noise"
    return Diagnosis("overfitting", evidence, f"Add data, or raise network.dropout, network.l2 or {augment}")
