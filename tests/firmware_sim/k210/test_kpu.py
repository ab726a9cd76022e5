import numpy as np
import pytest

import firmware_sim
from firmware_sim import k210
from firmware_sim.formats import kmodel_v3 as v3
from firmware_sim.formats import kpu
from firmware_sim.k210.activation import Staircase
from firmware_sim.k210.kpu import KpuLayer
from firmware_sim.k210.memory import JUNK
from firmware_sim.kernels.rescaling import MANY_SUMS
from tests.support import slow_kpu
from tests.support.kmodels import copy_layer, random_activation, random_layer, random_v3, v3_of


def images(rng, model, count):
    return rng.integers(0, 256, (count, *model.input.shape), np.uint8)


@pytest.mark.parametrize("seed", range(150))
def test_a_random_program_equals_real_byte_arrays(seed):
    rng = np.random.default_rng(seed)
    file = random_v3(rng)
    data = v3.dumps(file)
    model = firmware_sim.load(data)
    batch = images(rng, model, 5)

    (output,) = model.run(batch)

    # The first single sample is computed, the second recorded, and the others replayed.
    np.testing.assert_array_equal([model.run(sample[None])[0][0] for sample in batch], output, strict=True)
    (expected,) = slow_kpu.run_model(file, batch[3], lambda size: np.full(size, JUNK, np.uint8))
    np.testing.assert_array_equal(output[3], expected, strict=True)
    if not any("written" in finding.message or "last byte" in finding.message for finding in k210.check(data)):
        (with_other_junk,) = slow_kpu.run_model(file, batch[3], lambda size: rng.integers(0, 256, size, np.uint8))
        np.testing.assert_array_equal(with_other_junk, expected)


@pytest.mark.parametrize("seed", range(20))
def test_trace_gives_the_whole_map_even_if_the_output_needs_one_byte(seed):
    rng = np.random.default_rng(seed)
    layer = random_layer(rng, kpu.Map(3, 9, 18), 0, 500)
    model = firmware_sim.load(v3_of(v3.Conv(layer, 0), outputs=[(0, 1)]))
    batch = images(rng, model, 2)

    np.testing.assert_array_equal(model.trace(batch)[0][1], slow_kpu.run_layer(layer, batch[1]), strict=True)


@pytest.mark.parametrize("seed", range(10))
def test_the_staircase_is_the_table_at_and_around_every_step(seed):
    rng = np.random.default_rng(seed)
    table = random_activation(rng)
    staircase = Staircase(table)
    v = np.concatenate([staircase.edges, staircase.edges - 1, table.x_start[1:], rng.integers(-(2**19), 2**19, 1000)])

    assert staircase(v).tolist() == [slow_kpu.activate(table, value) for value in v.tolist()]


@pytest.mark.parametrize("seed", range(30))
def test_the_fast_output_stages_equal_the_definition(seed):
    rng = np.random.default_rng(seed)
    unit = KpuLayer(random_layer(rng, kpu.Map(24, 4, 4), 0, 500))
    lowest, highest = unit.sum_range
    sums = rng.integers(lowest // 2, highest // 2 + 1, (MANY_SUMS, len(lowest)))

    # Few sums and many take different methods.
    for parts in (1, 16):
        results = [unit.output_stage(part.astype(np.float32)) for part in np.split(sums, parts)]
        np.testing.assert_array_equal(np.concatenate(results), unit.output_stage.exactly(sums))


def test_sums_beyond_float32_stay_exact():
    weights = np.full((1, 1024, 3, 3), 255, np.uint8)
    registers = kpu.Registers.derive(kpu.Geometry(kpu.Map(1024, 4, 4), 1, 3), 0, 2000, 0, 0)
    norm = kpu.BatchNorm(np.array([1]), np.array([100 - 9216 * 255 * 255]), np.array([0]))
    weights[0, 0, 1, 1] = 254
    layer = kpu.Layer(registers, weights, norm._replace(add=norm.add + 255), kpu.Activation.of([(0, 1, 0, 0)]))

    (output,) = firmware_sim.load(v3_of(v3.Conv(layer, 0), outputs=[(5, 1)])).run(
        np.full((1, 1024, 4, 4), 255, np.uint8)
    )

    assert output.tolist() == [[100]]


def test_maixpy_loses_the_last_byte_of_a_map_that_fills_its_lines():
    data = v3_of(v3.Conv(copy_layer(kpu.Map(1, 4, 64)), 0), outputs=[(0, 256)])

    (output,) = firmware_sim.load(data).run(np.arange(256, dtype=np.uint8).reshape(1, 1, 4, 64))

    assert output[0].tolist() == [*range(255), JUNK]
