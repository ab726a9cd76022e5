"""Small kmodels for tests, put together by hand or at random."""

import numpy as np

from firmware_sim.formats import kmodel_v3 as v3
from firmware_sim.formats import kmodel_v4 as v4
from firmware_sim.formats import kpu

IDENTITY = kpu.Activation.of([(0, 1025, 20, 0)])


def copy_layer(shape, source_line=0, target_line=1000, pool=kpu.Pool.NONE, picks=None):
    """Output channel i repeats input channel picks[i]."""
    picks = list(range(shape.channels) if picks is None else picks)
    weights = 128 + 64 * np.eye(shape.channels, dtype=np.uint8)[picks][..., None, None]
    registers = kpu.Registers.derive(kpu.Geometry(shape, len(picks), pool=pool), source_line, target_line, 0, 128)
    norm = kpu.BatchNorm(*(np.full(len(picks), value) for value in (2**19 - 512, 0, 15)))
    return kpu.Layer(registers, weights, norm, IDENTITY)


def random_activation(rng):
    if rng.random() < 0.6:
        return kpu.Activation.of([(0, int(rng.choice([1024, 1025, 777])), 20, 0)])
    starts = np.sort(rng.integers(-100_000, 300_000, rng.integers(1, 16))).tolist()
    return kpu.Activation.of([(start, rng.integers(0, 3000), 20, rng.integers(0, 200)) for start in starts])


def random_layer(rng, shape, source_line, target_line, weight_bytes=1):
    """Dense, sparse or copying, with any pooling that leaves a map."""
    depthwise, kernel = bool(rng.random() < 0.3), int(rng.choice([1, 3]))
    pools = [pool for pool in kpu.Pool if min(shape[1:]) >= pool.stride]
    pool = pools[rng.integers(len(pools))] if rng.random() < 0.5 else kpu.Pool.NONE
    outputs = shape.channels if depthwise else int(rng.integers(1, 10))
    geometry = kpu.Geometry(shape, outputs, kernel, depthwise, pool, weight_bytes)
    top, count, dtype = 256**weight_bytes, geometry.weights_per_output, f"u{weight_bytes}"
    if rng.random() < 0.3:
        weights = 128 + 64 * np.eye(count, dtype=dtype)[rng.integers(count, size=outputs)]
        registers = kpu.Registers.derive(geometry, source_line, target_line, 0, 128)._replace(pad_value=7)
        norm = kpu.BatchNorm(*(np.full(outputs, value) for value in (2**19 - 512, 0, 15)))
        return kpu.Layer(registers, weights.reshape(geometry.weights_shape), norm, IDENTITY)
    zero = int(rng.integers(top // 3, 2 * top // 3))
    weights = rng.integers(0, top, geometry.weights_shape).astype(dtype)
    if rng.random() < 0.5:
        weights[:, rng.random(weights.shape[1:]) < 0.6] = zero
    registers = kpu.Registers.derive(geometry, source_line, target_line, rng.integers(256), zero)
    if rng.random() < 0.2:
        registers = registers._replace(shr_x=3, arg_x=8 * registers.arg_x + 3, shr_w=2, arg_w=4 * registers.arg_w - 1)
    mul = rng.uniform(-0.1, 1, outputs).clip(-1 if rng.random() < 0.2 else 0) * 2**27 / top / count**0.5
    norm = kpu.BatchNorm(mul.astype(int), rng.integers(50_000, 200_000, outputs), np.full(outputs, 15))
    return kpu.Layer(registers, weights, norm, random_activation(rng))


def random_v3(rng):
    """A chain of layers whose addresses are mostly right, and sometimes a little off."""

    def nudge():
        return int(rng.integers(1, 9)) if rng.random() < 0.15 else 0

    weight_bytes = 2 if rng.random() < 0.15 else 1
    shape = kpu.Map(int(rng.integers(1, 6)), int(rng.integers(4, 10)), int(rng.choice([4, 7, 12, 17, 33, 64])))
    layers, line, half = [], 0, 8192
    for _ in range(rng.integers(1, 4)):
        target = 1000 - line
        first = random_layer(rng, shape, line + nudge(), target, weight_bytes)
        layers.append(v3.Conv(first, 0))
        shape, line, route = first.geometry.output, target, rng.integers(5)
        if route == 0:
            pairs = [tuple(rng.integers(low, 3, 2).tolist()) for low in (1, 1, 0)]
            padding = tuple(amount - (extent > 1) for amount, extent in zip(pairs[2], shape[1:], strict=True))
            size = (
                (extent + pad - 1) // step + 1 for extent, pad, step in zip(shape[1:], padding, pairs[1], strict=True)
            )
            before, shape = shape, kpu.Map(shape.channels, *size)
            layers.append(v3.QuantizedMaxPool(nudge(), half, before, shape, *pairs[:2], padding))
            layers.append(v3.Requantize(half, half, shape.size, rng.permutation(256).astype(np.uint8)))
            layers.append(v3.Upload(half, line, shape))
        elif route == 1:
            shape = kpu.Map(shape.channels, 4, 4)
            layers += [v3.RemovePadding(nudge(), half, shape.channels), v3.AddPadding(half, line, shape.channels)]
        elif route == 2:
            # A second map right behind the first, and then both as one.
            layers.append(v3.Upload(0, line + shape.lines, shape))
            shape = shape._replace(channels=shape.channels + shape.channels + -shape.channels % shape.channels_per_line)
    last = random_layer(rng, shape, line, 1000 - line, weight_bytes)
    size = last.geometry.output.size
    start = int(rng.integers(size)) if rng.random() < 0.7 else 0
    output = v3.Span(start, int(rng.integers(1, size - start + 1)) if start else size)
    return v3.KModel((*layers, v3.Conv(last, 0)), (output,), 2**16)


def v3_of(*layers, outputs, main_memory=2**14):
    return v3.dumps(v3.KModel(layers, tuple(v3.Span(*output) for output in outputs), main_memory))


def floats_in(count):
    """A first layer that only puts the input at address 0."""
    return v3.FullyConnected(0, 0, count, 0, 0, np.zeros((0, count)), np.zeros(0))


def place(start, array, memory=v4.Memory.MAIN):
    return v4.Range(memory, v4.DataType.UINT8 if array.dtype == np.uint8 else v4.DataType.FLOAT32, start, array.nbytes)


def v4_of(*nodes, source, shape, outputs, constants=b""):
    return v4.dumps(v4.KModel(nodes, (source,), (shape,), tuple(outputs), 2**15, constants))
