import threading

import numpy as np
import pytest
from threadpoolctl import ThreadpoolController

from firmware_sim import batching


@pytest.mark.parametrize("samples", [0, 1, 4, 5, 23])
@pytest.mark.parametrize("threads", [1, 3])
def test_chunks_are_bounded_and_give_the_result_of_the_whole(samples, threads):
    batch, sizes, workers = np.arange(samples * 2).reshape(samples, 2), [], set()

    def function(chunk):
        sizes.append(len(chunk))
        workers.add(threading.get_ident())
        return [chunk * 2, chunk.sum(axis=1, dtype=np.float32)]

    with batching.threads(threads):
        doubled, sums = batching.map_chunks(function, batch, batching.CHUNK_BYTES // 4)

    np.testing.assert_array_equal(doubled, batch * 2, strict=True)
    np.testing.assert_array_equal(sums, batch.sum(axis=1, dtype=np.float32), strict=True)
    assert max(sizes) <= 4
    assert len(workers) <= threads


@pytest.mark.parametrize("samples", [1, 8])
def test_blas_has_one_thread_during_a_run_and_its_own_number_after(samples):
    blas = ThreadpoolController().select(user_api="blas")
    batch = np.zeros(samples)

    def counts():
        return [library.num_threads for library in blas.lib_controllers]

    def function(chunk):
        # A run that starts and ends within another must not end the limit.
        batching.map_chunks(lambda inner: [inner], batch[:1], 1)
        return [np.full(len(chunk), min(counts(), default=1))]

    with blas.limit(limits=2):
        before = counts()
        (during,) = batching.map_chunks(function, batch, batching.CHUNK_BYTES)
        assert (during.max(), counts()) == (1, before)


def test_an_error_in_a_chunk_reaches_the_caller():
    with pytest.raises(ZeroDivisionError):
        batching.map_chunks(lambda chunk: 1 // 0, np.zeros(8), batching.CHUNK_BYTES)
