"""MaixPy v1's `KPU` module, with the firmware's own messages."""

import weakref
from dataclasses import dataclass, field
from typing import Any, NoReturn

import numpy as np

from firmware_sim.board.budget import MAX_STREAMED_LAYERS, decoder_bytes
from firmware_sim.board.profiles import KIB
from firmware_sim.errors import FirmwareError
from firmware_sim.formats import kmodel_v3
from firmware_sim.formats.files import kmodel_version, swap_words
from firmware_sim.kernels import Array
from firmware_sim.maixpy import yolo
from firmware_sim.maixpy.image import Image
from firmware_sim.maixpy.kpu_objects import FeatureMap, Fields, LayerInfo, YoloObject
from firmware_sim.maixpy.network import LoadedModel, read_file, read_flash, refusal
from firmware_sim.maixpy.session import Session
from firmware_sim.maixpy.values import REAL_FIRMWARE, Single, explained, integer

PREFIX = "[MAIXPY]kpu: "
MAX_MODELS = 5
MAX_BOXES = 1900  # an estimate of where run_yolo2's table overflows the stack
DECODE_TIME_PER_VALUE = 0.3e-6  # an estimate
LOAD_ERRORS = {
    2002: "ERR_KMODEL_VERSION: only support kmodel V3",
    2003: "ERR_KMODEL_FORMAT: layer_header.body_size <=0",
    2005: "ERR_READ_FILE: read file failed",
    2006: "ERR_NO_MEM: memory not enough",
    2009: "ERR_MODELS_FULL: we only support load 5 models in the same time",
    2015: "ERR_UNKNOWN",
}
Shape = tuple[int, int, int]


@dataclass(eq=False)
class Net:
    """The `kpu_net` that a script holds."""

    network: LoadedModel
    shapes: dict[int, Shape] = field(default_factory=dict)
    maps: dict[int, FeatureMap] = field(default_factory=dict)
    detector: Fields | None = None

    def model_addr(self) -> int | None:
        return self.network.source if isinstance(self.network.source, int) else None

    def model_path(self) -> str | None:
        return self.network.source if isinstance(self.network.source, str) else None

    def model_size(self) -> int:
        return self.network.model.file_bytes

    def net_arg(self) -> Fields | None:
        return self.detector

    def __repr__(self) -> str:
        return (
            f'{{"model_addr": {self.model_addr() or 0}, "model_size": {self.model_size()}, '
            f'"model_path": "{self.model_path() or "(null)"}", "net_args": {self.detector or "(null)"}}}'
        )


