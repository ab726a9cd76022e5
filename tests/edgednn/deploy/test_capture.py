import json

import numpy as np
import pytest
from PIL import Image

from edgednn.deploy import capture
from firmware_sim.board.profiles import BOARDS
from firmware_sim.emulator.image import FirmwareImage
from firmware_sim.emulator.profile import profile_of
from firmware_sim.emulator.scripts import emulate
from firmware_sim.maixpy.device import run_script
from firmware_sim.maixpy.hardware import Hardware
from firmware_sim.maixpy.stimuli import Press
from tests.support.converted import cli
from tests.support.deployed import booted, read_until

MINE = b"print('mine')\n"
# Each channel runs another way, so a mirror or swapped colours would show.
DOWN, ACROSS = np.indices((240, 320))
SCENE = np.dstack([DOWN, ACROSS * 0.75, 200 - DOWN * 0.5]).astype(np.uint8)


def assert_shows_the_scene(path):
    assert np.abs(np.asarray(Image.open(path), float) - SCENE).mean() < 4


def test_frames_are_numbered_after_the_files_there_and_the_board_goes_on(tmp_path):
    hardware = Hardware(pictures=[SCENE])
    hardware.spiffs.files["main.py"] = bytearray(MINE)
    (folder := tmp_path / "tasse à café").mkdir()
    (folder / "7.png").write_bytes(b"mine")
    with booted(hardware) as board:
        result = cli("capture", folder.name, "-o", tmp_path, "--port", board.port, "--count", 2)
        assert "2 of 2 images" in result.output
        read_until(board.port, b"mine")
    assert sorted(path.name for path in folder.iterdir()) == ["0008.jpg", "0009.jpg", "7.png"]
    assert_shows_the_scene(folder / "0009.jpg")
    assert hardware.spiffs.files == {"main.py": MINE}


def test_ctrl_c_keeps_what_has_arrived(tmp_path, monkeypatch):
    def frame(*arguments):
        if (tmp_path / "cup").exists():
            raise KeyboardInterrupt
        return b"image"

    monkeypatch.setattr(capture.Connection, "download", frame)
    with booted(Hardware(pictures=[SCENE])) as board:
        result = json.loads(cli("capture", tmp_path / "cup", "--port", board.port, "--json").stdout)
    assert (len(result["files"]), result["interrupted"]) == (1, True)


def test_the_card_script_saves_at_a_press_and_changes_class_at_a_long_one(tmp_path):
    (tmp_path / "main.py").write_bytes(MINE)
    for _ in range(2):
        assert cli("capture", "cup", "no cup", "--sd", tmp_path).exit_code == 0
        presses = [Press(16, 2, 3), Press(16, 6, 70), Press(16, 73, 73)]
        hardware = Hardware(card=tmp_path, pictures=[SCENE], presses=presses)
        assert not run_script((tmp_path / "boot.py").read_text(), hardware, 76).failed
    files = sorted(path.relative_to(tmp_path).as_posix() for path in tmp_path.rglob("*.*"))
    assert files == ["boot.py", "main.py", *(f"photos/{name}/000{n}.jpg" for name in ("cup", "no cup") for n in (1, 2))]
    assert_shows_the_scene(tmp_path / "photos/cup/0002.jpg")
    assert (tmp_path / "main.py").read_bytes() == MINE


@pytest.mark.parametrize(
    ("arguments", "message"),
    [(["cup"], "would start instead"), (["it's"], "cannot make a folder"), (["cup", "--port", "x"], "one of --port")],
)
def test_refusals_leave_the_card_alone(tmp_path, arguments, message):
    (tmp_path / "boot.py").write_text("while True: pass")
    assert message in cli("capture", *arguments, "--sd", tmp_path).output
    assert [path.read_text() for path in tmp_path.iterdir()] == ["while True: pass"]


def test_both_ways_work_in_the_released_firmware(tmp_path, firmware_images):
    image = FirmwareImage.read(next(path for path in reversed(firmware_images) if path.name.startswith("maixpy")))
    with booted(Hardware(BOARDS["bit"], profile_of(image), pictures=[SCENE])) as board:
        result = cli("capture", tmp_path / "cup", "--port", board.port, "--count", 2, "--board", "bit")
    assert result.exit_code == 0, result.output
    assert_shows_the_scene(tmp_path / "cup/0002.jpg")

    cli("capture", "cup", "--sd", card := tmp_path / "card", "--board", "bit")
    hardware = Hardware(BOARDS["bit"], card=card, pictures=[SCENE], presses=[Press(16, 2, 2)])
    run = emulate((card / "main.py").read_text(), hardware, image, frames=5)
    assert not run.failed, run.console
    assert_shows_the_scene(card / "photos/cup/0001.jpg")
