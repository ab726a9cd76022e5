"""From the camera's frame to the model's picture, as training fitted it, in calls that every firmware build has.

The camera can only crop, and most cameras only at the top left. resize() picks single pixels of a colour image, and
ignores a change of shape in a grey one. So the frame is resized in colour to a whole multiple of the model's size, and
whole blocks of that are averaged.
"""

from dataclasses import dataclass

from edgednn.data.pictures import visible_region
from edgednn.manifest import Fit
from firmware_sim.board.profiles import QVGA

# Left, top, width and height, in pixels of the frame.
Window = tuple[int, int, int, int]


@dataclass(frozen=True)
class Fitting:
    window: Window
    # Method calls, each on the result of the one before. With none, the camera itself fills the model's buffer.
    calls: tuple[str, ...]
    # What they take from the Python heap, all together.
    heap_bytes: int


def fitting(picture: tuple[int, int, int], fit: Fit) -> Fitting:
    height, width, channels = picture
    left, top, right, bottom = (
        round(edge * side) for edge, side in zip(visible_region(QVGA, picture, fit), QVGA * 2, strict=True)
    )
    seen = max(right - left, 1), max(bottom - top, 1)
    window = (left, top, *seen)
    across, down = max(seen[0] // width, 1), max(seen[1] // height, 1)
    multiple = width * across, height * down
    calls: dict[str, int] = {}
    if seen != QVGA:
        calls[f"cut{window}"] = 2 * seen[0] * seen[1]
    # to_grayscale() works in place, so it needs a copy of the frame even where the size is right.
    if multiple != seen or (channels == 1 and not calls):
        calls[f"resize{multiple}"] = 2 * multiple[0] * multiple[1]
    if channels == 1:
        calls["to_grayscale()"] = 0
    if across * down > 1:
        calls[f"mean_pooled({across}, {down})"] = min(channels, 2) * width * height
    return Fitting(window, tuple(calls), sum(calls.values()) + (ai_buffer_bytes(picture) if calls else 0))


def ai_buffer_bytes(picture: tuple[int, int, int]) -> int:
    """At most: pix_to_ai() pads the rows of a colour image to 64 pixels."""
    height, width, channels = picture
    return -(-width // 64) * 64 * height * channels
