import json

import numpy as np
import pytest
from click.testing import CliRunner
from PIL import Image

from edgednn.cli import main
from firmware_sim.formats import kfpkg
from tests.support.board_scripts import CAMERA, echo_model

SCRIPT = f"""{CAMERA}import KPU as kpu
lcd.init(); sensor.set_windowing((8, 8)); task = kpu.load(0x300000)
while True:
    try:
        img = sensor.snapshot()
        print(kpu.forward(task, img)[0]); lcd.display(img)
    except Exception: pass
"""
LEVELS = {"f1.png": 10, "f2.png": 20, "f10.png": 30}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "main.py").write_text(SCRIPT)
    (tmp_path / "m.kmodel").write_bytes(echo_model())
    (tmp_path / "images").mkdir()
    for name, level in LEVELS.items():
        Image.new("L", (50, 40), level).save(tmp_path / "images" / name)
    return tmp_path


def sim(*arguments, flash="0x300000:m.kmodel"):
    return CliRunner().invoke(main, ["sim", "main.py", "--flash", flash, *arguments], catch_exceptions=False)


def test_a_folder_in_and_pngs_out(folder):
    assert sim("--camera", "images", "--screen", "out", "--frames", "5").stdout.startswith("10.0\n20.0\n30.0\n10.0\n")
    result = sim("--camera", "images", "--screen", "out")
    assert result.exit_code == 0
    assert "after 3 frames" in result.stdout
    assert "camera 380.0" in result.stdout
    assert [np.asarray(Image.open(path))[120, 160, 1] for path in sorted((folder / "out").iterdir())] == [8, 20, 28]


def test_a_gif_and_a_package_in_and_a_gif_and_json_out(folder):
    first, *rest = (Image.open(folder / "images" / name) for name in LEVELS)
    first.save("in.gif", save_all=True, append_images=rest)
    (folder / "m.kfpkg").write_bytes(kfpkg.dumps([kfpkg.Entry(0x300000, "m.kmodel", echo_model())]))
    document = json.loads(sim("--camera", "in.gif", "--screen", "out.gif", "--json", flash="m.kfpkg").stdout)
    assert (document["console"], document["ending"]) == ("10.0\n20.0\n30.0\n", "out of frames")
    assert 0 < document["estimated_fps"] < 30
    assert document["system_heap"]["used"] == sum(document["system_heap"]["items"].values()) > 0
    assert Image.open("out.gif").n_frames == 3


def test_a_failure_shows_the_boards_text_and_then_the_cause():
    result = sim(flash="0x400000:m.kmodel")
    assert result.exit_code == 1
    assert result.stdout.index("load error:2002") < result.stdout.index(
        "main.py, line 4: The flash at 0x300000 is blank"
    )


def test_a_damaged_image_is_not_the_scripts_to_catch(folder):
    (folder / "images" / "f2.png").write_bytes(b"")
    result = sim("--camera", "images")
    assert result.exit_code == 1
    assert "Cannot read the image" in result.stderr


def test_bad_options():
    assert sim(flash="m.kmodel").exit_code == sim(flash="0x300000:absent.kmodel").exit_code == 2
    assert "overwrite" in sim("--camera", "images", "--screen", "images").stderr


def test_a_script_saved_on_windows(folder):
    (folder / "main.py").write_bytes(b"\xef\xbb\xbfprint('\xc3\xa9\\x1b')\r\nprint(2)\r\n")
    assert sim().stdout.startswith("\u00e9\\x1b\n2\n")


def test_the_python_heap_that_a_board_has_stored(folder):
    assert json.loads(sim("--python-heap", "256k", "--json").stdout)["python_heap"]["capacity"] == 256 * 1024


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        (b"if 1:\r\n        x = 7\r\n\tprint(x)", "7\n"),
        ("name = '\u732b'; print(7)".encode("gbk"), "7\n"),
        ("print(7)".encode("utf-8-sig"), "7\n"),
        ("print(7)".encode("utf-16"), "The board reads UTF-8"),
    ],
)
def test_scripts_as_editors_save_them(folder, source, expected):
    (folder / "main.py").write_bytes(source)
    assert expected in sim().stdout
