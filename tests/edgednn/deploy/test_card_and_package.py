import json

import numpy as np
import pytest

import edgednn
from edgednn.deploy.boot_script import may_never_end
from edgednn.deploy.deployment import deploy
from edgednn.errors import EdgeDNNError
from firmware_sim.formats import kfpkg, kpu
from firmware_sim.formats import kmodel_v3 as v3
from firmware_sim.formats.files import swap_words
from firmware_sim.maixpy.device import run_script
from firmware_sim.maixpy.hardware import Hardware
from tests.support.board_scripts import echo_model, negating_v4_model
from tests.support.converted import cli, colour_classifier
from tests.support.deployed import answers, plain_frame


@pytest.fixture
def model(tmp_path):
    (tmp_path / "echo.kmodel").write_bytes(echo_model())
    return tmp_path / "echo.kmodel"


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def card_with(folder, files):
    (folder / "sd").mkdir()
    for name, content in files.items():
        (folder / "sd" / name).write_bytes(content)
    return folder / "sd"


def deep_model(layers, channels=192):
    """Copies a 4x4 colour image through that many layers of 36 KiB."""
    ones = np.ones(channels, np.int64)
    made = []
    for number in range(layers):
        inputs, last = channels if number else 3, number == layers - 1
        geometry = kpu.Geometry(kpu.Map(inputs, 4, 4), channels)
        registers = kpu.Registers.derive(geometry, number % 2 * 4096, (number + 1) % 2 * 4096)
        weights = np.eye(channels, inputs, dtype=np.uint8)[..., None, None]
        layer = kpu.Layer(
            registers, weights, kpu.BatchNorm(ones, 0 * ones, 0 * ones), kpu.Activation.of([(0, 1, 0, 0)])
        )
        made.append(v3.Conv(layer, 0 if last else None))
    return v3.dumps(v3.KModel(tuple(made), (v3.Span(0, 16 * channels),), 16 * channels))


def test_whatever_is_replaced_on_a_card_is_kept(tmp_path, model):
    old = {"MAIN.PY": b"mine", "main.py.1.bak": b"older", "echo.kmodel": b"my model", "boot.py": b"while 1: pass"}
    card = card_with(tmp_path, old)
    deploy(model, sd=card)
    first = contents(card)
    assert set(old.values()) <= set(first.values())
    assert (first["MAIN.PY.2.bak"], first["echo.kmodel"]) == (b"mine", echo_model())
    assert "boot.py" not in first and "main.py" not in first
    assert {step.action for step in deploy(model, sd=card).steps} == {"Keep"}
    assert contents(card) == first


@pytest.mark.parametrize(
    ("source", "blocks"),
    [(b"# wait a while\nimport lcd\nlcd.init()", False), (b"import app", True), (b"exec(open('a').read())", True)],
)
def test_only_a_boot_script_that_could_block_is_set_aside(source, blocks):
    assert may_never_end(source, ["app.py", "boot.py", "lcd.txt"]) == blocks


def test_a_package_and_its_script_agree(tmp_path, model):
    result = cli("deploy", model, "--kfpkg", tmp_path / "out/a.kfpkg", "--address", "0x500000", "--json")
    report = json.loads(result.stdout)
    assert report["address"] == 0x500000
    assert f"  kflash -p PORT -B dan {tmp_path / 'out/a.kfpkg'}" in report["next_steps"]
    assert f"{tmp_path / 'out/main.py'} :/flash/main.py" in "".join(report["next_steps"])
    assert kfpkg.loads((tmp_path / "out/a.kfpkg").read_bytes()) == [kfpkg.Entry(0x500000, "echo.kmodel", echo_model())]
    shown = cli("sim", tmp_path / "out/main.py", "--flash", tmp_path / "out/a.kfpkg", "--frames", 1)
    assert "\n255, 255, " in shown.stdout


