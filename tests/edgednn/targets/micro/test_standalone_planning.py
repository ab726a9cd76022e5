"""What the planner of stand-alone C saves. That its programs are right is for the tests that compile them."""

import numpy as np

from edgednn.targets.micro.standalone import plan_program
from edgednn.targets.micro.standalone.estimates import program_estimate
from firmware_sim.formats import tflite
from tests.support.micro_networks import Network
from tools.bench_standalone import PEERS


def network(*shape):
    n = Network(0, extreme=False)
    return n, n.tensor((1, *shape), n.lively("RELU"))


def test_padding_and_sums_take_no_layer():
    n, x = network(8, 8, 4)
    n.pointwise("ADD", x, n.conv(n.pad(x, (1, 1), (2, 0)), 4, padding="VALID"))

    (layer,) = plan_program(n.model()).network.layers

    assert (layer.operators, layer.window.padding) == ((1, 0, 2), ((1, 1), (2, 0)))


def test_dead_channels_are_left_out_on_both_sides_of_a_depthwise_layer():
    n, x = network(8, 8, 4)
    n.conv(n.conv(n.conv(x, 16), padding="VALID"), 6, (1, 1))
    first, _, last = (n.tensors[operator.inputs[1]].data for operator in n.operators)
    first[:5], last[..., 12:] = 0, 0

    layers = plan_program(n.model()).network.layers

    # Seven channels are alive, and the kernels take four at a time.
    assert [layer.weights.shape for layer in layers] == [(8, 3, 3, 4), (8, 3, 3, 1), (6, 1, 1, 8)]
    np.testing.assert_array_equal(layers[0].weights[1:], first[5:12])


def test_a_layer_writes_over_its_input():
    n, x = network(32, 32, 16)
    n.conv(n.conv(x, 16, (1, 1)))

    assert plan_program(n.model()).buffer_bytes < 35 * 32 * 16


def test_a_wide_tensor_between_narrow_ones_is_never_whole():
    n, x = network(32, 32, 4)
    n.conv(n.conv(n.conv(x, 64, (1, 1))), 4, (1, 1))

    program = plan_program(n.model())

    assert [len(stage.layers) for stage in program.stages] == [3]
    assert program.buffer_bytes < 32 * 32 * 64 / 4


def test_mlperf_takes_half_the_ram_of_cmsis_nn(corpus):
    for name, peer in PEERS.items():
        model = tflite.loads((corpus / f"tflite/{name}.tflite").read_bytes())
        assert program_estimate(plan_program(model)).ram_bytes <= peer.ram_bytes / 2


def test_a_long_signal_is_planned_in_few_turns():
    n, x = network(1_000_000, 1, 4)
    n.conv(x, 4, (3, 1))

    program = plan_program(n.model())

    assert len(program.stages[0].turns) <= 1024
    assert program.buffer_bytes < 4_010_000
