import pytest

from firmware_sim.board.budget import DRIVER_BYTES, budget
from firmware_sim.board.flash import Flash
from firmware_sim.board.profiles import BOARDS, FIRMWARES, KIB, MODEL_AREA, too_old
from firmware_sim.errors import FirmwareError
from firmware_sim.formats import kfpkg


@pytest.mark.parametrize(("name", "kibibytes"), [("full", 2000), ("minimum", 4280), ("with_lvgl", 1812)])
def test_room_for_a_model_matches_what_the_images_report(name, kibibytes):
    room = kibibytes * KIB - DRIVER_BYTES
    assert budget(FIRMWARES[name], 0, 0).spare == room
    assert budget(FIRMWARES[name], room - 8, 8).fits
    assert not budget(FIRMWARES[name], room, 8).fits


def test_going_without_camera_and_screen_makes_room():
    lean = budget(FIRMWARES["full"], 100 * KIB, 0, camera=None, screen=None, python_heap=128 * KIB)
    assert str(lean) == "252.0 KiB of 3,044.0 KiB (model 100.0 KiB, drivers 24.0 KiB, Python heap 128.0 KiB)"


def test_profiles_are_consistent():
    assert all(board.firmware in FIRMWARES for board in BOARDS.values())
    assert all(firmware.flash_bytes <= MODEL_AREA.start for firmware in FIRMWARES.values())


def test_flash_is_erased_around_what_is_written():
    flash = Flash()
    flash.write(4, b"ab")
    assert flash.read(3, 4) == b"\xffab\xff"
    with pytest.raises(FirmwareError, match="do not fit"):
        flash.write(0xFFFFFF, b"ab")


def test_a_package_brings_its_addresses_and_nothing_is_overwritten(tmp_path):
    package, model = tmp_path / "all.kfpkg", tmp_path / "m.kmodel"
    package.write_bytes(kfpkg.dumps([kfpkg.Entry(0, "f.bin", b"fw", True), kfpkg.Entry(0x300000, "m", b"model")]))
    model.write_bytes(b"other")
    flash = Flash()
    flash.install(package)
    assert flash.read(0x300000, 5) == b"model"
    with pytest.raises(FirmwareError, match="overlaps"):
        flash.install(model, 0x300004)
    with pytest.raises(FirmwareError, match="its own addresses"):
        flash.install(package, 0x500000)


def test_a_release_before_0_5_1_is_too_old():
    releases = "0.4.0", "v0.5.0-125-gd4bdb25", "0.5.1", "0.6.2", "1.0.7", "unknown"
    assert [bool(too_old(release)) for release in releases] == [True, True, False, False, False, False]
