"""Tiles, gates and stacks: the constructions that keep mobile networks on the KPU and their files small."""

import numpy as np
import pytest

import firmware_sim
from edgednn.graph import Node, ops
from edgednn.graph.activations import HARD_SWISH, LINEAR, RELU, Clip, Leaky
from firmware_sim.kernels.windows import Window
from tests.edgednn.targets.k210.test_compiler import EXACT, chain, conv, purposes, residual, worst_error_in_steps
from tests.support.k210_trials import try_on_k210
from tests.support.random_graphs import sqnr


def weight_count(graph):
    return sum(node.op.weights.size for node in graph.nodes if isinstance(node.op, ops.Weighted))


def worst_pixel(trial):
    """The SQNR of the pixel that has the least, since mistakes with padding show only at the edges."""
    source, actual = trial.source[0], trial.actual[0]
    return 10 * np.log10(np.square(source).mean() / np.square(actual - source).mean(axis=(0, 3)).max())


@pytest.mark.parametrize("seed", range(16))
def test_a_wide_depthwise_layer_is_right_in_every_pixel(seed):
    random = np.random.default_rng(seed)
    size, dilation = [(5, 1), (5, 1), (5, 1), (7, 1), (4, 1), (3, 2), (3, 3), ((1, 7), 1)][seed % 8]
    height, width = int(random.choice([3, 7, 12])), int(random.choice([4, 6, 15, 16, 22, 32, 34]))
    channels, stride = int(random.choice([18, 24, 37, 64])), int(random.choice([1, 1, 2]))
    # A valid convolution leaves garbage around the map.
    first = conv(channels, same=seed % 3 > 0, activation=random.choice([LINEAR, RELU]))
    same = min(height, width) < 12 or seed % 5 > 0
    layer = conv(channels, size, stride, dilation, same, channels, LINEAR)
    trial = try_on_k210(chain((height + 2, width + 2 * (seed % 3 == 0), 3), first, layer), count=6, preprocessing=EXACT)
    assert trial.compiled.layout.format == "kmodel v3"
    assert worst_pixel(trial) > 22


@pytest.mark.parametrize(
    ("width", "stride", "same"), [(7, 1, True), (15, 2, True), (16, 1, True), (17, 1, False), (33, 1, True)]
)
def test_dilated_taps_share_a_tile_where_the_line_has_a_spare_column(width, stride, same):
    layer = conv(24, 3, stride, 2, same, 24, LINEAR)
    assert worst_pixel(try_on_k210(chain((9, width, 3), conv(24), layer), count=6, preprocessing=EXACT)) > 22


def test_a_wide_depthwise_layer_takes_few_bytes_for_each_channel():
    def size(kernel):
        layers = conv(256, 1), conv(256, kernel, groups=256, activation=HARD_SWISH), conv(4, 1)
        return len(try_on_k210(chain((14, 14, 3), *layers), count=2).compiled.data)

    assert size(5) - size(3) < 150 * 256


def test_a_large_map_is_tiled_a_few_channels_at_a_time():
    trial = try_on_k210(chain((96, 96, 3), conv(24, 1), conv(24, 5, groups=24), conv(2, 1, 2)), count=1)
    assert purposes(trial).count("sum") > 1
    assert sqnr(trial.source[0], trial.actual[0]) > 25


def gated(activation, spread=1.0):
    def build(make, x):
        channels = x.shape[-1]
        mean = make.node(ops.AveragePool(Window(x.shape[:2])), x)
        weights, bias = (
            make.normal(1, 1, channels, channels, std=spread),
            np.linspace(-1, 2, channels, dtype=np.float32),
        )
        return make.node(ops.Multiply(), x, make.node(ops.Conv(weights, bias, Window(), activation=activation), mean))

    return build


@pytest.mark.parametrize("version", [3, 4])
@pytest.mark.parametrize("gate", [Clip(0.0, 1.0), RELU])
@pytest.mark.parametrize(("shape", "activation"), [((7, 7, 3), LINEAR), ((6, 18, 3), Leaky(0.1)), ((5, 40, 3), RELU)])
def test_a_gate_is_within_a_step_or_two_of_the_exact_product(shape, activation, gate, version):
    graph = chain(shape, conv(10, activation=activation), gated(gate))
    trial = try_on_k210(graph, version=version, count=6, preprocessing=EXACT)
    assert "product with a gate" in purposes(trial)
    step = np.diff(np.unique(trial.intended[0])).min()
    errors = (trial.actual[0] - trial.intended[0]) / step
    assert np.abs(errors).max() < 2.01
    assert abs(errors.mean()) < 0.1


def test_gates_of_very_different_sizes_keep_their_channels():
    sizes = np.geomspace(1, 100, 16, dtype=np.float32)

    def small_gates(make, x):
        product = gated(Clip(0.0, 1.0), 0.01)(make, x)
        gate = product.inputs[1]
        layer = ops.Conv(gate.op.weights / sizes, 1 / sizes, Window(), activation=Clip(0.0, 1.0))
        return make.node(ops.Multiply(), x, Node(layer, gate.inputs, gate.name))

    graph = chain((8, 8, 3), conv(16), ops.Affine(sizes, np.float32(0)), small_gates, conv(4, 1, activation=LINEAR))
    trial = try_on_k210(graph, count=40)
    assert sqnr(trial.source[0], trial.actual[0]) > 28


@pytest.mark.parametrize("shape", [(6, 6, 3), (10, 24, 3), (8, 40, 3)])
def test_sums_and_prelus_do_not_outweigh_a_narrow_network(shape):
    prelu = ops.PRelu(np.linspace(-1, 2, 96, dtype=np.float32))
    block = residual(conv(96, groups=96, activation=LINEAR), conv(96, 1, activation=LINEAR)), prelu
    graph = chain(shape, conv(88, 1), ops.Pad(((0, 0), (0, 0), (0, 8))), *block * 3)
    trial = try_on_k210(graph, count=6)
    assert len(trial.compiled.data) < 2.2 * weight_count(graph)
    assert sqnr(trial.source[0], trial.actual[0]) > 22


def test_a_stacked_result_leaves_the_kpu_in_the_order_of_its_channels():
    trial = try_on_k210(chain((5, 9, 3), conv(46, 1), residual(conv(46, groups=46))), count=4, preprocessing=EXACT)
    assert any(layer.shape[1] > 5 for layer in firmware_sim.k210.describe(trial.compiled.data).layers if layer.on_kpu)
    assert sqnr(trial.intended[0], trial.actual[0]) > 38


@pytest.mark.parametrize("same", [True, False])
def test_a_5x5_max_pool_is_right_in_every_pixel(same):
    pool = ops.MaxPool(Window((5, 5), padding=((2, 2), (2, 2))))
    trial = try_on_k210(chain((9, 7, 3), conv(6, same=same, activation=LINEAR), pool), count=2, preprocessing=EXACT)
    assert worst_error_in_steps(trial) < 1.01
    assert "max pooling that the KPU lacks" not in purposes(trial)


@pytest.mark.parametrize("channels", [64, 4 * 37])
def test_a_copy_that_treats_all_channels_alike_can_leave_the_kpu(channels):
    def twice(make, x):
        return make.node(ops.Reshape((4, 14, 2 * channels)), make.node(ops.Concat(2), x, x))

    trial = try_on_k210(chain((8, 7, 3), conv(channels, 1), twice, conv(3, 1)), count=2, preprocessing=EXACT)
    assert sqnr(trial.intended[0], trial.actual[0]) > 35
