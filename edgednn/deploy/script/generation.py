"""Fills in the templates: the application, or the self-test."""

import math
import unicodedata
from dataclasses import dataclass
from functools import cached_property
from importlib.metadata import version
from pathlib import Path
from typing import Any

import jinja2

from edgednn.deploy.script import known_answer
from edgednn.deploy.script.fitting import Fitting, ai_buffer_bytes, fitting
from edgednn.deploy.script.outputs import Output, outputs_of
from edgednn.inference import CompiledModel
from edgednn.inference.answers import DETECTION_OVERLAP, DETECTION_THRESHOLD
from firmware_sim.board.budget import SMALLEST_PYTHON_HEAP
from firmware_sim.board.profiles import KIB, QVGA, Firmware, Size

# The application prints this once camera and model are ready.
READY = "edgednn: ready"

# Estimates of the Python heap's use, in bytes. Every float is an object of its own.
_SCRIPT_BYTES = 64 * KIB
_LISTED_FLOAT_BYTES = 48
_LABEL_BYTES = 80
_BOX_BYTES = 256
_BOXES_AT_ONCE = 256
_HEAP_STEP = 16 * KIB


@dataclass(frozen=True)
class Source:
    """Where the script finds the model."""

    place: int | str
    size: int
    sha256: str
    # How many layers load_flash() holds at a time. With none, the whole model is loaded.
    stream_buffers: int = 0


@dataclass(frozen=True)
class HeapSetting:
    """The script leaves any size of the Python heap from `least` to `most` alone."""

    least: int
    most: int
    chosen: int


@dataclass(frozen=True)
class Script:
    model: CompiledModel
    path: Path
    firmware: Firmware
    screen: Size | None
    self_test: bool

    @cached_property
    def outputs(self) -> list[Output]:
        return outputs_of(self.model)

    @cached_property
    def fitting(self) -> Fitting | None:
        spec = self.model.input
        if self.self_test or not (spec.image_shape and spec.preprocessing):
            return None
        return fitting(spec.image_shape, spec.preprocessing.fit)

    @property
    def camera(self) -> Size | None:
        return QVGA if self.fitting else None

    @cached_property
    def screen_labels(self) -> tuple[str, ...]:
        """Stand-ins for the labels, where the screen cannot show them all. Otherwise none."""
        labels = tuple(_drawable(label, f"class {index}") for index, label in enumerate(self.model.labels))
        return labels if self.screen and labels != self.model.labels else ()

    @property
    def heap_bytes(self) -> int:
        """The smallest Python heap that the script can do with."""
        spec = self.model.input
        needed = _SCRIPT_BYTES + sum(
            _LABEL_BYTES + len(ascii(label)) for label in (*self.model.labels, *self.screen_labels)
        )
        needed += sum(_BOX_BYTES * min(output.head.boxes, _BOXES_AT_ONCE) for output in self.outputs if output.head)
        if self.fitting:
            needed += self.fitting.heap_bytes
        elif spec.image_shape:
            needed += 2 * math.prod(spec.image_shape[:2]) + ai_buffer_bytes(spec.image_shape)
        else:
            needed += _LISTED_FLOAT_BYTES * math.prod(spec.shape)
        if self.firmware.family == "CanMV":
            needed += _LISTED_FLOAT_BYTES * self.outputs[0].size
        return max(-(-needed // _HEAP_STEP) * _HEAP_STEP, SMALLEST_PYTHON_HEAP)

    def text(self, source: Source, heap: HeapSetting) -> str:
        spec = self.model.input
        channels, positions = spec.shape[-1], math.prod(spec.shape[:-1])
        canmv = self.firmware.family == "CanMV"
        shared = {"script": self, "source": source, "heap": heap, "canmv": canmv, "features": channels * positions}
        if self.self_test:
            expected = known_answer.expected(self.model)
            return _render("self_test", **shared, test=known_answer, expected=expected, version=version("edgednn"))
        # The user's features come in the source's order, and the file may have its channels at the other end.
        transposed = spec.channels_first != self.model.layout.input.planar and min(channels, positions) > 1
        screen = self.screen or QVGA
        return _render(
            "application",
            **shared,
            ready=READY,
            threshold=DETECTION_THRESHOLD,
            overlap=DETECTION_OVERLAP,
            feature_rows=(channels if spec.channels_first else positions) if transposed else None,
            # A smaller screen shows the middle of the frame.
            corner=tuple(max(frame - side, 0) // 2 + 4 for frame, side in zip(QVGA, screen, strict=True)),
        )


def _drawable(text: str, otherwise: str) -> str:
    """The firmware's font has only ASCII, and draws stray memory for the rest. Accents can simply go."""
    plain = "".join(part for part in unicodedata.normalize("NFKD", text) if not unicodedata.combining(part))
    return plain if plain.isascii() and plain.isprintable() else otherwise


def _render(template: str, **values: Any) -> str:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent / "templates"),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    # Users' text enters a script through this filter only.
    environment.filters["literal"] = repr
    environment.filters["drawable"] = _drawable
    return environment.get_template(f"{template}.py.jinja").render(values)
