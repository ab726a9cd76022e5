"""Runs a function over a batch in chunks that bound memory, on all cores."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from typing import Any

import numpy as np

from firmware_sim.kernels import Array

CHUNK_BYTES = 2**21

_thread_limit: ContextVar[int | None] = ContextVar("thread_limit", default=None)


@contextmanager
def threads(count: int) -> Iterator[None]:
    """Within this block, a batch runs on at most `count` threads, and BLAS starts none of its own."""
    token = _thread_limit.set(count)
    try:
        with _blas().limit(limits=1, user_api="blas"):
            yield
    finally:
        _thread_limit.reset(token)


def map_chunks(function: Callable[[Array], Sequence[Array]], batch: Array, sample_bytes: int) -> list[Array]:
    """`function(batch)`, for a thread-safe function that treats each sample alone.

    `sample_bytes` is about what one sample occupies while it is worked on.
    """
    largest = max(CHUNK_BYTES // max(sample_bytes, 1), 1)
    # A quarter of a chunk is not worth starting threads for.
    if len(batch) <= max(largest // 4, 1):
        return list(function(batch))

    # Imported here, so that a single sample does not wait for them.
    from concurrent.futures import ThreadPoolExecutor
    from threading import Lock

    # Once glibc has freed a large block, it stops handing each chunk's memory back only to fault it in again.
    np.empty(2**24, np.uint8)
    workers = _thread_limit.get() or _cores()
    chunks = -(-len(batch) // (largest * workers)) * workers  # every worker gets as many
    size = max(-(-len(batch) // chunks), largest // 8)
    results: list[Array] = []
    allocation = Lock()

    def work(start: int) -> None:
        parts = function(batch[start : start + size])
        with allocation:
            if not results:
                results.extend(np.empty((len(batch), *part.shape[1:]), part.dtype) for part in parts)
        for result, part in zip(results, parts, strict=True):
            result[start : start + size] = part

    with _blas().limit(limits=1, user_api="blas"), ThreadPoolExecutor(workers) as pool:
        list(pool.map(work, range(0, len(batch), size)))
    return results


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@cache
def _blas() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()
