import json
from types import SimpleNamespace

import pytest
import serial
from click.testing import CliRunner

from edgednn.cli import main
from edgednn.deploy.deployment import deploy
from edgednn.deploy.link import connection, flasher, flasher_process, ports
from edgednn.errors import EdgeDNNError
from firmware_sim.board.faults import Fault
from firmware_sim.board.profiles import BOARDS, FIRMWARES, FLASH_BLOCK, MODEL_AREA
from firmware_sim.board.stand_in import StandIn
from firmware_sim.formats import kfpkg
from firmware_sim.maixpy.hardware import Hardware
from firmware_sim.maixpy.network import Network
from tests.support.board_scripts import echo_model
from tests.support.converted import cli, colour_classifier
from tests.support.deployed import booted, plain_frame, read_until

MINE = b"print('mine')\n"
# Three blocks of flash, with both of SLIP's special bytes in them.
DATA = echo_model() + bytes(range(256)) * 600


@pytest.fixture
def model(tmp_path):
    (tmp_path / "echo.kmodel").write_bytes(DATA)
    return tmp_path / "echo.kmodel"


@pytest.fixture
def hardware():
    made = Hardware(pictures=[plain_frame((0, 255, 0))])
    made.spiffs.files["main.py"] = bytearray(MINE)
    return made


@pytest.fixture(autouse=True)
def impatient(monkeypatch):
    monkeypatch.setattr(connection, "PROMPT_SECONDS", 1.5)
    monkeypatch.setattr(flasher, "SILENCE_SECONDS", 5)


def test_convert_deploy_reboot_and_read_the_label(tmp_path, hardware):
    manifest = colour_classifier(tmp_path)
    with booted(hardware) as board:
        result = cli("deploy", manifest, "--port", board.port)
        assert result.exit_code == 0, result.output
        assert result.output.index("Save main.py as") < result.output.index(": green (")
    with StandIn(hardware) as board:
        read_until(board.port, b": green (")
        again = json.loads(cli("deploy", manifest, "--port", board.port, "--json").stdout)
    assert (again["address"], again["steps"][-1]["action"]) == (MODEL_AREA.start, "Keep")
    assert sorted(hardware.spiffs.files) == ["main.py", "main.py.1.bak"]
    assert hardware.spiffs.files["main.py.1.bak"] == MINE


@pytest.mark.parametrize("fault", [Fault.BAD_CHECKSUM, Fault.STALLED_WRITE, Fault.LOOPING_BOOT, Fault.STUBBORN_BOOT])
def test_deploy_recovers(model, hardware, fault):
    with booted(hardware, [fault]) as board:
        before = list(map(bytes, hardware.spiffs.files.values()))
        result = deploy(model, port=board.port)
        assert board.firmware_intact
    assert result.console[0].startswith("0, 0, 0")
    assert hardware.flash.read(MODEL_AREA.start, len(DATA)) == DATA
    assert all(content in hardware.spiffs.files.values() for content in before)


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        (Fault.ALWAYS_BAD_CHECKSUM, "keep arriving damaged"),
        (Fault.NO_ANSWER, "No answer from"),
        (Fault.FULL_FILE_SYSTEM, "file system is full"),
    ],
)
def test_deploy_stops_with_the_cause(model, hardware, fault, cause):
    with StandIn(hardware, [fault]) as board, pytest.raises(EdgeDNNError, match=cause):
        deploy(model, port=board.port)
    assert board.firmware_intact
    assert hardware.spiffs.files == {"main.py": MINE}


def test_after_a_pulled_cable_the_next_run_carries_on(model, hardware):
    with StandIn(hardware, [Fault.PULLED_CABLE]) as board, pytest.raises(EdgeDNNError, match="lost while flashing"):
        deploy(model, port=board.port)
    assert board.firmware_intact and hardware.spiffs.files["main.py"] == MINE
    with StandIn(hardware) as board:
        assert deploy(model, port=board.port).address == MODEL_AREA.start


