import threading

import numpy as np
import pytest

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


def test_an_error_in_a_chunk_reaches_the_caller():
    with pytest.raises(ZeroDivisionError):
        batching.map_chunks(lambda chunk: 1 // 0, np.zeros(8), batching.CHUNK_BYTES)
