import struct

import numpy as np
import pytest

from firmware_sim.board.flash import Flash
from firmware_sim.emulator.bus import KPU_RAM, Crash
from firmware_sim.emulator.devices.card import SdCard
from firmware_sim.emulator.devices.flash import FlashChip
from firmware_sim.emulator.devices.screen import Screen
from firmware_sim.emulator.devices.sensors import Gc0328
from firmware_sim.emulator.fat import FolderDisk
from firmware_sim.formats import kmodel_v3 as v3
from firmware_sim.formats import kpu
from firmware_sim.k210 import load
from firmware_sim.k210.memory import Mapped
from firmware_sim.maixpy import pixels
from tests.support.kmodels import random_layer, v3_of
from tests.support.riscv import RESULTS, chip_with, poke, run

DMA, KPU, CAMERA, CAMERA_BUS, FLASH = 0x50000000, 0x40800000, 0x50430000, 0x502A0000, 0x54000000
FAST_GPIO, PIN_MATRIX, TIMERS, UART1 = 0x38001000, 0x502B0000, 0x502D0000, 0x50210000


def transfer(source, destination, count, size=4):
    control = size.bit_length() - 1 << 8
    return (DMA + 0x100, source), (DMA + 0x108, destination), (DMA + 0x110, count - 1), (DMA + 0x118, control)


@pytest.mark.parametrize(("byte_order", "expected"), [(0, b"dcbahgfe"), (1, b"abcdefgh")])
def test_dma_waits_for_a_flash_read_on_four_lanes(byte_order, expected):
    flash = Flash()
    flash.write(0x300000, b"abcdefgh")
    master = (FLASH, 2 << 22 | 3 << 10 | 31), (FLASH + 0xF4, 2 << 8 | 8 << 2), (FLASH + 0x118, byte_order)
    receiver = (FLASH + 4, 1), (FLASH + 8, 1), *transfer(FLASH + 0x60, RESULTS, 2), (DMA + 0x18, 0x101)
    command = (FLASH + 0x60, 0xEB), (FLASH + 0x60, 0x300000 << 8), (FLASH + 0x10, 1)
    chip = chip_with(poke(*master, *receiver, *command), flash=flash)

    assert run(chip)[0].to_bytes(8, "little") == expected
    assert chip.bus.devices[DMA].read(0x18) == 0


def test_programming_flash_only_clears_bits_until_it_is_erased():
    flash = Flash()
    chip = FlashChip(flash)
    for data in (b"\xf0\x0f", b"\x3c\x3c"):
        chip.exchange(b"\x02\x00\x1f\xff" + data, 0)
    assert chip.exchange(b"\x03\x00\x1f\xff", 2) == b"\x30\x0c"

    chip.exchange(b"\x20\x00\x10\x01", 0)
    assert flash.read(0x1FFF, 2) == b"\xff\x0c"


