import signal
from types import SimpleNamespace

import pytest

from firmware_sim import FirmwareError
from firmware_sim.board.flash import Flash
from firmware_sim.emulator.chip import Parts
from firmware_sim.emulator.devices.sensors import Ov2640
from firmware_sim.emulator.devices.spi import GENERAL, Spi
from firmware_sim.emulator.image import FirmwareImage
from firmware_sim.emulator.introspection import introspect
from firmware_sim.emulator.machine import Machine
from firmware_sim.formats import kfpkg
from tests.support.riscv import firmware_of, poke

SAY_HI = poke((0x38000000, ord("h")), (0x38000000, ord("i")))
ONLY_CORE_0 = "csrr t0, mhartid; beq t0, zero, go; park: wfi; j park; go:"


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("empty.bin", b"", "is no K210 firmware"),
        ("esp32.bin", b"\xe9\x03\x02\x20 MicroPython", "is no K210 firmware"),
        ("huge.bin", firmware_of("") + bytes(2**23), "too much for K210 firmware"),
        ("key_gen.bin", firmware_of("")[:24], "without MicroPython"),
        ("face.kfpkg", kfpkg.dumps([kfpkg.Entry(0x300000, "face.kmodel", b"\3")]), "holds no firmware"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_that_is_no_firmware_is_refused_unrun(tmp_path, name, content, cause):
    (tmp_path / name).write_bytes(content)

    with pytest.raises(FirmwareError, match=f"{name} .*{cause}"):
        FirmwareImage.read(tmp_path / name)


def test_the_image_in_a_package_is_found(tmp_path):
    entries = [kfpkg.Entry(0x300000, "face.kmodel", b"\3"), kfpkg.Entry(0, "maixpy.bin", firmware_of(""), True)]
    (tmp_path / "all.KFPKG").write_bytes(kfpkg.dumps(entries))

    assert FirmwareImage.read(tmp_path / "all.KFPKG") == FirmwareImage("maixpy.bin", firmware_of(""))


@pytest.mark.parametrize(
    ("code", "cause"),
    [
        ("word 0", "crashed while starting: core 0 met an illegal instruction"),
        ("word 0xa001", "hung while starting"),
        ("count: addi a0, a0, 1; j count", "hung while starting"),
        (poke((0x50440030, 1)) + "wfi", "reset the board again and again"),
    ],
)
def test_firmware_that_does_not_start_is_given_up_with_its_last_words(code, cause, monkeypatch):
    monkeypatch.setattr("firmware_sim.emulator.machine._PATIENCE", (20, 20_000_000))

    with pytest.raises(FirmwareError, match=f"odd.bin {cause}") as error:
        introspect(FirmwareImage("odd.bin", firmware_of(ONLY_CORE_0 + SAY_HI + code)))
    assert "'hi'" in str(error.value)


def test_ctrl_c_after_the_last_step_is_not_lost():
    machine = Machine(FirmwareImage("odd.bin", firmware_of("")), Parts(Flash(), Ov2640, lambda: None))
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt), machine.interruptible():
            signal.raise_signal(signal.SIGINT)
    finally:
        signal.signal(signal.SIGINT, previous)


def test_a_bus_gives_no_more_frames_than_its_register_can_ask_for():
    bus = Spi(SimpleNamespace(exchange=lambda sent, wanted: bytes(wanted)), GENERAL, lambda: None)
    bus.write(4, 2**20 - 1)
    bus.write(8, 1)

    assert bus.read(0x24) == 2**16
