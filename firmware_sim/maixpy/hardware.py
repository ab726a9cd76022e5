"""What a board keeps across resets, and what is wired to it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from firmware_sim.board.flash import Flash
from firmware_sim.board.profiles import DEFAULT_BOARD, DEFAULT_FIRMWARE, Board, Firmware
from firmware_sim.kernels import Array
from firmware_sim.maixpy.microphone import Sound
from firmware_sim.maixpy.stimuli import Message, Press
from firmware_sim.maixpy.volumes import Spiffs

# White, yellow, cyan, green, magenta, red, blue and black, with a bit for each of red, green and blue.
_BARS = np.array([[7, 6, 3, 2, 5, 4, 1, 0]]).repeat(40, axis=1)
COLOUR_BARS = 255 * (_BARS[..., None] >> [2, 1, 0] & 1).astype(np.uint8)
NO_IMAGES = "The camera shows colour bars. Give it images with --camera."


@dataclass
class Hardware:
    board: Board = DEFAULT_BOARD
    firmware: Firmware = DEFAULT_FIRMWARE
    flash: Flash = field(default_factory=Flash)
    spiffs: Spiffs = field(default_factory=Spiffs)
    # The folder that stands for the SD card. Scripts write to it.
    card: Path | None = None
    keep_card: bool = False  # what they write is dropped
    # What the camera sees, in turn and then over again: uint8 [height, width, 3] of any size.
    pictures: Sequence[Array] = ()
    # Scripts mostly flip to undo how the camera is mounted, so images normally count as flipped already.
    apply_flips: bool = False
    # What the microphone hears.
    sound: Sound | None = None
    presses: Sequence[Press] = ()
    messages: Sequence[Message] = ()
    # Stored settings, which act at the next reset.
    python_heap_bytes: int | None = None
    cpu_mhz: int = 403
    kpu_mhz: int = 398
    # Receives what the script prints, with lines ending in "\n" alone.
    console: Callable[[str], object] = lambda text: None
    # Receives the screen as uint8 [height, width, 3], once a frame if it was drawn on.
    screen: Callable[[Array], object] | None = None
    # Told of each frame as it begins, as a step of progress.
    on_frame: Callable[[int], object] = lambda steps: None

    def scene(self, frame: int) -> Array:
        """What the camera sees in a frame, counted from 0."""
        return self.pictures[frame % len(self.pictures)] if len(self.pictures) else COLOUR_BARS
