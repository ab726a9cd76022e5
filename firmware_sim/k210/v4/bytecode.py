"""The stack machine that v4 runs on each element, checked once and then run on whole arrays."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from firmware_sim.errors import FirmwareError
from firmware_sim.formats.kmodel_v4 import Instruction
from firmware_sim.formats.records import Reader
from firmware_sim.k210.v4.arithmetic import BINARY, UNARY, clamp
from firmware_sim.kernels import Array

STACK_DEPTH = 64


class _Operation(NamedTuple):
    pops: int
    pushes: int
    apply: Callable[..., list[Any]]  # from the input and what it pops, to what it pushes


def _push(value: Any) -> _Operation:
    return _Operation(0, 1, lambda x: [np.float32(value)])


def _call(function: Callable[..., Array], operands: int) -> _Operation:
    return _Operation(operands, 1, lambda x, *popped: [function(*popped)])


_OPERATIONS: dict[int, _Operation] = {
    Instruction.DUP: _Operation(1, 2, lambda x, top: [top, top]),
    Instruction.POP: _Operation(1, 0, lambda x, top: []),
    Instruction.LOAD_INPUT: _Operation(0, 1, lambda x: [x]),
    Instruction.LOAD_0: _push(0),
    Instruction.LOAD_1: _push(1),
    Instruction.CLAMP: _call(clamp, 3),
    Instruction.RETURN: _Operation(1, 1, lambda x, top: [top]),
    **{Instruction.UNARY + op: _call(function, 1) for op, function in UNARY.items()},
    **{Instruction.BINARY + op: _call(function, 2) for op, function in BINARY.items()},
}


class Bytecode:
    def __init__(self, code: bytes) -> None:
        self.operations: list[_Operation] = []
        self.returns = False
        reader, depth = Reader(code), 0
        while reader.position < len(code) and not self.returns:
            instruction = reader.take(1)[0]
            if instruction == Instruction.NOP:
                continue
            is_constant = instruction == Instruction.LOAD_CONSTANT
            operation = _push(reader.array("<f4", (1,))[0]) if is_constant else _OPERATIONS.get(instruction)
            if operation is None:
                raise FirmwareError(f"its bytecode has the unknown instruction {instruction:#04x}")
            if not 0 <= depth - operation.pops <= STACK_DEPTH - operation.pushes:
                raise FirmwareError(f"its bytecode runs off its stack at byte {reader.position - 1}")
            depth += operation.pushes - operation.pops
            self.operations.append(operation)
            self.returns = instruction == Instruction.RETURN

    def __call__(self, x: Array) -> Array:
        stack: list[Any] = []
        for operation in self.operations:
            kept = len(stack) - operation.pops
            stack[kept:] = operation.apply(x, *stack[kept:])
        return np.broadcast_to(stack[-1], x.shape)
