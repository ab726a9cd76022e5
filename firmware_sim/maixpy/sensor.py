"""The `sensor` module: a camera that sees the given images and knows nothing of any model."""

from typing import Any

from firmware_sim.board.budget import camera_bytes
from firmware_sim.board.profiles import QVGA, Size
from firmware_sim.kernels import Array
from firmware_sim.maixpy import image, pixels
from firmware_sim.maixpy.hardware import NO_IMAGES
from firmware_sim.maixpy.heap import HeapBlock
from firmware_sim.maixpy.session import Session
from firmware_sim.maixpy.values import integer

FRAME_TIME = 1 / 30  # an estimate
# In the order of their numbers.
FRAME_SIZES = (
    {"QQCIF": (88, 72), "QCIF": (176, 144), "CIF": (352, 288), "QQSIF": (88, 60), "QSIF": (176, 120), "SIF": (352, 240)}
    | {"QQQQVGA": (40, 30), "QQQVGA": (80, 60), "QQVGA": (160, 120), "QVGA": QVGA, "VGA": (640, 480)}
    | {"HQQQVGA": (60, 40), "HQQVGA": (120, 80), "HQVGA": (240, 160)}
    | {f"B{w}X{h}": (w, h) for w, h in ((64, 32), (64, 64), (128, 64), (128, 128), (240, 240))}
    | {"LCD": (128, 160), "QQVGA2": (128, 160), "WVGA": (720, 480), "WVGA2": (752, 480), "SVGA": (800, 600)}
)
CAMERA_IDS = {"OV2640": 0x2642, "OV7740": 0x7742, "GC0328": 0x9D}
# They tune the exposure and colour, which the given images have already.
ADJUSTMENTS = (
    "auto_gain auto_exposure auto_whitebal brightness contrast saturation gainceiling colorbar quality jb_quality "
    "framerate special_effect lens_correction"
)


