from types import SimpleNamespace

import numpy as np
import pytest

import edgednn
from edgednn.errors import EdgeDNNError
from edgednn.inputs.image import ImageInput
from edgednn.inputs.image.preprocessing import Preprocessing
from edgednn.options import Options
from edgednn.outputs.values import Values
from edgednn.outputs.yolo2 import Yolo2
from edgednn.targets.k210 import K210
from edgednn.targets.micro.arena_fit import tflite_verdict
from firmware_sim.board.profiles import DEFAULT_BOARD, FIRMWARES, KIB, MODEL_AREA
from firmware_sim.formats import kmodel_v3 as v3
from firmware_sim.maixpy.device import run_script
from firmware_sim.maixpy.hardware import Hardware
from firmware_sim.maixpy.network import swap_words
from tests.support.converted import cli, colour_classifier


def kmodel_of(kibibytes, layers=16):
    """Dense layers in float, of about this size together."""
    side = round((kibibytes * KIB / layers / 4) ** 0.5) // 2 * 2
    weights, places = (np.zeros((side, side), np.float32), np.zeros(side, np.float32)), (0, 4 * side)
    dense = (v3.FullyConnected(places[n % 2], places[1 - n % 2], side, side, 0, *weights) for n in range(layers))
    return v3.dumps(v3.KModel(tuple(dense), (v3.Span(0, 4 * side),), 8 * side))


def kmodel_verdict(data, board=None, firmware=None):
    model = SimpleNamespace(input=ImageInput.of((8, 8, 3), Preprocessing()), outputs=())
    return K210.verdict(data, model, Options(board=board, firmware=firmware))


def runs(data, firmware, python_heap=None, from_flash=False):
    """Whether a script with camera and screen gets the model loaded, on the simulated board."""
    hardware = Hardware(DEFAULT_BOARD, FIRMWARES[firmware], python_heap_bytes=python_heap)
    hardware.flash.write(MODEL_AREA.start, swap_words(data) if from_flash else data)
    load = f"load_flash({MODEL_AREA.start}, 0, 0, 80000000)" if from_flash else f"load({MODEL_AREA.start})"
    setup = "import sensor, lcd, KPU\nlcd.init()\nsensor.reset()\nsensor.set_pixformat(sensor.RGB565)\n"
    return not run_script(f"{setup}sensor.set_framesize(sensor.QVGA)\nnet = KPU.{load}\n", hardware).failed


@pytest.mark.parametrize("size", [1900, 2200, 3000, 4450, 6000])
def test_verdicts_and_fixes_hold_on_the_simulated_board(size):
    data = kmodel_of(size)
    verdict = kmodel_verdict(data)
    assert verdict.fits == (size < 2000) == (not verdict.fixes)
    for each in verdict.firmwares:
        if FIRMWARES[each.name].family == "MaixPy":
            assert runs(data, each.name) == each.fits, each.name
    for fix in verdict.fixes[:-1]:
        assert runs(data, fix.firmware, fix.python_heap, fix.from_flash), fix


@pytest.mark.parametrize(
    ("size", "board", "expected"),
    [
        (2200, None, ("openmv_kmodel_v4_with_ide_support", False, False)),
        (3000, None, ("minimum_with_ide_support", False, False)),
        (4450, None, ("minimum", True, False)),
        (6000, None, ("full", False, True)),
        # Other firmwares lack this board's drivers.
        (2250, "m5stickv", ("m5stickv", True, False)),
        (11000, None, (None, False, False)),
    ],
)
def test_the_cheapest_fix_comes_first(size, board, expected):
    fix = kmodel_verdict(kmodel_of(size), board).fixes[0]
    assert (fix.firmware, bool(fix.python_heap), fix.from_flash) == expected


def test_a_model_made_as_much_smaller_as_advised_fits():
    percent = int(kmodel_verdict(kmodel_of(3000)).fixes[-1].advice.split("%")[0].split()[-1])
    assert kmodel_verdict(kmodel_of(3000 * (99 - percent) / 100)).fits
    assert not kmodel_verdict(kmodel_of(3000 * (103 - percent) / 100)).fits


def test_the_decoder_is_counted_in_either_layout():
    anchors = ((1.0, 1.0),) * 5
    for shape, channels_first in (((7, 10, 125), False), ((125, 7, 10), True), ((7, 10, 5, 25), False)):
        assert Yolo2("head", shape, anchors=anchors, channels_first=channels_first).maixpy_heap_bytes == 350 * (
            24 + 4 * 21
        )
    assert Values("map", (7, 10, 125)).maixpy_heap_bytes == 0


def test_an_unknown_board_is_explained():
    with pytest.raises(EdgeDNNError, match="Choose one of dock"):
        kmodel_verdict(kmodel_of(1), "duck")


def test_a_tflite_fits_to_the_byte_and_convert_refuses_one_that_does_not(tmp_path):
    colour_classifier(tmp_path)
    data = (tmp_path / "model.tflite").read_bytes()
    ram = tflite_verdict(data).budget[0].used
    sizes = (None, None), (ram, len(data)), (ram - 1, None), (None, len(data) - 1)
    assert [tflite_verdict(data, *size).fits for size in sizes] == [None, True, False, False]
    refused = cli("convert", tmp_path / "model.onnx", "--input-range", "0:1", "--ram", 100, "-o", tmp_path / "out")
    assert (refused.exit_code, "more RAM" in refused.stderr, (tmp_path / "out").exists()) == (1, True, False)


def test_convert_refuses_a_v4_for_a_firmware_without_it(tmp_path):
    colour_classifier(tmp_path)
    with pytest.raises(EdgeDNNError, match=r"(?s)does not load a kmodel v4.*Flash the openmv"):
        edgednn.convert(
            tmp_path / "model.onnx", None, tmp_path, input_range=(0, 1), kmodel_version=4, firmware="minimum"
        )
