import signal
import struct
import subprocess
import sys
import threading
import time
import zlib
from pathlib import Path

import numpy as np
import pytest
import serial

from firmware_sim.board import isp
from firmware_sim.board.console import Console
from firmware_sim.board.faults import Fault
from firmware_sim.board.flash import Flash
from firmware_sim.board.stand_in import StandIn
from firmware_sim.maixpy.hardware import Hardware
from tests.support.deployed import booted


def request(operation, address=0, data=b"", length=None):
    checked = struct.pack("<II", address, len(data) if length is None else length) + data
    return struct.pack("<HHI", operation, 0, zlib.crc32(checked)) + checked


def mpremote(port, *arguments):
    command = [sys.executable, "-m", "mpremote", "connect", port, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_flash_is_written_only_by_the_loaded_flasher_and_only_intact():
    flash = Flash()
    loader = isp.Loader(flash)
    write = request(0xD4, 0x300000, b"model")
    assert loader.answer(write) == b"\xc0\xd4\xe3\xc0"
    assert loader.answer(request(0xC5, 0x80000000)) == b""
    assert loader.answer(write[:-1] + b"!") == b"\xc0\xd4\xe2\xc0"
    assert flash.written == []
    assert loader.answer(write) == b"\xc0\xd4\xe0\xc0"
    loader.answer(request(0xD8, 0x300000, length=2))
    assert flash.read(0x300000, 5) == b"\xff\xffdel"


def test_damaged_requests_get_a_reply():
    random, loader = np.random.default_rng(0), isp.Loader(Flash())
    loader.answer(request(0xC5))
    for _ in range(500):
        damaged = bytearray(request(0xD4, int(random.integers(2**32)), b"data"))
        damaged[random.integers(1, len(damaged))] = random.integers(256)
        assert loader.answer(bytes(damaged[: random.integers(1, 30)]))[2] in list(isp.Status)


def test_mpremote_copies_lists_and_runs(tmp_path):
    content = bytes(range(256)) * 5
    (tmp_path / "a.bin").write_bytes(content)
    hardware = Hardware()
    with booted(hardware) as board:
        copying = "fs", "cp", tmp_path / "a.bin", ":a.bin", "+", "fs", "cp", ":a.bin", tmp_path / "b.bin"
        printed = mpremote(board.port, *copying, "+", "fs", "ls", "+", "eval", "6 * 7")
    assert hardware.spiffs.files["a.bin"] == (tmp_path / "b.bin").read_bytes() == content
    assert "1280 a.bin" in printed and printed.split()[-1] == "42"


def test_a_looping_boot_script_holds_up_a_soft_reset_and_not_mpremote_resume():
    with booted(Hardware(), [Fault.LOOPING_BOOT]) as board:
        assert mpremote(board.port, "resume", "eval", "1 + 1").strip() == "2"
        with serial.Serial(board.port, timeout=10) as line:
            line.write(b"\x01\x04")
            assert line.read_until(b"init end\r\n").endswith(b"init end\r\n")
            line.timeout = 1
            assert line.read(1) == b""


def test_the_friendly_prompt_evaluates_lines():
    with booted(Hardware()) as board, serial.Serial(board.port, timeout=10) as line:
        line.write(b"x = 20\rx + 23\b2\r1 / 0\r")
        assert b"\r\n42\r\n>>> " in line.read_until(b"ZeroDivisionError")


def test_a_board_whose_firmware_was_written_over_is_dead():
    hardware = Hardware()
    StandIn(hardware)
    hardware.flash.write(0x200000, b"a model")
    with StandIn(hardware) as board, serial.Serial(board.port, timeout=1) as line:
        line.write(b"\r\x03\x01")
        assert (line.read(1), board.firmware_intact) == (b"", False)
        line.timeout = 10
        line.write(isp.ROM_GREETING_FRAME)
        assert line.read(4) == b"\xc0\xc2\xe0\xc0"


def test_ctrl_c_waits_until_the_board_is_off(monkeypatch):
    """An emulated board writes its card as it stops, and crashes a process that ends under it."""
    stop, stopped = Console.stop, []
    monkeypatch.setattr(Console, "stop", lambda console: (time.sleep(0.2), stop(console), stopped.append(True)))
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt), StandIn(Hardware()) as board:
            threading.Timer(0.2, signal.pthread_kill, (threading.get_ident(), signal.SIGINT)).start()
            board.wait()
    finally:
        signal.signal(signal.SIGINT, previous)
    assert stopped and not Path(board.port).parent.exists()
