"""A full disk, a locked file or Ctrl-C leaves earlier outputs whole."""

import errno
import itertools
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from edgednn.data.images import open_image, save_image
from edgednn.data.screens import ScreenRecorder
from edgednn.errors import EdgeDNNError
from edgednn.files import is_ours, write_keeping, write_together
from tests.support.converted import cli, colour_classifier, tinted
from tests.support.datasets import plain_image, write

FULL = OSError(errno.ENOSPC, "No space left on device")


def snapshot(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def fail_once(patch, method, failure, call, afterwards=False):
    """Makes that call of a method of Path fail, before or after it has had its effect."""
    original, calls = getattr(Path, method), itertools.count()

    def failing(*arguments):
        if next(calls) != call:
            return original(*arguments)
        if afterwards:
            original(*arguments)
        raise failure

    patch.setattr(Path, method, failing)


@pytest.mark.parametrize("afterwards", [False, True])
@pytest.mark.parametrize("failure", [FULL, KeyboardInterrupt()], ids=["full", "interrupt"])
@pytest.mark.parametrize(
    ("method", "call"), [*(("write_bytes", n) for n in range(3)), *(("replace", n) for n in range(4))]
)
def test_all_files_change_or_none(tmp_path, monkeypatch, method, call, failure, afterwards):
    contents = {tmp_path / "added": b"1", write(tmp_path / "model", b"a"): b"2", write(tmp_path / "list", b"b"): b"3"}
    before = snapshot(tmp_path)
    fail_once(monkeypatch, method, failure, call, afterwards)

    with pytest.raises(EdgeDNNError if failure is FULL else KeyboardInterrupt):
        write_together(contents)

    committed = (method, call, afterwards) == ("replace", 3, True)
    assert snapshot(tmp_path) == (contents if committed else before)


def test_the_longest_name_can_be_written_and_a_folder_is_never_replaced(tmp_path):
    longest = tmp_path / ("n" * 255)
    write_together({longest: b"1"})
    with pytest.raises(EdgeDNNError, match="a folder"):
        write_together({longest: b"2", tmp_path: b""})
    assert snapshot(tmp_path) == {longest: b"1"}


@pytest.fixture(scope="module")
def colours(tmp_path_factory):
    folder = colour_classifier(tmp_path_factory.mktemp("colours")).parent
    np.save(folder / "data.npy", tinted(6)[0])
    plain_image(folder / "image.png")
    return folder


@pytest.mark.parametrize(
    "command",
    [
        "convert model.onnx --data data.npy --input-range 0:1 -o out",
        "export -o out",
        "deploy --sd out",
        "deploy --kfpkg out/model.kfpkg",
        "report model.edgednn.json --data data.npy -o out/page.html",
        "run image.png --save out/drawn.png",
    ],
)
def test_a_command_that_fails_to_write_changes_nothing(colours, tmp_path, monkeypatch, command):
    monkeypatch.chdir(shutil.copytree(colours, tmp_path / "work"))
    Path("out").mkdir()
    assert cli(*command.split()).exit_code == 0
    for path in snapshot(Path("out")):
        write(path, path.read_bytes() + b"\n")
    before = snapshot(tmp_path)
    for method, failure, words in (("write_bytes", FULL, "No space"), ("replace", KeyboardInterrupt(), "Interrupted")):
        with monkeypatch.context() as patch:
            # With several files, the interrupt falls between their moves.
            fail_once(patch, method, failure, call=int(len(snapshot(Path("out"))) > 1))
            assert words in cli(*command.split()).output
        assert snapshot(tmp_path) == before


@pytest.mark.parametrize(
    "command",
    [
        "export -o out",
        "report model.edgednn.json --data data.npy -o out/page.html",
        "run image.png --save out",
        "sim show.py --screen out",
        "sim show.py --screen out/screen.gif",
    ],
)
def test_a_command_replaces_its_own_files_and_keeps_edited_ones(colours, tmp_path, monkeypatch, command):
    monkeypatch.chdir(shutil.copytree(colours, tmp_path / "work"))
    write(Path("show.py"), "import image, lcd\nlcd.init()\nlcd.display(image.Image())\n")
    assert cli(*command.split()).exit_code == 0
    written = snapshot(Path("out"))
    assert ".bak" not in cli(*command.split()).output
    assert written and snapshot(Path("out")).keys() == written.keys()

    edited = {write(path, b" " + content): b" " + content for path, content in written.items()}
    assert ".1.bak" in cli(*command.split()).output
    assert {path: Path(f"{path}.1.bak").read_bytes() for path in written} == edited


@pytest.mark.parametrize("name", ["a.c", "a.png", "a.unsigned"])
def test_every_version_of_the_users_is_kept(tmp_path, name):
    for version in (b"", b"mine"):
        assert len(write_keeping({write(tmp_path / name, version): b"new"})) == 1
    assert [(tmp_path / f"{name}.{number}.bak").read_bytes() for number in (1, 2)] == [b"", b"mine"]
    assert write_keeping({tmp_path / name: b"new"}) == write_keeping({tmp_path / name: b"2"}, [tmp_path / name]) == []


@pytest.mark.parametrize("format", ["png", "jpeg", "bmp", "gif", "tiff", "webp"])
def test_a_signed_image_opens_and_is_known_after_a_move(tmp_path, format):
    save_image(Image.new("RGB", (5, 3), "white"), tmp_path / f"a.{format}", format)
    moved = (tmp_path / f"a.{format}").rename(tmp_path / f"b.{format}")
    assert is_ours(moved) and np.asarray(open_image(moved, (0, 0, 0))).min() > 250


def test_a_shorter_run_removes_only_its_own_screens(tmp_path):
    for count in (3, 1):
        recorder = ScreenRecorder(tmp_path)
        for _ in range(count):
            recorder.add(np.zeros((2, 2, 3), np.uint8))
        recorder.finish()
        write(tmp_path / "screen-0002.png", "mine")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["screen-0001.png", "screen-0002.png"]


def test_only_a_mounted_card_is_to_be_ejected(colours, tmp_path, monkeypatch):
    def deploy(card):
        return cli("deploy", colours / "model.edgednn.json", "--sd", card).output

    monkeypatch.setattr("edgednn.deploy.folders._MOUNT_FOLDERS", ((tmp_path / "media").as_posix(),))
    (tmp_path / "media/me").mkdir(parents=True)
    for absent in (tmp_path / "media/me/CARD", tmp_path / "no/such/CARD"):
        assert "There is no card" in deploy(absent) and not absent.exists()
    assert "not a mounted card" in deploy(tmp_path / "card")
    monkeypatch.setattr("os.path.ismount", lambda path: True)
    assert "Eject" in deploy(tmp_path / "card")
