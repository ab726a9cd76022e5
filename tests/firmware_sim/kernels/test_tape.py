import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from firmware_sim.kernels import tape


def doubled(x):
    result = tape.empty(x.shape, x.dtype)
    tape.do(np.add, x, x, result)
    return result


def test_later_runs_repeat_the_calls_alone_and_give_arrays_of_their_own():
    entered = []

    def function(x):
        entered.append(True)
        backwards = tape.call(np.flip, doubled(x))
        return tape.call(lambda y: [y.cumsum(), y + 1], backwards)

    run, inputs = tape.replayed(function), np.arange(20.0).reshape(5, 4)

    results = [run(x) for x in inputs]

    assert len(entered) == 2
    np.testing.assert_array_equal(results, [[(2 * x[::-1]).cumsum(), 2 * x[::-1] + 1] for x in inputs])


def test_memory_is_used_again_unless_a_view_still_shows_it():
    places = set()

    def function(x):
        places.clear()
        kept = doubled(x)[1:]
        for _ in range(10):
            x = doubled(x)
            places.add(x.ctypes.data)
            tape.keep_only([kept, x])
        return [kept, x[1:]]

    run = tape.replayed(function)

    for x in np.arange(12.0).reshape(3, 4):
        np.testing.assert_array_equal(run(x), [2 * x[1:], 1024 * x[1:]])
    assert len(places) == 2


def test_threads_that_are_in_a_run_together_share_no_memory():
    barrier = threading.Barrier(1)

    def function(x):
        result = doubled(x)
        tape.do(barrier.wait)
        return [result]

    run, inputs = tape.replayed(function), np.arange(12.0).reshape(3, 4)
    run(inputs[0])
    barrier = threading.Barrier(3, timeout=60)

    with ThreadPoolExecutor(3) as pool:
        for shift in range(3):
            np.testing.assert_array_equal(list(pool.map(run, inputs + shift)), 2 * (inputs + shift)[:, None])