def test_the_board_named_to_convert_is_the_default(tmp_path):
    path = colour_classifier(tmp_path)
    for options in {"board": "maixduino", "firmware": "minimum"}, {"target": "tflite"}:
        edgednn.convert(tmp_path / "model.onnx", None, tmp_path, input_range=(0, 1), **options)
    for options, expected in (
        ({}, ("Maixduino", "minimum")),
        ({"firmware": "full"}, ("Maixduino", "full")),
        ({"board": "m5stickv"}, ("M5StickV", "m5stickv")),
    ):
        planned = deploy(path, sd=tmp_path / "sd", dry_run=True, **options)
        assert (planned.board, planned.firmware) == expected


def test_a_model_too_large_for_memory_runs_from_flash(tmp_path):
    data = deep_model(layers=80)
    (tmp_path / "big.kmodel").write_bytes(data)
    with pytest.raises(EdgeDNNError, match=r"(?s)--firmware openmv.*--port or --kfpkg"):
        deploy(tmp_path / "big.kmodel", sd=tmp_path / "sd")
    assert "times as long" in deploy(tmp_path / "big.kmodel", kfpkg=tmp_path / "big.kfpkg").notes[0]
    assert kfpkg.loads((tmp_path / "big.kfpkg").read_bytes())[0].data == swap_words(data)
    hardware = Hardware(pictures=[plain_frame(255)])
    hardware.flash.install(tmp_path / "big.kfpkg")
    assert answers(run_script((tmp_path / "main.py").read_bytes(), hardware))[0].startswith("255, 255")
    deploy(tmp_path / "big.kmodel", sd=tmp_path / "sd", firmware="minimum")
    assert (tmp_path / "sd/big.kmodel").read_bytes() == data


@pytest.mark.parametrize(
    ("data", "options", "status", "cause"),
    [
        (echo_model(), ["--kfpkg", "a.kfpkg", "--address", "0x200000"], 1, "overwrite the firmware"),
        (echo_model(), ["--kfpkg", "a.kfpkg", "--address", "0xd00000"], 1, "overwrite the file system"),
        (echo_model(), ["--kfpkg", "a.kfpkg", "--address", "0x301000"], 1, "multiple of 0x10000"),
        (echo_model(), ["--kfpkg", "a.KFPKG"], 1, "has to end in .kfpkg"),
        (echo_model(), ["--sd", "sd", "--address", "0x300000"], 1, "has no address"),
        (echo_model(), ["--port", "absent"], 1, "does not exist"),
        (echo_model(), ["--port", "a.kmodel"], 1, "Cannot open the serial port"),
        (echo_model(), ["--sd", "sd", "--dry-run"], 0, "Nothing was written"),
        (echo_model(), [], 2, "Give one of"),
        (echo_model(), ["--sd", "sd", "--kfpkg", "a.kfpkg"], 2, "Give one of"),
        (echo_model(spare_memory=6_000_000), ["--sd", "sd"], 1, "does not fit"),
        (echo_model(spare_memory=2_450_000), ["--sd", "sd"], 1, "--no-screen"),
        (negating_v4_model(), ["--sd", "sd", "--firmware", "minimum"], 1, "does not load a kmodel v4"),
        (negating_v4_model(), ["--sd", "sd", "--firmware", "canmv"], 1, "Use a MaixPy firmware"),
    ],
    ids=lambda value: "" if isinstance(value, bytes) else None,
)
def test_what_cannot_work_is_refused_and_nothing_is_written(tmp_path, monkeypatch, data, options, status, cause):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a.kmodel").write_bytes(data)
    result = cli("deploy", "a.kmodel", *options)
    assert (result.exit_code, cause in result.output) == (status, True), result.output
    assert contents(tmp_path) == {"a.kmodel": data}


def test_the_m5stickv_firmware_gets_boot_py_on_any_board_and_its_screen_type_3(tmp_path, model):
    deploy(model, sd=tmp_path / "dock", firmware="m5stickv")
    deploy(model, sd=tmp_path / "stick", board="m5stickv", firmware="full")
    assert "lcd.init(type=1," in (tmp_path / "dock/boot.py").read_text()
    assert "lcd.init(type=3," in (tmp_path / "stick/main.py").read_text()
