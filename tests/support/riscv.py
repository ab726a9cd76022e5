"""Just enough of an RV64 assembler for the emulator's tests, and a chip to run the result on."""

import re
import struct

import numpy as np

from firmware_sim.board.flash import Flash
from firmware_sim.emulator.chip import Chip, Parts
from firmware_sim.emulator.devices.sensors import Ov2640

RESULTS = 0x40100000  # where programs store what a test is to see; s0 points to it
_REGISTERS = ["zero", "ra", "sp", "gp", "tp", "t0", "t1", "t2", "s0", "s1", "a0", "a1", "a2", "a3", "a4", "a5"]
_CSRS = {"mstatus": 0x300, "mie": 0x304, "mtvec": 0x305, "mepc": 0x341, "mcause": 0x342, "mip": 0x344}
_CSRS |= {"mcycle": 0xB00, "mhartid": 0xF14}
_WHOLE = {"ecall": 0x73, "mret": 0x30200073, "wfi": 0x10500073, "ret": 0x8067}
_WIDTHS, _BRANCHES = {"w": 2, "d": 3}, {"beq": 0, "bne": 1, "bltu": 6}
_TWO_WORDS = ("li", "la")


def _i(opcode, function, target, source, value):
    return opcode | target << 7 | function << 12 | source << 15 | (value & 0xFFF) << 20


def _s(opcode, function, first, second, value):
    return opcode | (value & 31) << 7 | function << 12 | first << 15 | second << 20 | (value >> 5 & 127) << 25


def _encode(name, operands, here):
    match name, *operands:
        case "li" | "la", target, value:
            opcode, value = (0x37, value) if name == "li" else (0x17, value - here)
            return [opcode | target << 7 | value + 0x800 & 0xFFFFF000, _i(0x13, 0, target, target, value)]
        case "addi", target, source, value:
            return [_i(0x13, 0, target, source, value)]
        case "sub", target, first, second:
            return [_i(0x33, 0, target, first, 0x400 | second)]
        case "lw" | "ld", target, offset, base:
            return [_i(0x03, _WIDTHS[name[1]], target, base, offset)]
        case "sw" | "sd", source, offset, base:
            return [_s(0x23, _WIDTHS[name[1]], base, source, offset)]
        case "beq" | "bne" | "bltu", first, second, label:
            jump = label - here
            return [_s(0x63, _BRANCHES[name], first, second, jump & 0x7FE | jump >> 11 & 1 | jump >> 1 & 0x800)]
        case "j", label:
            return _encode("beq", [0, 0, label], here)
        case "csrr", target, csr:
            return [_i(0x73, 2, target, 0, csr)]
        case "csrw" | "csrs", csr, source:
            return [_i(0x73, 1 + (name == "csrs"), 0, source, csr)]
        case "word", value:
            return [value]
    return [_WHOLE[name]]


def assemble(text):
    """Statements end at a semicolon or with their line. `li` takes up to 31 bits, and `word` a raw instruction."""
    names, statements, size = {name: number for number, name in enumerate(_REGISTERS)} | _CSRS, [], 0
    for statement in re.split(r"[;\n]|(?<=:)", text):
        name, *operands = re.findall(r"[-\w:]+", statement) or [""]
        if name.endswith(":"):
            names[name[:-1]] = size
        elif name:
            statements.append((name, operands, size))
            size += 8 if name in _TWO_WORDS else 4
    words = []
    for name, operands, here in statements:
        words += _encode(name, [names[each] if each in names else int(each, 0) for each in operands], here)
    return struct.pack(f"<{len(words)}I", *words)


def chip_with(first="", second="", **parts):
    """Each core runs its code, and then rests."""
    program = assemble(
        f"li s0, {RESULTS}; csrr t0, mhartid; bne t0, zero, second\n{first}\nrest: wfi; j rest\n"
        f"second: {second}\nj rest"
    )
    parts = {"flash": Flash(), "sensor": Ov2640, "scene": lambda: np.zeros((1, 1, 3), np.uint8)} | parts
    return Chip(program, Parts(**parts))


def run(chip, steps=20):
    """The first doublewords at RESULTS."""
    for _ in range(steps):
        chip.step()
    return chip.bus.memory(RESULTS, 64, "the test").view("<u8").tolist()


def poke(*writes):
    """Code that stores words, given as (address, value)."""
    return "".join(
        f"li t0, {address}; li t1, {value - (value >> 31 << 32)}; sw t1, 0(t0)\n" for address, value in writes
    )


def firmware_of(text):
    """A file that passes for firmware. Its first instruction jumps to offset 24."""
    return bytes.fromhex("21a8efbeadde").ljust(24, b"\0") + assemble(text) + b"MicroPython\0"
