"""Stand-alone C against TFLite Micro itself, bit for bit, on this computer and on an emulated Cortex-M4."""

import numpy as np
import pytest

from edgednn.deploy.standalone.export import export_standalone
from edgednn.inference.resolving import resolve
from edgednn.targets.micro.standalone.lowering import LOWERINGS
from firmware_sim.formats import tflite
from firmware_sim.formats.tflite import Quantization
from firmware_sim.micro.geometry import RESHAPES
from firmware_sim.micro.operators import DEFINITIONS
from tests.support.c_programs import HAS_CROSS_COMPILER, SANITIZERS, CortexM, outputs_on_host
from tests.support.micro_cases import Case, random_model, samples_for
from tests.support.micro_networks import random_network, side_by_side
from tests.support.micro_oracle import run_in_tflite_micro

needs_cross_compiler = pytest.mark.skipif(not HAS_CROSS_COMPILER, reason="needs arm-none-eabi-gcc")


class Exported:
    def __init__(self, model, folder):
        (path := folder / "net.tflite").write_bytes(data := tflite.dumps(model))
        self.source, self.samples = export_standalone(resolve(path), folder).source, samples_for(model)
        outputs = run_in_tflite_micro(data, self.samples, len(model.outputs))
        self.expected = [output.reshape(len(output), -1).view(np.uint8) for output in outputs]
        self.sizes = [output.shape[1] for output in self.expected]
        writers = {number: operator.kind for operator in model.operators for number in operator.outputs}
        self.kinds = [writers.get(number, "the input") for number in model.outputs]

    def check(self, written):
        parts = np.split(written, np.cumsum(self.sizes)[:-1], axis=1)
        for index, (ours, expected, kind) in enumerate(zip(parts, self.expected, self.kinds, strict=True)):
            np.testing.assert_array_equal(ours, expected, err_msg=f"output {index}, of {kind}")

    def check_host(self, flags=SANITIZERS):
        self.check(outputs_on_host(self.source, self.samples, self.sizes, flags))

    def check_cortex(self, core="cortex-m4", flags=("-O2",)):
        chip = CortexM(self.source, core, flags)
        self.check(chip.outputs(self.samples, self.sizes))
        assert chip.call("self_test") == 1


def dense_beyond_32_bits():
    """With a zero point in its weights, which then no longer fit a byte."""
    case = Case(0)
    inputs = [
        case.tensor((2, 9), Quantization.of(1, -128)),
        case.tensor((6, 9), Quantization.of(1, -3), data=case.rng.integers(100, 128, (6, 9), np.int8)),
        case.tensor((6,), Quantization.of(1), "int32", np.full(6, 2**31 - 150_000, np.int32)),
    ]
    case.add("FULLY_CONNECTED", inputs, (2, 6), Quantization.of(2**25, -5))
    return case.model()


MODELS = {
    "operators": lambda: side_by_side(
        [*(random_model(kind, seed) for kind in DEFINITIONS for seed in range(3)), dense_beyond_32_bits()]
    ),
    # Between them, these have rings, fused padding and sums, and dead channels.
    **{f"network {seed}": lambda seed=seed: random_network(seed) for seed in (1, 9, 10)},
}


@pytest.fixture(scope="module", params=MODELS)
def exported(request, tmp_path_factory):
    return Exported(MODELS[request.param](), tmp_path_factory.mktemp("c"))


def test_every_operator_of_the_simulator_has_a_kernel():
    assert {*LOWERINGS, *RESHAPES, "SHAPE"} == set(DEFINITIONS)


def test_portable_kernels_match_under_sanitizers(exported):
    exported.check_host()


@needs_cross_compiler
def test_dsp_kernels_match_on_a_cortex_m4(exported):
    exported.check_cortex()


@needs_cross_compiler
@pytest.mark.parametrize(("core", "flags"), [("cortex-m4", "-O0"), ("cortex-m4", "-Os"), ("cortex-m0plus", "-O2")])
def test_other_cores_and_flags(tmp_path, core, flags):
    Exported(random_network(5, blocks=2), tmp_path).check_cortex(core, [flags])
