import json
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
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
from firmware_sim.maixpy.network import LoadedModel
from tests.support.board_scripts import echo_model
from tests.support.converted import cli, colour_classifier
from tests.support.deployed import booted, plain_frame, read_until

MINE = b"print('mine')\n"
# Three blocks of flash, with both of SLIP's special bytes in them.
DATA = echo_model() + bytes(range(256)) * 600


def model_in(folder):
    (folder / "echo.kmodel").write_bytes(DATA)
    return folder / "echo.kmodel"


def used_hardware():
    hardware = Hardware(pictures=[plain_frame((0, 255, 0))])
    hardware.spiffs.files["main.py"] = bytearray(MINE)
    return hardware


@pytest.fixture
def model(tmp_path):
    return model_in(tmp_path)


@pytest.fixture
def hardware():
    return used_hardware()


def convert_deploy_reboot_and_read_the_label(model, hardware):
    manifest = colour_classifier(model.parent)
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


def recovers(model, hardware, fault):
    with booted(hardware, [fault]) as board:
        before = list(map(bytes, hardware.spiffs.files.values()))
        result = deploy(model, port=board.port)
        assert board.firmware_intact
    assert result.console[0].startswith("0, 0, 0")
    assert hardware.flash.read(MODEL_AREA.start, len(DATA)) == DATA
    assert all(content in hardware.spiffs.files.values() for content in before)


def stops_with_the_cause(model, hardware, fault, cause):
    with StandIn(hardware, [fault]) as board, pytest.raises(EdgeDNNError, match=cause):
        deploy(model, port=board.port)
    assert board.firmware_intact
    assert hardware.spiffs.files == {"main.py": MINE}


def after_a_pulled_cable_the_next_run_carries_on(model, hardware):
    with StandIn(hardware, [Fault.PULLED_CABLE]) as board, pytest.raises(EdgeDNNError, match="lost while flashing"):
        deploy(model, port=board.port)
    assert board.firmware_intact and hardware.spiffs.files["main.py"] == MINE
    with StandIn(hardware) as board:
        assert deploy(model, port=board.port).address == MODEL_AREA.start


def with_a_card_the_script_goes_where_the_board_looks(model, hardware):
    hardware.card = model.parent / "card"
    hardware.card.mkdir()
    (hardware.card / "Main.py").write_bytes(b"print('card')")
    with booted(hardware) as board:
        assert "hides" in deploy(model, port=board.port).notes[0]
    assert (hardware.card / "main.py.1.bak").read_bytes() == b"print('card')"
    assert hardware.spiffs.files == {"main.py": MINE}


def an_m5stickv_gets_boot_py(model, hardware):
    hardware.board, hardware.firmware = BOARDS["m5stickv"], FIRMWARES["m5stickv"]
    with booted(hardware, [Fault.LOOPING_BOOT]) as board:
        assert deploy(model, port=board.port, board="m5stickv").console
    assert b"edgednn" in hardware.spiffs.files["boot.py"] and b"sleep_ms" in hardware.spiffs.files["boot.py.1.bak"]


def a_model_in_flash_is_left_alone_or_saved(model, hardware):
    theirs = b"their model" * 99
    hardware.flash.write(MODEL_AREA.start + FLASH_BLOCK, theirs)
    with StandIn(hardware) as board:
        assert deploy(model, port=board.port).address == MODEL_AREA.start + 2 * FLASH_BLOCK
        assert hardware.flash.read(MODEL_AREA.start + FLASH_BLOCK, len(theirs)) == theirs
        before = hardware.flash.read(MODEL_AREA.start + FLASH_BLOCK, 2 * FLASH_BLOCK)
        deploy(model, port=board.port, address=MODEL_AREA.start)
    assert b"".join(entry.data for entry in kfpkg.loads((model.parent / "flash-backup-1.kfpkg").read_bytes())) == before


def a_board_with_less_memory_than_claimed_is_no_success(model, hardware):
    model.write_bytes(echo_model(spare_memory=3_000_000))
    with StandIn(hardware) as board, pytest.raises(EdgeDNNError, match=r"(?s)does not fit.*of 3,044.0 KiB"):
        deploy(model, port=board.port, firmware="minimum")


def a_dry_run_or_another_firmware_family_changes_nothing(model, hardware):
    with StandIn(hardware) as board:
        assert deploy(model, port=board.port, dry_run=True).outcome == "Nothing was written."
        with pytest.raises(EdgeDNNError, match="The board runs MaixPy"):
            deploy(model, port=board.port, firmware="canmv")
    assert len(hardware.flash.written) == 1 and hardware.spiffs.files == {"main.py": MINE}


RECOVERABLE = Fault.BAD_CHECKSUM, Fault.STALLED_WRITE, Fault.LOOPING_BOOT, Fault.STUBBORN_BOOT
CAUSES = {
    Fault.ALWAYS_BAD_CHECKSUM: "keep arriving damaged",
    Fault.NO_ANSWER: "No answer from",
    Fault.FULL_FILE_SYSTEM: "file system is full",
}
SCENARIOS = {
    **{fault.value: partial(recovers, fault=fault) for fault in RECOVERABLE},
    **{fault.value: partial(stops_with_the_cause, fault=fault, cause=cause) for fault, cause in CAUSES.items()},
    **{
        scenario.__name__: scenario
        for scenario in (
            convert_deploy_reboot_and_read_the_label,
            after_a_pulled_cable_the_next_run_carries_on,
            with_a_card_the_script_goes_where_the_board_looks,
            an_m5stickv_gets_boot_py,
            a_model_in_flash_is_left_alone_or_saved,
            a_board_with_less_memory_than_claimed_is_no_success,
            a_dry_run_or_another_firmware_family_changes_nothing,
        )
    },
}


@pytest.fixture(scope="module")
def outcomes(tmp_path_factory):
    """The scenarios mostly wait for resets and time limits, so they run side by side, each on a board of its own."""
    with pytest.MonkeyPatch.context() as patch, ThreadPoolExecutor(len(SCENARIOS)) as pool:
        patch.setattr(connection, "PROMPT_SECONDS", 1.5)
        patch.setattr(flasher, "SILENCE_SECONDS", 6)
        return {
            name: pool.submit(scenario, model_in(tmp_path_factory.mktemp("board")), used_hardware())
            for name, scenario in SCENARIOS.items()
        }


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_deploying_over_the_port(outcomes, scenario):
    outcomes[scenario].result()


def test_the_self_test_reports_and_leaves_the_boards_script(model, hardware, monkeypatch):
    hardware.python_heap_bytes = 100_000
    with StandIn(hardware) as board:
        result = cli("deploy", model, "--port", board.port, "--self-test")
        assert (result.exit_code, result.stdout.splitlines()[-1]) == (0, "Result: identical")

        def break_the_chip(plan, run=LoadedModel.run):
            monkeypatch.setattr(LoadedModel, "run", lambda network, values: run(network, values // 2))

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


def test_the_board_s_own_heap_and_build_count_for_more_than_the_named_firmware(tmp_path):
    (tmp_path / "big.kmodel").write_bytes(echo_model(spare_memory=3_000_000))
    with booted(Hardware(firmware=replace(FIRMWARES["m5stickv"], heap_bytes=4000 * 1024))) as board:
        plan = deploy(tmp_path / "big.kmodel", port=board.port, dry_run=True)
    assert ("of 4,000.0 KiB" in plan.system_heap, plan.steps[-1].place) == (True, "/flash/boot.py")
