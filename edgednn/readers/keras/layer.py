"""One layer's settings and weights, handed out so that none can be overlooked."""

import math
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from edgednn.errors import Refusal
from edgednn.graph import Node
from firmware_sim.kernels import Array

# What Python raises when a JSON document does not have the structure that it should.
MALFORMED = (ArithmeticError, AttributeError, LookupError, TypeError, ValueError)

# What a layer does to its input, once its settings are read.
Apply = Callable[[Node], Node]

_TRAINING_SUFFIXES = ("_initializer", "_regularizer", "_constraint")
_BOOKKEEPING = {"name", "trainable", "batch_input_shape", "autocast", "dtype"}
_FLOAT_POLICIES = {None, "float16", "bfloat16", "float32", "float64", "mixed_float16", "mixed_bfloat16"}


@dataclass(eq=False)
class KerasLayer:
    """Each setting that is read is ticked off. One that is left over may change the meaning, and is refused."""

    kind: str
    name: str
    config: dict[str, Any]
    keras_major: int
    # What a release up to 2.3 ran on. None for later ones, which agree on what each layer does.
    old_backend: str | None = None
    # Loaders for its arrays, in the file's order, under their names where the file has names.
    stored: dict[str, Callable[[], Array]] = field(default_factory=dict)
    _read: set[str] = field(default_factory=set)

    @property
    def rank(self) -> int:
        """How many spatial axes it works on."""
        return 1 if "1D" in self.kind else 2

    def get(self, key: str, default: Any = None) -> Any:
        self._read.add(key)
        value = self.config.get(key)
        return default if value is None else value

    def ignore(self, *keys: str) -> None:
        """Tick off settings that have no effect on inference."""
        self._read.update(keys)

    def require_float(self) -> None:
        precision = self._precision()
        # Every float precision is computed in float32. Dense alone reads the weights of `model.quantize("int8")`.
        if precision not in _FLOAT_POLICIES and not (self.kind == "Dense" and self.is_int8):
            raise Refusal(
                f"its dtype {precision!r:.80} is not supported", "Save the float model; it is quantized here."
            )

    def finish(self) -> None:
        """Refuse any setting that was not read."""
        keys = self.config.keys() - self._read - _BOOKKEEPING
        if unknown := sorted(key for key in keys if not key.endswith(_TRAINING_SUFFIXES)):
            settings = ", ".join(f"{key}={self.config[key]!r:.40}" for key in unknown)
            raise Refusal(f"{self.kind} has settings whose effect is unknown ({settings})", "Build it without them.")

    def choice(self, key: str, supported: Collection[Any], hint: str = "") -> Any:
        """The first of the supported values is Keras's default."""
        value = self.get(key, next(iter(supported)))
        if value not in list(supported):
            raise self._unsupported(key, hint or f"Use {' or '.join(map(repr, supported))}.")
        return value

    def flag(self, key: str, default: bool = False) -> bool:
        return bool(self.choice(key, (default, not default)))

    def number(self, key: str, default: float) -> float:
        value = self.get(key, default)
        if value != default and (type(value) not in (int, float) or not math.isfinite(value)):
            raise self._unsupported(key, "Use a finite number.")
        return float(value)

    def integers(self, key: str, count: int, default: object = None, least: int = 1) -> tuple[int, ...]:
        """`count` whole numbers. As in Keras, a single one stands for all."""
        value = self.get(key, default)
        values = tuple(value) if isinstance(value, list | tuple) else (value,) * count
        if len(values) != count or not all(type(item) is int and item >= least for item in values):
            raise self._unsupported(key, f"It takes {count} whole number{'s' * (count > 1)} of at least {least}.")
        return values

    def integer(self, key: str, default: int | None = None) -> int:
        return self.integers(key, 1, default)[0]

    def channels_last(self) -> None:
        hint = "Build the model with data_format='channels_last' and copy the weights over."
        self.choice("data_format", ["channels_last"], hint)

    def _unsupported(self, key: str, hint: str) -> Refusal:
        return Refusal(f"{self.kind} with {key}={self.config.get(key)!r:.80} is not supported", hint)

    def _precision(self) -> str | None:
        """The name of the dtype policy, which Keras stores as a string or as an object."""
        policy = self.get("dtype")
        if not isinstance(policy, dict):
            return None if policy is None else str(policy)
        settings = policy["config"]
        return str(settings["name"] if "name" in settings else f"{settings['mode']}_from_{settings['source_name']}")

    @property
    def is_int8(self) -> bool:
        return str(self._precision()).startswith("int8_from_")

    def weights(self, *roles: str) -> dict[str, Array]:
        """All of its arrays, as float32: by name if the file knows these names, else in order."""
        if len(self.stored) != len(roles):
            raise Refusal(
                f"the file has {len(self.stored)} weight arrays for it, not {len(roles)}",
                "Build the model, or call it once, and save it again.",
            )
        keys = roles if self.stored.keys() == set(roles) else self.stored
        with np.errstate(all="ignore"):
            arrays = {role: np.asarray(self.stored[key](), np.float32) for role, key in zip(roles, keys, strict=True)}
        for role, array in arrays.items():
            if not np.isfinite(array).all():
                raise Refusal(
                    f"its {role} has NaN or infinite values", "Training diverged: train again at a lower learning rate."
                )
        return arrays


def tensor_axes(axis: Any, rank: int) -> list[int]:
    """Keras's axis or axes, which count the batch, as axes of a graph tensor of this rank."""
    axes = axis if isinstance(axis, list) else [axis]
    if not all(type(item) is int and 0 < abs(item) <= rank for item in axes):
        raise Refusal(f"axis={axis!r:.80} takes in the batch, or is out of range", "Work within one sample.")
    return [item - 1 if item > 0 else item + rank for item in axes]
