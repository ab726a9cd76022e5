"""Runs a function over a batch in chunks that bound memory, on all cores."""

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cached_property
from typing import Any

import numpy as np

from firmware_sim.kernels import Array
from firmware_sim.kernels.tape import Run, replayed

CHUNK_BYTES = 2**22

_thread_limit: ContextVar[int | None] = ContextVar("thread_limit", default=None)


class _SerialBlas:
    """While any thread is within this block, BLAS starts no threads of its own.

    They spin while they wait for each other, so on a busy machine they make a product many times slower.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._entries = 0
        self._settings: list[tuple[Any, int]] = []

    @cached_property
    def _libraries(self) -> Any:
        from threadpoolctl import ThreadpoolController

        return ThreadpoolController().select(user_api="blas").lib_controllers

    def __enter__(self) -> None:
        # The setting is the whole process's, so the first to enter changes it and the last to leave puts it back.
        with self._lock:
            if not self._entries:
                self._settings = [(library, n) for library in self._libraries if (n := library.num_threads) != 1]
                for library, _ in self._settings:
                    library.set_num_threads(1)
            self._entries += 1

    def __exit__(self, *exception: object) -> None:
        with self._lock:
            self._entries -= 1
            if not self._entries:
                for library, count in self._settings:
                    library.set_num_threads(count)


serial_blas = _SerialBlas()


@contextmanager
def threads(count: int) -> Iterator[None]:
    """Within this block, a batch runs on at most `count` threads."""
    token = _thread_limit.set(count)
    try:
        yield
    finally:
        _thread_limit.reset(token)


def batched(function: Run, sample_bytes: int) -> Callable[[Array], list[Array]]:
    """`map_chunks` for a taped function, which is replayed on single samples. On larger chunks that gains little."""
    single = replayed(function)
    return lambda batch: map_chunks(single if len(batch) == 1 else function, batch, sample_bytes)


def map_chunks(function: Run, batch: Array, sample_bytes: int) -> list[Array]:
    """`function(batch)`, for a thread-safe function that treats each sample alone.

    `sample_bytes` is about what one sample occupies while it is worked on.
    """
    largest = max(CHUNK_BYTES // max(sample_bytes, 1), 1)
    # A quarter of a chunk is not worth starting threads for.
    if len(batch) <= max(largest // 4, 1):
        with serial_blas:
            return list(function(batch))

    # Imported here, so that a single sample does not wait for it.
    from concurrent.futures import ThreadPoolExecutor

    # Once glibc has freed a large block, it stops handing each chunk's memory back only to fault it in again.
    np.empty(2**24, np.uint8)
    workers = _thread_limit.get() or cores()
    chunks = -(-len(batch) // (largest * workers)) * workers  # every worker gets as many
    size = max(-(-len(batch) // chunks), largest // 8)
    results: list[Array] = []
    allocation = threading.Lock()

    def work(start: int) -> None:
        parts = function(batch[start : start + size])
        with allocation:
            if not results:
                results.extend(np.empty((len(batch), *part.shape[1:]), part.dtype) for part in parts)
        for result, part in zip(results, parts, strict=True):
            result[start : start + size] = part

    with serial_blas, ThreadPoolExecutor(workers) as pool:
        list(pool.map(work, range(0, len(batch), size)))
    return results


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
