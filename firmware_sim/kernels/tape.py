"""Records the NumPy calls of one run, on buffers that stay, so that later runs only repeat those calls.

On one sample, making arrays and views costs as much as the arithmetic. A function that is *taped* takes its memory
from `empty` and writes to it only through `do` and `call`. The rest of it is not repeated, so it may make views, but
it may neither copy values nor look at them. While nothing is recording, all of these are plain calls.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from contextvars import ContextVar
from functools import partial
from typing import Any, TypeVar, cast

import numpy as np
from numpy.typing import DTypeLike

from firmware_sim.kernels import Array

Run = Callable[[Array], Sequence[Array]]
Result = TypeVar("Result", bound=Array | Sequence[Array])

# Arithmetic on vectors that straddle two cache lines takes half as long again.
_CACHE_LINE = 64
# Up to this many channels, copying each on its own is faster than NumPy's loop along the last axis.
_FEW_CHANNELS = 4
_FEW_ELEMENTS = 256


class taped(partial[Result]):
    """Tells `call` that a function is taped."""


class _Tape:
    def __init__(self) -> None:
        self.calls: list[Callable[[], object]] = []
        self.busy: dict[int, Array] = {}  # blocks of memory, by id
        self.free: list[Array] = []  # the smallest first

    def block(self, size: int) -> Array:
        at = next((at for at, block in enumerate(self.free) if len(block) >= size), None)
        block = np.empty(1 << size.bit_length(), np.uint8) if at is None else self.free.pop(at)
        self.busy[id(block)] = block
        return block


_recording: ContextVar[_Tape | None] = ContextVar("recording", default=None)


def aligned(shape: Sequence[int], dtype: DTypeLike, tape: _Tape | None = None) -> Array:
    """An empty array that starts on a cache line. By default no tape hands it out again, so it can hold constants."""
    size = math.prod(shape) * np.dtype(dtype).itemsize + _CACHE_LINE
    block = tape.block(size) if tape else np.empty(size, np.uint8)
    return np.ndarray(shape, dtype, block, -block.ctypes.data % _CACHE_LINE)


def empty(shape: Sequence[int], dtype: DTypeLike) -> Array:
    tape = _recording.get()
    return aligned(shape, dtype, tape) if tape else np.empty(shape, dtype)


def do(function: Callable[..., object], *arguments: object, **options: object) -> None:
    """Calls a function that writes its result into one of its arguments."""
    function(*arguments, **options)
    if tape := _recording.get():
        tape.calls.append(partial(function, *arguments, **options))


def call(function: Callable[..., Result], *arguments: object) -> Result:
    """Calls a function that writes to no argument. Unless it is marked as taped, all of it is repeated."""
    tape = _recording.get()
    if not tape or isinstance(function, taped):
        return function(*arguments)
    result: Any = _with_tape(None, function, *arguments)
    if isinstance(result, list):
        targets = [empty(part.shape, part.dtype) for part in result]
        tape.calls.append(lambda: list(map(np.copyto, targets, function(*arguments))))
        list(map(np.copyto, targets, result))
        return cast(Result, targets)
    # A view follows what it shows.
    if _owner(result) not in tape.busy:
        first, result = result, empty(result.shape, result.dtype)
        tape.calls.append(lambda: result.__setitem__(..., function(*arguments)))
        result[...] = first
    return cast(Result, result)


def keep_only(live: Iterable[Array]) -> None:
    """Lets `empty` hand out again all memory but that of these arrays, so that a run stays in the cache."""
    if tape := _recording.get():
        dead = tape.busy.keys() - map(_owner, live)
        tape.free = sorted([*map(tape.busy.pop, dead), *tape.free], key=len)


def assign(target: Array, source: Array) -> None:
    """The source may be broadcast along all axes but the last."""
    short = target.ndim > 1 and target.shape[-1] <= _FEW_CHANNELS and target.size > _FEW_ELEMENTS
    if short and not (_in_rows(target) and _in_rows(source)):
        for channel in range(target.shape[-1]):
            do(target[..., channel].__setitem__, ..., source[..., channel])
    else:
        do(target.__setitem__, ..., source)


def copy(x: Array, dtype: DTypeLike | None = None) -> Array:
    result = empty(x.shape, dtype or x.dtype)
    assign(result, x)
    return result


def contiguous(x: Array, dtype: DTypeLike) -> Array:
    """It may be x itself."""
    return x if x.dtype == dtype and x.flags.c_contiguous else copy(x, dtype)


def full(shape: Sequence[int], value: float, dtype: DTypeLike) -> Array:
    result = empty(shape, dtype)
    # Filling bytes is several times faster.
    do((result if value else result.view(np.uint8)).fill, value)
    return result


def take(table: Array, index: Array) -> Array:
    """The index may be floats, which are truncated, and must lie within the table."""
    result = empty(index.shape, table.dtype)
    do(table.take, copy(index, np.intp), None, result, "wrap")  # the fastest mode
    return result


def replayed(function: Run) -> Run:
    """A taped function on arrays of one shape and type. It is recorded when it is called for the second time.

    Several threads may call the result at once, as each takes a recording for itself.
    """
    idle: list[Run] = []
    is_new = True

    def run(x: Array) -> Sequence[Array]:
        nonlocal is_new
        if is_new:
            is_new = False
            return function(x)
        try:
            replay = idle.pop()
        except IndexError:
            replay = _record(function, x)
        results = [result.copy() for result in replay(x)]
        idle.append(replay)
        return results

    return run


def _record(function: Run, example: Array) -> Run:
    tape = _Tape()
    given = aligned(example.shape, example.dtype, tape)
    given[...] = example
    results = _with_tape(tape, function, given)

    # The function's own error state is not recorded.
    @np.errstate(all="ignore")
    def replay(x: Array) -> Sequence[Array]:
        given[...] = x
        for recorded in tape.calls:
            recorded()
        return results

    return replay


def _with_tape(tape: _Tape | None, function: Callable[..., Result], *arguments: object) -> Result:
    token = _recording.set(tape)
    try:
        return function(*arguments)
    finally:
        _recording.reset(token)


def _owner(array: Any) -> int:
    while getattr(array, "base", None) is not None:
        array = array.base
    return id(array)


def _in_rows(x: Array) -> bool:
    """Whether NumPy can take the last two axes for one."""
    return bool(x.strides[-2] == x.shape[-1] * x.strides[-1])
