"""The places in a program where the engine needs help, found by their instructions.

Data may happen to look like such a place. That does no harm: the program is never changed, and data never runs.
"""

from collections.abc import Iterator
from enum import IntEnum
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from firmware_sim.kernels import Array

_SYSTEM, _BRANCH, _LOAD, _AUIPC, _OP_IMM, _OP_IMM_32 = 0x73, 0x63, 0x03, 0x17, 0x13, 0x1B
_LONGEST_POLL_BYTES = 12


class Csr(IntEnum):
    MIE = 0x304
    MCAUSE = 0x342
    MIP = 0x344
    MCYCLE = 0xB00
    CYCLE = 0xC00
    MHARTID = 0xF14


class CsrAccess(NamedTuple):
    end: int  # the offset of the next instruction
    csr: Csr
    destination: int
    writes: bool


class Landmarks(NamedTuple):
    accesses: list[CsrAccess]
    # The offsets of loops that only load and branch, and so wait for another core or an interrupt.
    polls: list[int]
    # Loops of a nop, a decrement and a branch: their offsets, and the registers that they count in.
    countdowns: list[tuple[int, int]]


@lru_cache(maxsize=2)
def find_landmarks(program: bytes) -> Landmarks:
    halves = np.frombuffer(program.ljust(len(program) // 2 * 2 + 4, b"\0"), "<u2").astype(np.int32)
    return Landmarks(list(_csr_accesses(halves)), sorted(set(_polls(halves))), list(_countdowns(halves)))


def _csr_accesses(halves: Array) -> Iterator[CsrAccess]:
    for index in np.flatnonzero(halves[:-1] & 0x7F == _SYSTEM).tolist():
        word = _word(halves, index)
        operation, source = word >> 12 & 3, word >> 15 & 31
        if operation and word >> 20 in list(Csr):
            yield CsrAccess(2 * index + 4, Csr(word >> 20), word >> 7 & 31, operation == 1 or source != 0)


def _countdowns(halves: Array) -> Iterator[tuple[int, int]]:
    # c.nop; c.addi or c.addiw of -1; c.bnez to the nop
    for index in np.flatnonzero((halves[:-2] == 1) & (halves[1:-1] & 0xD07F == 0x107D)).tolist():
        register = int(halves[index + 1]) >> 7 & 31
        if halves[index + 2] == 0xFC75 | register - 8 << 7:
            yield 2 * index, register


def _polls(halves: Array) -> Iterator[int]:
    low, high = halves[:-1], halves[1:]
    jumps_to_itself = (low == 0xA001) | ((low == 0x6F) & (high == 0))
    yield from (2 * np.flatnonzero(jumps_to_itself)).tolist()
    # Branches whose offset is -32 to -2: all of its upper bits are set.
    for index in np.flatnonzero((low & 0xFF == _BRANCH | 0x80) & (high >> 9 == 0x7F)).tolist():
        word = _word(halves, index)
        yield from _poll(halves, index, 32 - (word >> 7 & 0x1E), {word >> 15 & 31, word >> 20 & 31})
    for index in np.flatnonzero(low & 0xD067 == 0xD065).tolist():  # c.beqz and c.bnez
        half = int(halves[index])
        yield from _poll(halves, index, 32 - (half >> 2 & 6 | half >> 7 & 0x18), {8 + (half >> 7 & 7)})


def _poll(halves: Array, branch: int, length: int, tested: set[int]) -> Iterator[int]:
    """The loop's offset, if no pass through it leaves anything in a register for the next."""
    index, taken, written = branch - length // 2, set[int](), set[int]()
    if length > _LONGEST_POLL_BYTES or index < 0:
        return
    while index < branch:
        if not (operands := _operands(_word(halves, index))):
            return
        destination, source, size = operands
        taken |= {source} - written
        written.add(destination)
        index += size // 2
    if index == branch and tested & written and not taken & written:
        yield 2 * branch - length


def _operands(word: int) -> tuple[int, int, int] | None:
    """The destination, source and size of a load, or of arithmetic with a constant."""
    full, first, second = word >> 7 & 31, 8 + (word >> 7 & 7), 8 + (word >> 2 & 7)
    if word & 0x7F in (_LOAD, _OP_IMM, _OP_IMM_32):
        return full, word >> 15 & 31, 4
    if word & 0x7F == _AUIPC:
        return full, 0, 4
    if word & 0xC003 == 0x4000:  # c.lw and c.ld
        return second, first, 2
    if word & 0xC003 == 0x0001:  # c.addi and c.addiw
        return full, full, 2
    if word & 0xEC03 == 0x8801:  # c.andi
        return first, first, 2
    return None


def _word(halves: Array, index: int) -> int:
    return int(halves[index]) | int(halves[index + 1]) << 16