def test_with_a_card_the_script_goes_where_the_board_looks(tmp_path, model, hardware):
    hardware.card = tmp_path / "card"
    hardware.card.mkdir()
    (hardware.card / "Main.py").write_bytes(b"print('card')")
    with booted(hardware) as board:
        assert "hides" in deploy(model, port=board.port).notes[0]
    assert (hardware.card / "main.py.1.bak").read_bytes() == b"print('card')"
    assert hardware.spiffs.files == {"main.py": MINE}


def test_an_m5stickv_gets_boot_py(model):
    hardware = Hardware(BOARDS["m5stickv"], FIRMWARES["m5stickv"])
    with booted(hardware, [Fault.LOOPING_BOOT]) as board:
        assert deploy(model, port=board.port, board="m5stickv").console
    assert b"edgednn" in hardware.spiffs.files["boot.py"] and b"sleep_ms" in hardware.spiffs.files["boot.py.1.bak"]


def test_a_model_in_flash_is_left_alone_or_saved(tmp_path, model, hardware):
    theirs = b"their model" * 99
    hardware.flash.write(MODEL_AREA.start + FLASH_BLOCK, theirs)
    with StandIn(hardware) as board:
        assert deploy(model, port=board.port).address == MODEL_AREA.start + 2 * FLASH_BLOCK
        assert hardware.flash.read(MODEL_AREA.start + FLASH_BLOCK, len(theirs)) == theirs
        before = hardware.flash.read(MODEL_AREA.start + FLASH_BLOCK, 2 * FLASH_BLOCK)
        deploy(model, port=board.port, address=MODEL_AREA.start)
    assert b"".join(entry.data for entry in kfpkg.loads((tmp_path / "flash-backup-1.kfpkg").read_bytes())) == before


def test_a_board_with_less_memory_than_claimed_is_no_success(tmp_path, hardware):
    (tmp_path / "big.kmodel").write_bytes(echo_model(spare_memory=3_000_000))
    with StandIn(hardware) as board, pytest.raises(EdgeDNNError, match=r"(?s)--firmware.*ERR_NO_MEM"):
        deploy(tmp_path / "big.kmodel", port=board.port, firmware="minimum")


def test_a_dry_run_or_another_firmware_family_changes_nothing(model, hardware):
    with StandIn(hardware) as board:
        assert deploy(model, port=board.port, dry_run=True).outcome == "Nothing was written."
        with pytest.raises(EdgeDNNError, match="The board runs MaixPy"):
            deploy(model, port=board.port, firmware="canmv")
    assert len(hardware.flash.written) == 1 and hardware.spiffs.files == {"main.py": MINE}


def test_the_self_test_reports_and_leaves_the_boards_script(model, hardware, monkeypatch):
    hardware.python_heap_bytes = 100_000
    with StandIn(hardware) as board:
        result = cli("deploy", model, "--port", board.port, "--self-test")
        assert (result.exit_code, result.stdout.splitlines()[-1]) == (0, "Result: identical")

        def break_the_chip(plan, run=Network.run):
            monkeypatch.setattr(Network, "run", lambda network, values: run(network, values // 2))

        assert deploy(model, port=board.port, self_test=True, announce=break_the_chip).self_test == "different"
    assert (hardware.spiffs.files, hardware.python_heap_bytes) == ({"main.py": MINE}, 100_000)


@pytest.mark.parametrize(("answer", "status"), [("y", 0), ("n", 2)])
def test_a_port_that_was_not_named_has_to_be_confirmed(model, hardware, monkeypatch, answer, status):
    monkeypatch.setattr("edgednn.cli.deploy.sys", SimpleNamespace(stdin=SimpleNamespace(isatty=lambda: True)))
    with StandIn(hardware) as board:
        found = SimpleNamespace(device=board.port, description="CH340", vid=0x1A86, pid=0x7523)
        monkeypatch.setattr(ports.list_ports, "comports", lambda: [found])
        assert CliRunner().invoke(main, ["deploy", str(model)], input=answer).exit_code == status
    assert (hardware.spiffs.files["main.py"] == MINE) == (answer == "n")


def test_pyserial_still_has_the_methods_that_are_wrapped():
    assert all(callable(getattr(serial.Serial, name)) for name in flasher_process.LINE_SETTERS)
