"""From the camera's frame to the model's image, as training resized it, in calls that every firmware build has.

The camera can only crop, and most cameras only at the top left. resize() picks single pixels of a colour image, and
ignores a change of shape in a grey one. So the frame is resized in colour to a whole multiple of the model's size, and
whole blocks of that are averaged. That costs about 30 instructions a pixel, so a small image takes only a part of the
frame's pixels, and one of middling size lets the camera average, by asking it for a smaller frame.
"""

import math
from dataclasses import dataclass, replace

from edgednn.data.images import BAR_LEVEL, Fit, letterbox, visible_region
from firmware_sim.board.profiles import QQVGA, QVGA, Size

# Left, top, width and height, in pixels of the frame. A letterbox's reaches beyond the frame.
Window = tuple[int, int, int, int]

_MOST_SAMPLES = 128 * 128
# With fewer to a pixel, noise and fine patterns cost accuracy.
_LEAST_SAMPLES = 9


@dataclass(frozen=True)
class FrameResizing:
    frame: Size
    window: Window
    # Method calls that each make a new image. With none, the camera itself fills the model's buffer.
    copies: tuple[str, ...]
    # Calls that then work on the last of these in place. The firmware's copying forms of them leave the AI buffer
    # unfilled or its pointer wild.
    changes: tuple[str, ...]
    # What they take from the Python heap, all together.
    heap_bytes: int
    # A faster way from a smaller frame, for a script that draws nothing on it.
    reduced: "FrameResizing | None" = None

    @property
    def frame_name(self) -> str:
        return "QVGA" if self.frame == QVGA else "QQVGA"


def frame_resizing(image: tuple[int, int, int], fit: Fit) -> FrameResizing:
    height, width, _ = image
    if fit == "letterbox" and letterbox(QVGA, image)[2:] != (width, height):
        return _letterboxed(image)
    samples = _MOST_SAMPLES // (width * height)
    if samples >= _LEAST_SAMPLES:
        return _from_frame(QVGA, image, fit, samples)
    full, reduced = (_from_frame(frame, image, fit, math.prod(frame)) for frame in (QVGA, QQVGA))
    return replace(full, reduced=reduced) if reduced.window[2] >= width and reduced.window[3] >= height else full


def _from_frame(frame: Size, image: tuple[int, int, int], fit: Fit, samples: int) -> FrameResizing:
    """Each pixel is the mean of at most so many."""
    height, width, channels = image
    window = _window(frame, image, fit)
    seen = window[2:]
    down = min(seen[1] // height, math.isqrt(samples)) or 1
    across = min(seen[0] // width, samples // down) or 1
    multiple = width * across, height * down
    changes = ["to_grayscale()"] if channels == 1 else []
    if across * down > 1:
        changes.append(f"mean_pool({across}, {down})")
    copies = {} if seen == frame else {f"cut{window}": seen}
    # Even where the size is right, changes need a copy: the frame is still to be shown.
    if multiple != seen or (changes and not copies):
        copies[f"resize{multiple}"] = multiple
    heap_bytes = sum(2 * math.prod(size) for size in copies.values()) + (ai_buffer_bytes(image) if copies else 0)
    return FrameResizing(frame, window, tuple(copies), tuple(changes), heap_bytes)


def _letterboxed(image: tuple[int, int, int]) -> FrameResizing:
    """cut() may reach beyond an image, and what it finds there is painted over. draw_image() is 20 times as slow."""
    (height, width, channels), (left, top, across, down) = image, letterbox(QVGA, image)
    inner = _from_frame(QVGA, (down, across, 3), "stretch", max(_MOST_SAMPLES // (across * down), 4))
    before, after = ((0, 0, width, top), (0, top + down, width, height - top - down))
    if across < width:
        before, after = (0, 0, left, height), (left + across, 0, width - left - across, height)
    bars = [f"draw_rectangle({bar}, color={(BAR_LEVEL,) * 3}, fill=True)" for bar in (before, after) if min(bar[2:])]
    copies = (*inner.copies, *inner.changes, f"cut{(-left, -top, width, height)}")
    heap_bytes = inner.heap_bytes - bool(inner.copies) * ai_buffer_bytes((down, across, 3))
    heap_bytes += 2 * width * height + ai_buffer_bytes(image)
    changes = (*bars, *["to_grayscale()"] * (channels == 1))
    return FrameResizing(QVGA, _window(QVGA, image, "letterbox"), copies, changes, heap_bytes)


def _window(frame: Size, image: tuple[int, int, int], fit: Fit) -> Window:
    left, top, right, bottom = (
        round(edge * side) for edge, side in zip(visible_region(frame, image, fit), frame * 2, strict=True)
    )
    return left, top, max(right - left, 1), max(bottom - top, 1)


def ai_buffer_bytes(image: tuple[int, int, int]) -> int:
    """At most: pix_to_ai() pads the rows of a colour image to 64 pixels."""
    height, width, channels = image
    return -(-width // 64) * 64 * height * channels