@pytest.mark.parametrize("seed", range(12))
def test_a_layer_behind_the_registers_is_the_simulators(seed):
    rng = np.random.default_rng(seed)
    shape = kpu.Map(3, 8, int(rng.choice([5, 20, 70])))
    layer, x = random_layer(rng, shape, 4, 1000, 1 + seed % 2), rng.integers(0, 256, (1, *shape), np.uint8)
    size, addresses = layer.geometry.output.size, (0x40200000, 0x40210000, 0x40220000)
    fields = dict(zip(("para_start_addr", "bwsx_base_addr", "active_addr"), addresses, strict=True))
    words = struct.unpack("<24I", layer.registers._replace(int_en=1, send_data_out=1, **fields).pack())
    queue = ((KPU + 4 * (number % 2), word) for number, word in enumerate(words))
    receiver = *transfer(KPU + 0x30, RESULTS, -(-size // 8), 8), (DMA + 0x18, 0x101)
    chip = chip_with(poke((KPU + 0x40, 1 - seed % 2), *receiver, *queue))
    contents = (*layer.blocks(), Mapped(0, shape).to_bytes(x).tobytes())
    for address, content in zip((*addresses, KPU_RAM + 4 * 64), contents, strict=True):
        chip.bus.memory(address, len(content), "the test")[:] = list(content)

    run(chip, 2)

    (expected,) = load(v3_of(v3.Conv(layer, 0), outputs=[(0, size)])).run(x)
    target = Mapped.at_line(1000, layer.geometry.output)
    lines = chip.bus.memory(KPU_RAM + target.start, target.stop - target.start, "the test")
    np.testing.assert_array_equal(target.from_bytes(lines[None]).reshape(1, -1), expected)
    np.testing.assert_array_equal(chip.bus.memory(RESULTS, size, "the test"), expected[0])
    assert chip.kpu.read(8) == 3


def test_a_layer_of_nonsense_is_a_crash():
    with pytest.raises(Crash, match="the KPU"):
        run(chip_with(poke(*[(KPU, 0x7FFFFFFF), (KPU + 4, 0x7FFFFFFF)] * 12)))


def test_the_camera_delivers_the_window_that_its_sensor_was_told():
    scene = np.random.default_rng(0).integers(0, 256, (240, 320, 3), np.uint8)
    config = 0b1111 | 16 // 8 << 12 | 4 << 20
    places = [(CAMERA + register, RESULTS + 64 * plane) for plane, register in enumerate((4, 8, 0xC, 0x28))]
    code = poke((CAMERA_BUS + 4, Gc0328.address))
    for register, value in ((0x17, 0), (0x52, 10), (0x54, 30), (0x17, 1)):
        code += poke((CAMERA_BUS + 0x10, register), (CAMERA_BUS + 0x10, value)) + "lw t0, 0x60(t0)\n"
    code += poke(*places, (CAMERA, config), (CAMERA + 0x20, 3 << 16))
    chip = chip_with(code, sensor=Gc0328, scene=lambda: scene)

    run(chip)

    window, memory = scene[:, ::-1][10:14, 30:46], chip.bus.memory(RESULTS, 320, "the test")
    np.testing.assert_array_equal(memory[:192].reshape(3, 4, 16), window.transpose(2, 0, 1))
    np.testing.assert_array_equal(
        memory[192:].view("<u2").reshape(-1, 2)[:, ::-1].ravel(), pixels.from_rgb(window).flat
    )


def test_nobody_answers_at_an_unused_i2c_address():
    code = poke((CAMERA_BUS + 4, 0x55), (CAMERA_BUS + 0x10, 0)) + "lw t0, 0x70(t0); sd t0, 0(s0)"

    assert run(chip_with(code))[0] == 1


def test_the_screen_shows_the_part_that_was_painted_and_turns_with_its_driver():
    is_data = False
    screen = Screen(lambda: is_data, lambda size: None)

    def send(command, data):
        nonlocal is_data
        for is_data, sent in enumerate((bytes([command]), data)):  # noqa: B007
            screen.exchange(sent, 0)

    send(0x2A, struct.pack(">HH", 40, 42))
    send(0x2B, struct.pack(">HH", 52, 53))
    send(0x2C, struct.pack(">6H", 0xF800, 0x07E0, 0x001F, 0, 0, 0xFFFF))
    assert (screen.take_image() // 255).tolist() == [np.eye(3).tolist(), [[0, 0, 0], [0, 0, 0], [1, 1, 1]]]
    assert screen.take_image() is None

    send(0x36, b"\x20")
    send(0x2A, struct.pack(">HH", 52, 52))
    send(0x2B, struct.pack(">HH", 40, 40))
    send(0x2C, bytes(2))
    assert screen.take_image().shape == (3, 2, 3)


def test_a_button_pulls_its_pin_low_and_interrupts_on_the_edge():
    changes = []
    mapping = (PIN_MATRIX + 4 * 16, 24 + 3), (PIN_MATRIX + 4 * 19, 0)
    code = poke(*mapping, (FAST_GPIO + 0x20, 1 << 3), (FAST_GPIO + 0xC, 1 << 5), (0x0C002004, 1 << 5), (0x0C000094, 1))
    chip = chip_with(code, on_output=lambda *change: changes.append(change))
    run(chip)
    gpio, plic = chip.bus.devices[FAST_GPIO], chip.bus.devices[0x0C000000]
    assert (gpio.read(0) >> 3 & 1, plic.read(0x200004), changes) == (1, 0, [(21, 1)])

    gpio.press({16})
    assert (gpio.read(0) >> 3 & 1, plic.read(0x200004)) == (0, 34 + 3)


def test_a_pin_that_is_pulled_down_rests_low_and_rises_with_its_button():
    chip = chip_with(poke((PIN_MATRIX + 4 * 19, 1 << 17 | 24 + 3)))
    run(chip)
    gpio = chip.bus.devices[FAST_GPIO]
    assert gpio.read(0) >> 2 & 3 == 0b01

    gpio.press({19})
    assert (gpio.read(0) >> 2 & 3, gpio.read(0x1C), gpio.read(0x24)) == (0b11, 1 << 3, 0)


def test_the_screens_data_line_is_the_one_lowered_for_its_first_command():
    gpio = chip_with().bus.devices[FAST_GPIO]
    levels = []
    for lines in (0b111, 0b101, 0b111, 0b011), (0b111,), (0b101,), (0b011,):
        for value in lines:
            gpio.write(0xC, value)
        levels.append(gpio.screen_takes_data())

    assert levels == [False, True, True, False]


def test_a_timer_expires_again_and_again():
    wait = f"li t0, {TIMERS}; wait: lw t1, 0xa0(t0); beq t1, zero, wait; lw t1, 0xa4(t0)"
    chip = chip_with(
        f"""{poke((TIMERS + 0x14, 13_000), (TIMERS + 0x1C, 3))} li a0, 5
        again: {wait}; addi a0, a0, -1; bne a0, zero, again; csrr t0, mcycle; sd t0, 0(s0)"""
    )

    assert run(chip)[0] / chip.system.cpu_hertz() == pytest.approx(0.005, rel=0.01)


def test_a_general_uart_keeps_its_divisor_off_the_line():
    setup = poke((UART1 + 0xC, 0x83), (UART1, 99), (UART1 + 4, 0), (UART1 + 0xC, 3), (UART1 + 4, 1))
    chip = chip_with(f"{setup} li t0, {UART1}; wait: lw t1, 0(t0); beq t1, zero, wait; sw t1, 0(t0)")
    run(chip)
    assert chip.uarts[0].listening

    chip.uarts[0].receive(b"A")
    run(chip)
    assert chip.uarts[0].take_sent() == b"A"


def test_the_card_reads_and_writes_sectors(tmp_path):
    disk = FolderDisk(tmp_path, {})
    card, sector = SdCard(disk), bytes(range(256)) * 2

    def command(number, argument, wanted):
        return card.exchange(b"\xff" + struct.pack(">BIB", 0x40 | number, argument, 1), wanted)

    assert command(24, 1, 1) + card.exchange(b"\xff\xfe" + sector + b"\xff\xff", 2) == b"\x00\x05\xff"
    answer = command(18, 0, 1 + 2 * 515)
    assert (answer[:2], answer[512:517], answer[517:-2]) == (b"\0\xfe", b"\x55\xaa\0\0\xfe", sector)
    assert (int.from_bytes(command(9, 0, 18)[9:12]) + 1) * 1024 == disk.sectors // 1024 * 1024