class KpuModule:
    def __init__(self, session: Session, image_type: type[Image]) -> None:
        self._session, self._image_type = session, image_type
        # A model outlives its last reference until the next collection.
        self._networks: dict[LoadedModel, weakref.ref[Net]] = {}
        session.python_heap.finalisers.append(self._collect)
        self.face_encode, self.face_compare = _Closed("face_encode"), _Closed("face_compare")
        self.classifier = _Closed("classifier")

    # Loading

    def load(self, source: Any) -> Net:
        if isinstance(source, int):
            return self._load("load", source, self._read_flash(source))
        if not isinstance(source, str):
            raise TypeError(f"{PREFIX}only accept int or string")
        if ".smodel" in source or ".emodel" in source:
            _Closed("load of an encrypted model")()
        if ".kmodel" not in source:
            raise ValueError(f"{PREFIX}model format don't match, only supply .kmodel ")
        try:
            data = read_file(self._session, source)
        except OSError as error:
            raise self._load_error("load", 2005, " ".join(error.__notes__)) from None
        return self._load("load", source, data)

    def load_flash(self, address: int, is_dual_buf: int, batch_size: int, spi_speed: int, /) -> Net:
        data = swap_words(self._read_flash(address))
        self._session.print(f"SPI freq {integer(spi_speed)} Hz")
        if kmodel_version(data) == 4:
            raise self._load_error("load_flash", 2002, "Only a kmodel v3 runs from flash, and this is a v4.")
        net = self._load("load_flash", address, data, max(spi_speed, 1), bool(is_dual_buf))
        layer_count, most = net.network.layer_count, MAX_STREAMED_LAYERS[2 if is_dual_buf else 1]
        if layer_count > most:
            self._session.crash("load", f"At most {most} layers run from flash this way, and there are {layer_count}.")
        return net

    def _read_flash(self, address: int) -> bytes:
        if integer(address) <= 0:
            raise ValueError(f"{PREFIX}model_addr must > 0 ")
        return read_flash(self._session, address)

    def _load(self, call: str, source: int | str, data: bytes, spi_hertz: int = 0, dual_buffer: bool = False) -> Net:
        if cause := refusal(self._session, source, data):
            raise self._load_error(call, 2015 if kmodel_version(data) == 5 else 2002, cause)
        if sum(network.loaded for network in self._networks) >= MAX_MODELS:
            raise self._load_error(call, 2009, "Five models are loaded already. Free one with kpu.deinit().")
        try:
            network = LoadedModel(self._session, source, data, self._load_error(call, 2006), spi_hertz, dual_buffer)
        except FirmwareError as error:
            raise self._load_error(call, 2003, str(error)) from None
        net = Net(network)
        self._networks[network] = weakref.ref(net)
        return net

    def _load_error(self, call: str, code: int, cause: str | None = None) -> ValueError:
        text = LOAD_ERRORS[code] + ("/V4 now" if code == 2002 and self._session.hardware.firmware.loads_v4 else "")
        error = ValueError(f"{PREFIX}{call} error:{code}, {text}")
        return self._session.fail(error, "load", cause) if cause else error

    def deinit(self, net: Any) -> bool:
        _checked(net).network.free()
        return True

    def _collect(self) -> None:
        for network in [network for network, holder in self._networks.items() if holder() is None]:
            self._session.print("kpu_net __del__")
            network.free()
            del self._networks[network]

    def memtest(self) -> None:
        self._session.print(f"###free gc heap memory : {self._session.python_heap.free // KIB} KB")
        self._session.print(f"###free sys heap memory: {self._session.system_heap.free // KIB} KB")

    # Shapes and layers

    def set_outputs(self, net: Any, index: Any, width: Any, height: Any, channels: Any, /) -> bool:
        if not isinstance(net, Net) or not all(isinstance(value, int) for value in (index, width, height, channels)):
            raise ValueError(f"{PREFIX}set_outputs arg format error: set_outputs(task, int idx, int w, int h, int ch)")
        net.network.check_loaded()
        if net.network.model.version == 3:
            return True
        counts = _output_counts(net)
        if index not in range(len(counts)):
            problem = f"kmodel output idx {index} out of range"
        elif width * height * channels != counts[index] or not all(0 < n < 2**16 for n in (width, height, channels)):
            problem = " w,c,ch size not match output size"
        else:
            net.shapes[index] = channels, height, width
            return True
        self._session.print(f"{PREFIX}set_outputs arg value error:{problem}")
        self._session.note("outputs", f"set_outputs() failed without raising an error. {_outputs_wanted(net)}")
        return False

    def set_layers(self, net: Any, count: int) -> bool:
        network = _checked(net).network
        network.check_loaded()
        most = len(network.model.file.layers)
        if integer(count) > most:
            self._session.print(f"err: set layers_length to {count}, but max {most}")
        if count > most or network.model.version != 3:
            return False
        network.layer_count = count if count > 0 else most
        net.maps = {}
        return True

    def netinfo(self, net: Any) -> list[LayerInfo]:
        _checked(net).network.check_loaded()
        file = net.network.model.file
        if net.network.model.version != 3:
            self._session.note("netinfo", "netinfo() lists only a kmodel v3. `edgednn inspect` lists any.")
            return []
        layers = [LayerInfo(index, layer, len(file.bodies[index])) for index, layer in enumerate(file.layers)]
        for index, info in enumerate(layers):
            self._session.print(f"layer[{index}]: {info.name}, {len(file.bodies[index])} bytes")
        return layers

    # Running

    def forward(self, net: Any, input: Any, out_index: int = 0, dma: int = -1) -> FeatureMap | None:
        if not isinstance(net, Net):
            return None
        self._run(net, input)
        return self.get_output(net, out_index)

    def get_output(self, net: Any, index: Any) -> FeatureMap:
        if not isinstance(net, Net) or not isinstance(index, int):
            raise ValueError(f"{PREFIX}get_output arg format error: get_output(task, int idx)")
        net.network.check_loaded()
        if index not in net.maps:
            cause = f"The index picks an output of the latest run, not a layer, and there are {len(net.maps)}."
            raise self._session.fail(OSError("sipeed_kpu_get_output err"), "outputs", cause)
        return net.maps[index]

    def _run(self, net: Net, source: Any) -> None:
        network = net.network
        network.check_loaded()
        if isinstance(source, Image):
            values = self._image_input(network, source)
        elif not isinstance(source, list):
            cause = f"The input has to be an image or a list, and this is a {type(source).__name__}."
            raise self._session.fail(ValueError("input not support"), "input", cause)
        elif not source:
            raise ValueError(f"{PREFIX}check input list format err!")
        else:
            values = np.fromiter(source, np.float32)
        if network.model.version == 4 and len(net.shapes) < len(network.model.outputs):
            error = OSError("ERR_OUTPUTS_SET: need kpu.set_outputs() to set shape")
            raise self._session.fail(error, "outputs", _outputs_wanted(net))
        network.run(values)
        last = network.model.file.layers[network.layer_count - 1]
        for index in range(len(network.results)):
            result = network.read(index, network.active.maixpy_type)
            if network.model.version == 4:
                shape = net.shapes[index]
            elif isinstance(last, kmodel_v3.Conv):
                shape = last.layer.geometry.output
            else:
                result, shape = result[: len(result) % 2**16], (1, 1, result.nbytes % 2**16)
            if index in net.maps and (net.maps[index].shape, net.maps[index].size()) == (shape, result.nbytes):
                net.maps[index].values[:] = result
            else:
                net.maps[index] = FeatureMap(self._session, result, shape, network.layer_count - 1)

    def _image_input(self, network: LoadedModel, image: Image) -> Array:
        if len(network.model.input.shape) < 3:
            cause = "This model takes a list of floats, not an image."
            raise self._session.fail(ValueError(f"{PREFIX}first layer not conv layer!"), "input", cause)
        channels, height, width = network.model.input.shape[-3:]
        error = ValueError(f"{PREFIX}check img format err!")
        if image.ai is None:
            self._session.print(f"{PREFIX}pix_ai is NULL!")
        planes = image.planes(error)
        if planes.shape[1:] != (height, width):
            problem = f"img w={image.width()},h={image.height()}, but model w={width},h={height}"
            cause = (
                f"The image is {image.width()}x{image.height()} and the model takes {width}x{height}. "
                f"Use resize({width}, {height}) and then pix_to_ai(), or crop with sensor.set_windowing()."
            )
        elif len(planes) != channels:
            problem = f"{'grayscale' if len(planes) == 1 else 'RGB'} img, but model channel={channels}"
            cure = "to_grayscale() and then pix_to_ai()" if channels == 1 else "sensor.set_pixformat(sensor.RGB565)"
            cause = f"The image has {len(planes)} channels and the model takes {channels}. Use {cure}."
        else:
            return network.planes(image, error)
        self._session.print(PREFIX + problem)
        raise self._session.fail(error, "input", cause)

    def fmap(self, feature_map: FeatureMap, channel: int) -> Image:
        if integer(channel) not in range(feature_map.ch()):
            raise ValueError(f"{PREFIX}ch err,input 0~{feature_map.ch()}")
        if feature_map.values.dtype != np.uint8:
            raise ValueError(f"{PREFIX}can't convet float fmap yet")
        planes = feature_map.values[: int(np.prod(feature_map.shape))].reshape(feature_map.shape)
        return self._image_type.over("fmap()", planes[channel])

    def fmap_free(self, feature_map: FeatureMap) -> None:
        """The firmware's does nothing either."""

    # YOLOv2

    def init_yolo2(self, net: Any, threshold: float, nms: float, count: int, anchors: Any, /, dma: int = -1) -> bool:
        _checked(net).network.check_loaded()
        for name, value in ("threshold", threshold), ("nms_value", nms):
            if not 0 <= value <= 1:
                raise ValueError(f"{PREFIX}{name} only support 0 to 1")
        if integer(count) <= 0:
            raise ValueError(f"{PREFIX}anchor_number should > 0")
        if len(anchors) != 2 * count:
            error = ValueError(f"requested length {2 * count} but object has length {len(anchors)}")
            raise self._session.fail(error, "anchors", f"{count} anchors take {2 * count} numbers: width and height.")
        if count != yolo.FIRMWARE_ANCHORS:
            self._session.note(
                "anchors",
                f"run_yolo2() counts the classes as if there were five anchors, and there are {count}. It misreads the "
                "output, and with more than five overwrites memory beyond it. Train with five anchors, or call "
                "kpu.forward() and decode in the script.",
            )
        net.detector = Fields(
            "kpu_yolo2",
            threshold=Single(threshold),
            nms_value=Single(nms),
            anchor_number=count,
            anchor=tuple(map(Single, anchors)),
        )
        return True

    def run_yolo2(self, net: Any, image: Any) -> list[YoloObject] | None:
        session, detector = self._session, _checked(net).detector
        if detector is None:
            session.crash("anchors", "run_yolo2() is called before init_yolo2().")
        self._run(net, image)
        model, count = net.network.model, detector.anchor_number()
        error = ValueError(f"{PREFIX}region_layer_init err!")
        channels, rows, columns = net.shapes.get(0) or model.last_kpu_map or (0, 0, 0)
        classes = channels // yolo.FIRMWARE_ANCHORS - yolo.BOX_CHANNELS
        if classes < 1 or channels % yolo.FIRMWARE_ANCHORS:
            cause = f"The output has {channels} channels, and run_yolo2() takes them for five anchors x (5 + classes)."
            session.note("anchors", cause)
            if classes < 1:
                raise error
        boxes = count * rows * columns
        if boxes > MAX_BOXES:
            session.note(
                "stack", f"{boxes:,} boxes may overflow the firmware's stack, which holds about {MAX_BOXES:,}."
            )
        session.reserve("YOLO decoding", decoder_bytes(boxes, classes), error)
        memory = np.frombuffer(net.maps[0], np.float32, net.maps[0].size() // 4)
        head = np.zeros(boxes * (yolo.BOX_CHANNELS + classes), np.float32)
        head[: len(memory)] = memory[: len(head)]
        active = yolo.activate(head.reshape(count, -1, rows, columns))
        memory[: len(head)] = active.reshape(-1)[: len(memory)]
        found = yolo.select(active, detector.anchor(), detector.threshold(), detector.nms_value())
        session.pulse(head.size * DECODE_TIME_PER_VALUE)
        if len(found) > yolo.FIRMWARE_OBJECTS:
            session.note(
                "too-many-objects",
                f"{len(found)} objects were found, and run_yolo2() has room for ten: on a board the rest overwrite "
                "other memory. Raise the threshold, or call kpu.forward() and decode in the script.",
            )
        height, width = model.input.shape[-2:] if isinstance(image, Image) else (1, 1)
        return [
            YoloObject(detection, width, height, index, len(found)) for index, detection in enumerate(found)
        ] or None


class _Closed:
    def __init__(self, name: str) -> None:
        self._name = name
        self.load = self.__call__

    def __call__(self, *args: Any, **keywords: Any) -> NoReturn:
        message = f"kpu.{self._name} works on a board, but its algorithm is closed and is not simulated"
        raise explained(NotImplementedError(message), REAL_FIRMWARE)


def _checked(net: Any) -> Net:
    if not isinstance(net, Net):
        raise TypeError(f"{PREFIX}kpu_net type error")
    return net


def _output_counts(net: Net) -> list[int]:
    return [span.size // 4 for span in net.network.model.file.outputs]


def _outputs_wanted(net: Net) -> str:
    sizes = ", ".join(f"{count:,} for index {index}" for index, count in enumerate(_output_counts(net)))
    return f"A kmodel v4 needs kpu.set_outputs(task, index, w, h, ch) for each output, with w*h*ch = {sizes}."
