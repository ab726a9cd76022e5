from types import SimpleNamespace

import numpy as np
import pytest

import edgednn
from edgednn.errors import EdgeDNNError
from edgednn.inputs.image import ImageInput
from edgednn.inputs.image.preprocessing import Preprocessing
from edgednn.options import Options
from edgednn.targets.k210 import K210
from edgednn.targets.micro.arena_fit import tflite_verdict
from firmware_sim.board.profiles import DEFAULT_BOARD, FIRMWARES, KIB, MODEL_AREA
from firmware_sim.formats import kmodel_v3 as v3
from firmware_sim.formats.files import swap_words
from firmware_sim.maixpy.device import run_script
from firmware_sim.maixpy.hardware import Hardware
from tests.support.board_scripts import echo_model
from tests.support.converted import cli, colour_classifier


def kmodel_of(kibibytes, layers=16):
    """Dense layers in float, of about this size together."""
    side = round((kibibytes * KIB / layers / 4) ** 0.5) // 2 * 2
    weights, places = (np.zeros((side, side), np.float32), np.zeros(side, np.float32)), (0, 4 * side)
    dense = (v3.FullyConnected(places[n % 2], places[1 - n % 2], side, side, 0, *weights) for n in range(layers))
    return v3.dumps(v3.KModel(tuple(dense), (v3.Span(0, 4 * side),), 8 * side))


def kmodel_verdict(data, board=None, firmware=None):
    model = SimpleNamespace(input=ImageInput.of((8, 8, 3), Preprocessing()), outputs=(), labels=())
    return K210.verdict(data, model, Options(board=board, firmware=firmware))


def runs(data, firmware, python_heap=None, from_flash=False):
    """Whether a script with camera and screen gets the model loaded, on the simulated board."""
    hardware = Hardware(DEFAULT_BOARD, FIRMWARES[firmware], python_heap_bytes=python_heap)
    hardware.flash.write(MODEL_AREA.start, swap_words(data) if from_flash else data)
    load = f"load_flash({MODEL_AREA.start}, 0, 0, 80000000)" if from_flash else f"load({MODEL_AREA.start})"
    setup = "lcd.init()\nsensor.reset()\nsensor.set_pixformat(sensor.RGB565)\nsensor.set_framesize(sensor.QVGA)"
    return not run_script(f"import sensor, lcd, KPU\nnet = KPU.{load}\n{setup}", hardware).failed


@pytest.mark.parametrize("size", [1900, 2200, 2400, 3000, 4450, 6000])
def test_verdicts_and_fixes_hold_on_the_simulated_board(size):
    data = kmodel_of(size)
    verdict = kmodel_verdict(data)
    assert verdict.fits == (size < 2300) == (not verdict.fixes)
    assert ("gc_heap_size" in verdict.summary) == (size == 2200)
    assert ("before it starts camera" in verdict.summary) == (size < 2300)
    for each in verdict.firmwares:
        if FIRMWARES[each.name].family == "MaixPy":
            python_heap = kmodel_verdict(data, firmware=each.name).budget[0].items["Python heap"]
            assert runs(data, each.name, python_heap) == each.fits, each.name
    for fix in verdict.fixes[:-1]:
        assert "--no-screen" in fix.advice or runs(data, fix.firmware, fix.python_heap, fix.from_flash), fix


@pytest.mark.parametrize(
    ("size", "board", "expected"),
    [
        (3000, None, ("openmv_kmodel_v4_with_ide_support", False, False)),
        (4450, None, ("minimum_with_ide_support", True, False)),
        (6000, None, ("full", False, True)),
        # Other firmwares lack these boards' drivers.
        (3000, "m5stickv", ("m5stickv", False, True)),
        (2000, "amigo", ("amigo_minimum", False, False)),
        (11000, None, (None, False, False)),
    ],
)
def test_the_cheapest_fix_comes_first(size, board, expected):
    fix = kmodel_verdict(kmodel_of(size), board).fixes[0]
    assert (fix.firmware, fix.python_heap is not None, fix.from_flash) == expected


@pytest.mark.parametrize("spare", [2_200_000, 2_350_000, 2_450_000, 3_500_000, 4_500_000])
def test_deploy_agrees_with_inspect_and_takes_every_fix(tmp_path, spare):
    (path := tmp_path / "a.kmodel").write_bytes(echo_model(spare_memory=spare))
    verdict = edgednn.inspect(path).files[0].verdict
    command = "deploy", path, "--kfpkg", tmp_path / "a.kfpkg", "--dry-run"
    assert (cli(*command).exit_code == 0) == verdict.fits
    for fix in verdict.fixes[:-1]:
        assert cli(*command, *fix.advice.rpartition("deploy with ")[2].rstrip(".").split()).exit_code == 0, fix


def test_a_model_made_as_much_smaller_as_advised_fits():
    percent = int(kmodel_verdict(kmodel_of(3000)).fixes[-1].advice.split("%")[0].split()[-1])
    assert kmodel_verdict(kmodel_of(3000 * (99 - percent) / 100)).fits
    assert not kmodel_verdict(kmodel_of(3000 * (103 - percent) / 100)).fits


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


def test_canmv_needs_room_for_a_copy_of_the_largest_dense_layer():
    assert kmodel_verdict(kmodel_of(2000), firmware="canmv").fits
    assert not kmodel_verdict(kmodel_of(2000, layers=1), firmware="canmv").fits
