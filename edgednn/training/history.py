"""What a training run measured."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Epoch:
    """Both sides are measured alike after the epoch: with no augmentation, dropout or weight penalty.

    Epoch 0 is the untrained network. Without a validation split, that side repeats the training side.
    """

    number: int
    learning_rate: float
    loss: float
    score: float
    validation_loss: float
    validation_score: float
    # The worst loss of any one batch while learning.
    peak_loss: float


@dataclass(frozen=True)
class Blurring:
    """A setting of augmentation, and a simple classifier's accuracy without it and with it."""

    setting: str
    before: float
    after: float

    def __str__(self) -> str:
        return (
            f"augment.{self.setting} makes the classes look alike, so that a simple classifier's accuracy falls from "
            f"{self.before:.2f} to {self.after:.2f}"
        )


@dataclass(frozen=True)
class Recall:
    """A class's share of the training split, and how many of its samples there the kept weights get right."""

    name: str
    share: float
    recall: float


@dataclass(frozen=True)
class History:
    epochs: tuple[Epoch, ...]
    # The epoch whose weights were kept.
    best: int
    score_name: str
    # The score of a model that ignores its input.
    chance: float
    # The size of the first trained layer's gradient over that of the last, before training.
    gradient_ratio: float
    # The largest change of any layer's weights, relative to their size.
    movement: float
    # The loss became NaN or infinite after the last epoch listed.
    diverged: bool
    # Only for a classifier.
    recalls: tuple[Recall, ...] = ()
    blurrings: tuple[Blurring, ...] = ()
