"""The simulator against outputs that were recorded from the released MaixPy, by tools/record_firmware.py."""

import numpy as np
import pytest

from firmware_sim import k210
from firmware_sim.formats import kmodel_v3 as v3
from firmware_sim.formats import kmodel_v4 as v4
from tests.support.firmware_cases import recorded

TRIALS = recorded()
# The firmware's C library does not round these correctly.
INEXACT = {v4.UnaryOp.COS, v4.UnaryOp.EXP, v4.UnaryOp.LOG, v4.UnaryOp.SIN}


def uses_libm(layer):
    return isinstance(layer, v3.Softmax | v3.Logistic | v4.Softmax) or (
        isinstance(layer, v4.Unary) and layer.op in INEXACT
    )


def test_the_record_covers_every_layer_type_and_opcode():
    used = {type(layer) for trial in TRIALS.values() for layer in k210.load(trial.data).file.layers}

    assert used == {*v3.TYPES.values(), *v4.OPCODES.values()}


@pytest.mark.parametrize("name", TRIALS)
def test_the_simulator_gives_the_firmwares_bits(name):
    trial = TRIALS[name]
    model = k210.load(trial.data)

    (output,) = model.run(trial.x.reshape(1, *model.input.shape))

    tolerance = 4e-7 if any(map(uses_libm, model.file.layers)) else 0
    np.testing.assert_allclose(output[0], trial.output, rtol=tolerance, strict=True)
