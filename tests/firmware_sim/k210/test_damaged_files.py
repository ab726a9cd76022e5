import math
import random
import struct
import tracemalloc

import numpy as np
import pytest

import firmware_sim
from firmware_sim import FirmwareError, k210
from firmware_sim.formats import kfpkg
from firmware_sim.formats import kmodel_v3 as v3
from firmware_sim.formats.kpu import Map
from tests.support.damage import damage
from tests.support.kmodels import copy_layer, floats_in, random_v3, v3_of
from tests.support.v4_cases import CASES

MAP, SAME = Map(2, 4, 4), v3.Rescale(0, 1, 0)
FLOAT_LAYERS = v3_of(
    v3.FullyConnected(0, 128, 1, 32, 0, np.ones(32), np.ones(32)),
    v3.Add(128, 128, 256, 32),
    v3.AveragePool(256, 0, MAP, MAP, (3, 3), (1, 1), (1, 1)),
    v3.ResizeNearest(0, 128, MAP, (4, 4)),
    v3.Flatten(128, 0, MAP),
    v3.L2Normalization(0, 0, 32),
    v3.Quantize(0, 128, 32, 0.1, 0),
    v3.QuantizedAdd(128, 128, 0, 32, SAME, SAME, SAME),
    v3.ChannelwiseDequantize(0, 128, 2, 16, np.ones((2, 2))),
    v3.GlobalAveragePool(128, 0, 16, 2),
    v3.Concat(128, (v3.Span(0, 4), v3.Span(4, 4))),
    v3.Softmax(128, 0, 2),
    outputs=[(0, 8)],
)
FILES = {
    "v3": [v3.dumps(random_v3(np.random.default_rng(seed))) for seed in range(6)],
    "v3 floats": [FLOAT_LAYERS],
    "v4": [case.data for case in CASES],
    "kfpkg": [kfpkg.dumps([kfpkg.Entry(0x300000, "m.kmodel", FLOAT_LAYERS)])],
}


def use(data):
    findings = k210.check(data, strict=True)
    try:
        model = firmware_sim.load(data)
    except FirmwareError as error:
        assert str(error)
        assert findings
        return
    k210.describe(data)
    if math.prod(model.input.shape) < 2**14:
        batch = np.ones((2, *model.input.shape), model.input.dtype)
        assert [output.shape[1:] for output in model.run(batch)] == [port.shape for port in model.outputs]
        assert len(model.trace(batch)) == len(model.file.layers)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("kind", "count"), [("v3", 300), ("v3 floats", 500), ("v4", 3000), ("kfpkg", 500)])
def test_a_damaged_file_runs_or_is_explained(kind, count):
    rng = random.Random(0)
    for number in range(count):
        use(damage(FILES[kind][number % len(FILES[kind])], rng))


@pytest.mark.parametrize(
    "data",
    [
        v3_of(floats_in(1), outputs=[(0, 4)], main_memory=2**32 - 1),
        v3_of(floats_in(1), v3.ResizeNearest(0, 64, Map(1, 1, 1), (2**30, 2**30)), outputs=[(0, 4)]),
        v3_of(v3.Conv(copy_layer(MAP), 0), *[v3.Softmax(0, 0, 2**24)] * 50, outputs=[(0, 4)], main_memory=2**26),
        struct.pack("<7I", 3, 1, 0, 2**32 - 1, 0, 0, 0),
        b"LDMK" + struct.pack("<9I", 4, 0, 1, 2**32 - 8, 0, 1, 0, 0, 0),
    ],
    ids=["main memory", "tensor", "work", "layers", "constants"],
)
def test_a_huge_size_is_refused_before_allocating(data):
    tracemalloc.start()
    with pytest.raises(FirmwareError):
        firmware_sim.load(data)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()

    assert peak < 2**22
