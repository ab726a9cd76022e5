"""Options that several commands share, and how their text is read."""

import math
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import click

from edgednn.inputs import INPUTS
from edgednn.targets import TARGETS
from firmware_sim.board.profiles import BOARDS, FIRMWARES

Command = TypeVar("Command", bound=Callable[..., Any])
Callback = Callable[[click.Context, click.Parameter, str | None], Any]
_FOLDER = click.Path(file_okay=False, path_type=Path)


def parsed_by(parse: Callable[[str], Any], example: str) -> Callback:
    """A click callback. `parse` raises ValueError for text that it cannot read."""

    def callback(context: click.Context, parameter: click.Parameter, text: str | None) -> Any:
        try:
            return None if text is None else parse(text)
        except ValueError:
            raise click.BadParameter(f"cannot read {text!r}; write it as in {example}") from None

    return callback


def numbers(text: str) -> tuple[float, ...]:
    """In any punctuation, as they are pasted from a script."""
    values = tuple(map(float, re.split(r"[\s,;()\[\]]+", text.strip(" \t\r\n,;()[]"))))
    if not all(map(math.isfinite, values)):
        raise ValueError(text)
    return values


def _range(text: str) -> tuple[float, float]:
    ((low,), (high,)) = map(numbers, text.split(":"))
    return low, high


def _size(text: str) -> tuple[int, int]:
    height, width = map(int, text.lower().split("x") * (1 if "x" in text.lower() else 2))
    if min(height, width) < 1:
        raise ValueError(text)
    return height, width


def byte_count(text: str) -> int:
    match = re.fullmatch(r"(\d+\.?\d*)\s*([km]?)i?b?", text.strip().lower())
    if not match or not float(match[1]):
        raise ValueError(text)
    return math.ceil(float(match[1]) * {"": 1, "k": 2**10, "m": 2**20}[match[2]])


def _anchors(text: str) -> tuple[float, ...]:
    from edgednn.data.text import read_text

    is_file = len(text) < 256 and Path(text).is_file()
    return numbers((read_text(Path(text)) if is_file else text).rpartition("=")[2])


def together(*options: Callable[[Any], Any]) -> Callable[[Command], Command]:
    def decorate(command: Command) -> Command:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


def output_dir_option(default: str = ".") -> Callable[[Command], Command]:
    described = f"The folder to write to.  [default: {'the current folder' if default == '.' else default}]"
    return click.option("-o", "--output-dir", type=_FOLDER, default=default, help=described)


port_option = click.option("--port", metavar="PORT", help="The board's serial port, such as /dev/ttyUSB0 or COM3.")
model_argument = click.argument("model", required=False, type=click.Path(path_type=Path))
target_option = click.option("--target", type=click.Choice(list(TARGETS.rows)), help="Take only this target's file.")
input_kind_option = click.option(
    "--input-kind", type=click.Choice(list(INPUTS.rows)), help="[default: what the data or the model's shape suggests]"
)
labels_option = click.option("--labels", type=click.Path(path_type=Path), help="A file of class names, one a line.")
anchors_option = click.option(
    "--anchors",
    metavar="W,H,W,H...",
    callback=parsed_by(_anchors, "1.08,1.19,3.42,4.41"),
    help="Take the output as a YOLOv2 detector's, with these anchors in grid cells, or a file of them.",
)
input_size_option = click.option(
    "--input-size", metavar="HxW", callback=parsed_by(_size, "96x128"), help="Fill in or replace the model's size."
)
part_options = together(
    click.option("--inputs", metavar="LAYER", help="Start the model at this layer."),
    click.option("--outputs", metavar="LAYER,...", help="End the model with these layers."),
)
kmodel_version_option = click.option(
    "--kmodel-version", type=click.Choice([3, 4]), help="[default: 3, unless the model needs 4]"
)
native_option = click.option(
    "--native/--no-native",
    default=True,
    help="Run the float side in Keras, onnxruntime or LiteRT, if installed. edgednn's own starts seconds sooner.",
)
camera_option = click.option(
    "--camera", type=click.Path(exists=True, path_type=Path), help="An image, a folder or an animated GIF."
)
card_option = click.option(
    "--sd", type=click.Path(exists=True, file_okay=False, path_type=Path), help="The folder that is the SD card."
)
scored_data_options = together(
    click.option("--data", required=True, type=click.Path(path_type=Path), help="Images, arrays or a table."),
    click.option("--split", type=click.Choice(["train", "val", "test"]), help="Use this part of divided data."),
)
preprocessing_options = together(
    click.option(
        "--input-range",
        metavar="LO:HI",
        callback=parsed_by(_range, "0:1 or -1:1"),
        help="What pixels 0 to 255 were mapped onto in training.  [default: found from evidence]",
    ),
    click.option(
        "--mean", metavar="M", callback=parsed_by(numbers, "0.485,0.456,0.406"), help="Subtracted after that."
    ),
    click.option("--std", metavar="S", callback=parsed_by(numbers, "0.229,0.224,0.225"), help="Divided by after that."),
    click.option("--bgr", is_flag=True, help="The model takes blue first."),
    click.option(
        "--fit",
        type=click.Choice(["stretch", "crop", "letterbox"]),
        help="How images get their size.  [default: the model's own, or stretch]",
    ),
    click.option("--force", is_flag=True, help="Keep this preprocessing even against the evidence."),
)
_board_option, _firmware_option = (
    click.option(
        flag, type=click.Choice(list(names), case_sensitive=False), metavar="NAME", help=f"One of {', '.join(names)}."
    )
    for flag, names in (("--board", BOARDS), ("--firmware", FIRMWARES))
)
board_options = together(_board_option, _firmware_option)


def _name_or_image(context: click.Context, option: click.Parameter, text: str | None) -> str | None:
    if text is None or text.lower() in FIRMWARES:
        return text and text.lower()
    if not Path(text).is_file():
        raise click.BadParameter(f"{text!r} is not a file, and not one of {', '.join(FIRMWARES)}.")
    return text


board_or_image_options = together(
    _board_option,
    click.option(
        "--firmware",
        metavar="NAME|FILE",
        callback=_name_or_image,
        help=f"A firmware's .bin or .kfpkg, to be emulated, or one of {', '.join(FIRMWARES)}.",
    ),
)
# The table of runtimes imports NumPy, which --help should not wait for.
runtime_option = click.option(
    "--runtime", metavar="NAME", help="Your TFLite Micro: any (default), reference, cmsis-nn, esp32, esp32-s3, ethos-u."
)
memory_options = together(
    click.option("--ram", metavar="SIZE", callback=parsed_by(byte_count, "256k"), help="RAM that the .tflite may use."),
    click.option(
        "--flash", metavar="SIZE", callback=parsed_by(byte_count, "1M"), help="Flash that the .tflite may use."
    ),
)
microcontroller_options = together(runtime_option, memory_options)
