"""Small kmodels of every layer type and opcode, from floats to floats, and the record of what MaixPy makes of them."""

from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from firmware_sim.formats import kmodel_v3 as v3
from firmware_sim.formats import kmodel_v4 as v4
from firmware_sim.formats import kpu
from tests.support import v3_cases, v4_cases
from tests.support.kmodels import copy_layer, floats_in, place, random_layer, v3_of, v4_of

RECORD = Path(__file__).with_name("firmware_outputs.npz")
# Addresses that the cases leave alone, for bytes on their way in and out as floats.
_IN, _OUT = 2**13, 2**14
_SHAPE = v3_cases.SHAPE


class Trial(NamedTuple):
    data: bytes
    x: np.ndarray
    output: np.ndarray | None = None


def recorded():
    with np.load(RECORD) as record:
        names = [key.removesuffix(".kmodel") for key in record if key.endswith(".kmodel")]
        return {
            name: Trial(record[f"{name}.kmodel"].tobytes(), record[f"{name}.x"], record[f"{name}.y"]) for name in names
        }


def generated():
    trials = {}
    for version, cases in ((3, _v3_trials()), (4, _v4_trials())):
        for number, (layer, trial) in enumerate(cases):
            trials[f"v{version}-{number:02}-{type(layer).__name__}"] = trial
    return trials


def _v3(x, result, *layers):
    """The layers take x from address 0, and leave something of the result's type and size at v3_cases.AT."""
    before, after, output = [floats_in(x.size)], [], (v3_cases.AT, result.nbytes)
    if x.dtype == np.uint8:
        before = [v3.FullyConnected(_IN, 0, x.size, 0, 0, np.zeros((0, x.size)), []), v3.Quantize(_IN, 0, x.size, 1, 0)]
    if result.dtype == np.uint8:
        after, output = [v3.Dequantize(v3_cases.AT, _OUT, result.size, 1, 0)], (_OUT, 4 * result.size)
    return layers[-1], Trial(v3_of(*before, *layers, *after, outputs=[output], main_memory=2**15), x.astype(np.float32))


def _v3_trials():
    rng, at, codes = np.random.default_rng(3), v3_cases.AT, v3_cases.BYTES[0]
    for layer, x, expected in v3_cases.CASES:
        yield _v3(x[0], expected[0], layer)
    halves = np.arange(-4, 44, dtype=np.float32) * 6.5
    yield _v3(halves, codes, v3.Quantize(0, at, 48, 1, 0))
    rescales = v3.Rescale(-128, 3, 0), v3.Rescale(-100, 5, 0), v3.Rescale(128, 1, 3)
    yield _v3(codes, codes[0], v3.QuantizedAdd(0, 24, at, 24, *rescales))
    yield _v3(codes, codes, v3.Requantize(0, at, 48, rng.permutation(256).astype(np.uint8)))
    yield _v3(codes, codes[:, :2, :3], v3.QuantizedMaxPool(0, at, _SHAPE, kpu.Map(2, 2, 3), (3, 3), (2, 2), (1, 1)))
    vector = v3.AddPadding(0, 0, 48), v3.Conv(copy_layer(kpu.Map(48, 4, 4)), 2048), v3.RemovePadding(2048, at, 48)
    yield _v3(codes, codes, *vector)
    # The driver lays out maps of each of these widths differently.
    for width in (6, 20, 40, 64):
        x = rng.integers(0, 256, (2, 4, width), np.uint8)
        layer = random_layer(rng, kpu.Map(*x.shape), 0, 1000)
        while layer.geometry.problems() or layer.geometry.output.size > 1024:
            layer = random_layer(rng, kpu.Map(*x.shape), 0, 1000)
        # MaixPy does not copy the last byte of a map that is 64 wide.
        result = np.zeros(layer.geometry.output.size - 1, np.uint8)
        yield _v3(x, result, v3.Upload(0, 0, kpu.Map(*x.shape)), v3.Conv(layer, at))


def _v4(x, nodes, target, constants=b""):
    floats, before, after, output = x.astype(np.float32), [], [], target
    source = place(_IN if x.dtype == np.uint8 else 0, floats)
    if x.dtype == np.uint8:
        before = [v4.Quantize(source, place(0, x), 0, 1)]
    if target.datatype is v4.DataType.UINT8:
        output = place(_OUT, np.zeros(target.size, np.float32))
        after = [v4.Dequantize(target, output, 0, 1)]
    shape = (1, 1, 1, x.size)
    data = v4_of(*before, *nodes, *after, source=source, shape=shape, outputs=[output], constants=constants)
    return nodes[-1], Trial(data, floats)


def _v4_trials():
    for case in v4_cases.CASES:
        file = v4.loads(case.data)
        x, variants = case.x, [case.node]
        if isinstance(case.node, v4.Unary | v4.Broadcast):
            variants = [replace(case.node, op=op) for op in type(case.node.op)]
        if isinstance(case.node, v4.Unary):
            x = np.abs(x) * 3  # within the domain of all of them
        for node in variants:
            yield _v4(x, [*file.layers[:-1], node], file.outputs[0], file.constants)
    halves = np.arange(7, dtype=np.float32) + 0.5
    target = place(4096, halves.astype(np.uint8))
    yield _v4(halves, [v4.Quantize(place(0, halves), target, 0, 1)], target)


def classifier_of_size(size):
    """A kmodel v3 of a 96x96 image that is within 2 KiB below this many bytes, nearly all of them unused weights."""
    image, pooled = kpu.Map(3, 96, 96), 3 * 24 * 24
    count = (size - 2048) // (4 * 256 + 4)
    layers = (
        v3.Conv(copy_layer(image, pool=kpu.Pool.MAX_4), 0),
        v3.Dequantize(0, 2048, pooled, 1 / 255, 0),
        v3.FullyConnected(2048, 2**14, 256, count, 0, np.zeros((count, 256)), np.zeros(count)),
        v3.Softmax(2048, 0, 10),
    )
    return v3_of(*layers, outputs=[(0, 40)], main_memory=2**16)