class Sensor:
    NORMAL, NEGATIVE = range(2)
    RGB565, YUV422, GRAYSCALE = image.RGB565, 3, image.GRAYSCALE

    def __init__(self, session: Session, image_type: type[image.Image]) -> None:
        self._session, self._image_type = session, image_type
        self._block: HeapBlock | None = None
        self._frame: Size = (0, 0)
        self._window = (0, 0, 0, 0)
        self._format = self.RGB565
        self._buffer_count = 1
        self._buffers: dict[int, tuple[Array, Array]] = {}
        self._latest: image.Image | None = None
        self._running = False
        self._flips = {"set_hmirror": False, "set_vflip": False}
        self._mounting: dict[str, bool] | None = None
        self._last_frame_time = 0.0
        vars(self).update({name: number for number, name in enumerate(FRAME_SIZES, 1)}, **CAMERA_IDS)
        vars(self).update({f"set_{name}": lambda *args, **keywords: None for name in ADJUSTMENTS.split()})

    def reset(self, freq: int = 0, set_regs: bool = True, dual_buff: bool = False, **ignored: Any) -> None:
        self._buffer_count = 2 if dual_buff else 1
        self._session.start_camera()
        self.deinit()

    binocular_reset = reset

    def deinit(self) -> None:
        self._block, self._running = None, False

    def get_id(self) -> int:
        return CAMERA_IDS.get(self._session.hardware.board.camera or "", 0)

    def get_gain_db(self) -> float:
        return 0.0

    def get_rgb_gain_db(self) -> tuple[float, ...]:
        return 0.0, 0.0, 0.0

    def get_exposure_us(self) -> int:
        return round(FRAME_TIME * 1e6)

    def get_fb(self) -> image.Image | None:
        return self._latest

    def flush(self) -> None:
        """It serves the IDE's preview."""

    def width(self) -> int:
        return self._frame[0]

    def height(self) -> int:
        return self._frame[1]

    def set_pixformat(self, format: int, *options: Any, **ignored: Any) -> bool:
        if format not in (self.RGB565, self.YUV422, self.GRAYSCALE):
            raise ValueError("Pixel format is not supported!")
        self._format = format
        self._buffers.clear()
        return True

    def set_framesize(self, size: int, *options: Any, **ignored: Any) -> None:
        if not 0 < integer(size) <= len(FRAME_SIZES):
            raise ValueError("Failed to set framesize!")
        frame = list(FRAME_SIZES.values())[size - 1]
        self.deinit()
        needed = camera_bytes(frame, self._buffer_count)
        self._block = self._session.reserve("camera", needed, OSError(12, "ENOMEM"))
        self._frame, self._window, self._running = frame, (0, 0, *frame), True
        self._buffers.clear()

    def set_windowing(self, window: Any) -> bool:
        if len(window) not in (2, 4):
            raise ValueError("The tuple/list must either be (x, y, w, h) or (w, h)")
        *corner, width, height = map(integer, window)
        x, y = corner or ((self._frame[0] - width) // 2, (self._frame[1] - height) // 2)
        for refused, text in (
            (min(width, height) < 8, "The selected window is too small"),
            (
                min(x, y) < 0 or x + width > self._frame[0] or y + height > self._frame[1],
                "The selected window is outside the bounds of the frame",
            ),
            (width % 8 or height % 8, "value must be multiple of 8"),
        ):
            if refused:
                raise self._session.fail(
                    ValueError(text),
                    "window",
                    f"A window is a crop of the {self._frame[0]}x{self._frame[1]} frame with sides that are multiples "
                    f"of 8, and {width}x{height} is not. For other sizes, use the image's resize() and pix_to_ai().",
                )
        if (x or y) and (self._session.hardware.board.camera, self._frame) != ("GC0328", QVGA):
            self._session.note(
                "window",
                f"This window is taken from the top left corner, not from ({x}, {y}): going by the drivers' source, "
                "only a GC0328 at QVGA moves it. The image's cut() and pix_to_ai() work with every camera.",
            )
            x = y = 0
        self._window = x, y, width, height
        self._buffers.clear()
        return True

    def set_hmirror(self, enable: bool) -> None:
        self._flip("set_hmirror", bool(enable))

    def set_vflip(self, enable: bool) -> None:
        self._flip("set_vflip", bool(enable))

    def _flip(self, call: str, enable: bool) -> None:
        self._flips[call] = enable
        if enable and self._mounting is None and not self._session.hardware.apply_flips:
            self._session.note(
                "flip",
                f"{call}() is taken to undo how the camera is mounted, so the script gets the images as they are. "
                "With --apply-flips it flips them.",
            )

    def run(self, enable: bool = True) -> bool:
        self._running = bool(enable)
        return True

    def shutdown(self, enable: bool = True) -> None:
        self._running = not enable

    sleep = shutdown

    def skip_frames(self, n: int | None = None, time: int = 300, **ignored: Any) -> None:
        """Takes time, and none of the images."""
        self._session.pulse(time / 1000 if n is None else n * FRAME_TIME)

    def snapshot(self, *spare: Any, **ignored: Any) -> image.Image:
        session = self._session
        session.begin_frame()
        if not (self._block and self._running):
            session.pulse(0.3)
            cause = "The camera is not running: sensor.reset() and set_framesize() start it, and run(0) stops it."
            raise session.fail(RuntimeError("Sensor timeout!"), "camera", cause)
        # With two buffers the next frame arrives while the script works on this one.
        waited = session.seconds - self._last_frame_time if self._buffer_count == 2 else 0
        session.pulse(max(FRAME_TIME - waited, 0))
        self._last_frame_time = session.seconds
        scene = self._scene()
        if self._format == self.GRAYSCALE:
            values = pixels.luminance(scene)
            planes = values[None]
        else:
            values, planes = pixels.from_rgb(scene), scene.transpose(2, 0, 1).copy()
        # Frames land in the same memory, so an older image changes under its holder.
        buffers = self._buffers.setdefault(session.record.frames % self._buffer_count, (values, planes))
        buffers[0][:], buffers[1][:] = values, planes
        self._latest = self._image_type.over("snapshot()", *buffers)
        return self._latest

    def _scene(self) -> Array:
        hardware = self._session.hardware
        if not len(hardware.pictures):
            self._session.note("no-images", NO_IMAGES)
        with self._session.on_the_pc():
            scene = pixels.as_sensed(hardware.scene(self._session.record.frames - 1), self._frame)
        self._mounting = self._mounting or {call: on and not hardware.apply_flips for call, on in self._flips.items()}
        across, down = (1 if self._flips[call] == mounted else -1 for call, mounted in self._mounting.items())
        x, y, width, height = self._window
        return scene[::down, ::across][y : y + height, x : x + width]
