"""CanMV's `maix.KPU`, in both of the styles that the vendor's examples use."""

from dataclasses import dataclass, replace
from types import SimpleNamespace
from typing import Any, ClassVar

import numpy as np

from firmware_sim.board.profiles import Size
from firmware_sim.errors import FirmwareError
from firmware_sim.kernels import Array
from firmware_sim.maixpy import yolo
from firmware_sim.maixpy.image import Image
from firmware_sim.maixpy.network import LoadedModel, read_file, read_flash, refusal
from firmware_sim.maixpy.session import SessionBound
from firmware_sim.maixpy.values import Single, integer

MAX_MODELS = 8
MAX_FEATURES = 256


def _listed(values: Array) -> list[float]:
    return list(map(Single, values.astype(np.float32).tolist()))


def sigmoid(x: float) -> float:
    return Single(np.float32(0.5 + 0.5 * np.tanh(x / 2)))


def softmax(values: Any) -> list[float]:
    weights = np.exp(np.subtract(values, max(values)))
    return _listed(weights / weights.sum())


def feature(values: Any) -> list[float]:
    vector = np.array(values[:MAX_FEATURES], np.float64)
    return _listed(vector / (np.linalg.norm(vector) or 1))


def feature_compare(a: Any, b: Any) -> float:
    return Single(np.float32(50 + 50 * np.dot(a, b)))


@dataclass(frozen=True)
class RegionLayer:
    anchors: tuple[float, ...]
    threshold: float
    overlap: float
    shape: tuple[int, ...]
    image: Size
    input: Size

    def boxes(self, output: Array) -> list[list[float]]:
        # The image is taken to lie centred in the model's input, as large as fits.
        whole, image = np.array(self.input), np.array(self.image)
        tight = (whole / image).argmin()
        share = image * whole[tight] // image[tight] / whole
        rows: list[list[float]] = []
        for found in yolo.decode(np.resize(output, self.shape), self.anchors, self.threshold, self.overlap):
            box = (*(found.box[:2] - (1 - share) / 2) / share, *found.box[2:] / share)
            rows.append([*replace(found, box=box).rect(*self.image), found.class_id, Single(found.score)])
        return rows


class KPU(SessionBound):
    models: ClassVar[list[LoadedModel]]

    sigmoid, softmax, feature_compare = staticmethod(sigmoid), staticmethod(softmax), staticmethod(feature_compare)
    Act = SimpleNamespace(sigmoid=sigmoid, softmax=softmax)
    Feat = SimpleNamespace(calculate=feature, compare=feature_compare)

    def __init__(self) -> None:
        self._held: LoadedModel | None = None
        self._region: RegionLayer | None = None

    @property
    def _network(self) -> LoadedModel:
        if self._held is None:
            self.session.crash("load", "No model has been loaded into this KPU object.")
        self._held.check_loaded()
        return self._held

    def load_kmodel(self, source: int | str, size: int = 0) -> None:
        if isinstance(source, int) and integer(size) <= 0:
            cause = "CanMV needs the size of a model in flash: load_kmodel(address, size)."
            raise self.session.fail(ValueError("size error!"), "load", cause)
        self.load(source, size)
        self.session.print("model load succeed")

    def load(self, source: int | str, size: int = 0) -> None:
        session = self.session
        try:
            data = (
                read_flash(session, source)[: size or None] if isinstance(source, int) else read_file(session, source)
            )
        except OSError as error:
            raise session.fail(OSError("Failed to read file"), "load", " ".join(error.__notes__)) from None
        failure = OSError("Failed to init model")
        if sum(model.loaded for model in self.models) >= MAX_MODELS:
            raise session.fail(failure, "load", "Eight models are loaded already. Free one with deinit().")
        if cause := refusal(session, source, data):
            raise session.fail(failure, "load", cause)
        try:
            self._held = LoadedModel(session, source, data, MemoryError("model buffer memory allocation failed"))
        except FirmwareError as error:
            raise session.fail(failure, "load", str(error)) from None
        self.models.append(self._held)

    def deinit(self) -> None:
        if self._held and self._held.loaded:
            self._held.free()
            self.session.print("free kpu model buf succeed")

    def run(self, input: Image | str) -> None:
        network = self._network
        if isinstance(input, Image):
            network.run(
                network.planes(input, OSError("Image formart error, use pix_to_ai() method to convert for kpu"))
            )
        else:
            network.run(np.frombuffer(self.session.files.read(input), network.model.input.dtype))

    def get_outputs(self, index: int = 0) -> list[float]:
        return _listed(self._output(index))

    def _output(self, index: int = 0) -> Array:
        if not self._network.results:
            self.session.crash("outputs", "An output is read before the model has run.")
        return self._network.read(index, np.dtype(np.float32))

    def run_with_output(self, input: Any, getlist: bool = False, get_feature: bool = False) -> list[float] | None:
        self.run(input)
        if getlist:
            return self.get_outputs()
        return feature(self._output()) if get_feature else None

    def init_yolo2(
        self,
        anchor: Any,
        anchor_num: int = 5,
        img_w: int = 320,
        img_h: int = 240,
        net_w: int = 320,
        net_h: int = 240,
        layer_w: int = 10,
        layer_h: int = 8,
        threshold: float = 0.7,
        nms_value: float = 0.4,
        classes: int = 1,
    ) -> None:
        if len(anchor) < 2 * anchor_num:
            raise ValueError(f"requested length {2 * anchor_num} but object has length {len(anchor)}")
        shape = anchor_num * (yolo.BOX_CHANNELS + classes), layer_h, layer_w
        anchors = tuple(anchor[: 2 * anchor_num])
        self._region = RegionLayer(anchors, threshold, nms_value, shape, (img_w, img_h), (net_w, net_h))

    def regionlayer_yolo2(self) -> list[list[float]]:
        if self._region is None:
            self.session.crash("anchors", "Boxes are decoded before the anchors have been given.")
        output = self._output()
        if len(output) != np.prod(self._region.shape):
            self.session.note(
                "anchors",
                f"The model gives {len(output):,} values, but anchor_num x (5 + classes) x layer_h x layer_w is "
                f"{np.prod(self._region.shape):,}, so the boxes mean nothing. Check the arguments of init_yolo2().",
            )
        return self._region.boxes(output)

    def Yolo2(self) -> SimpleNamespace:
        """The decoder of the other style, which takes its sizes from the model."""

        def init(anchor: Any, threshold: float = 0.7, nms: float = 0.4) -> None:
            model, count = self._network.model, len(anchor) // 2
            height, width = model.input.shape[-2:]
            channels, rows, columns = model.last_kpu_map or (0, 0, 0)
            classes = channels // count - yolo.BOX_CHANNELS
            self.init_yolo2(anchor, count, width, height, width, height, columns, rows, threshold, nms, classes)

        return SimpleNamespace(init=init, run=self.regionlayer_yolo2)
