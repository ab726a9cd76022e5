"""The written bytes, run by the firmware's simulator, against the graph they came from."""

import itertools
import re

import numpy as np
import pytest

import firmware_sim
from edgednn.errors import UnsupportedLayers
from edgednn.graph import Graph, Node, activations, ops
from edgednn.graph.simplify import simplify
from edgednn.inference.fidelity import compare_layers
from edgednn.inputs.image.preprocessing import Preprocessing
from edgednn.quantize import Calibration, quantize
from edgednn.targets.k210 import compiler as k210
from edgednn.targets.k210.bands import Banded, can_split
from firmware_sim.formats import kmodel_v3 as v3
from firmware_sim.k210 import check
from firmware_sim.kernels.windows import Window
from tests.support.k210_trials import try_on_k210
from tests.support.random_graphs import GraphMaker, random_graph, sqnr

# Zero is a whole pixel value here, so even the padding is exact.
EXACT = Preprocessing(input_range=(-2.0, 2.0 - 1 / 64))
POOL = ops.MaxPool(Window((2, 2), (2, 2)))


def chain(shape, *layers):
    """Each layer is an op, or a function of (maker, operand)."""
    make = GraphMaker(0)
    node = Node(ops.Input(shape), (), "input")
    for layer in layers:
        node = layer(make, node) if callable(layer) else make.node(layer, node)
    return Graph((node,))


def conv(outputs, size=3, stride=1, dilation=1, same=True, groups=1, activation=activations.RELU, name=None):
    def build(make, x):
        window = Window(*(value if isinstance(value, tuple) else (value, value) for value in (size, stride, dilation)))
        inputs = x.shape[-1] // groups
        weights = make.normal(*window.size, inputs, outputs, std=(2 / inputs / np.prod(window.size)) ** 0.5)
        window = window.same(*x.shape[:2]) if same else window
        op = ops.Conv(weights, make.normal(outputs, std=0.1), window, groups, activation=activation)
        return Node(op, (x,), name or make.name())

    return build


def dense(outputs):
    return lambda make, x: make.dense(make.node(ops.Reshape((x.size,)), x), outputs)


def residual(*layers):
    def build(make, x):
        branch = x
        for layer in layers:
            branch = layer(make, branch)
        return make.node(ops.Add(), x, branch)

    return build


def purposes(trial):
    return [purpose for _, purpose in trial.compiled.layout.steps]


def cpu_layers(trial):
    return [type(layer).__name__ for layer in v3.loads(trial.compiled.data).layers if not isinstance(layer, v3.Conv)]


def worst_error_in_steps(trial):
    (intended,), (actual,) = trial.intended, trial.actual
    return np.abs((actual - intended) / np.array(trial.compiled.layout.layers[-1].encoding.scale)).max()


def assert_follows(trial, least=25):
    for source, intended, actual in zip(trial.source, trial.intended, trial.actual, strict=True):
        assert sqnr(intended, actual) > least + 3
        assert sqnr(source, actual) > least


@pytest.mark.parametrize("version", [None, 4])
@pytest.mark.parametrize("first", range(0, 160, 40))
def test_generated_graphs(first, version):
    for seed in range(first, first + 40):
        trial = try_on_k210(random_graph(seed), image=seed % 4 > 0, version=version, preprocessing=EXACT)
        for source, lowered in zip(trial.source, trial.lowered, strict=True):
            assert sqnr(source, lowered) > 45, seed
        assert_follows(trial, least=18)


@pytest.mark.parametrize("size", [1, 2, 3, 4, 5, 7, (1, 3), (5, 2)])
def test_one_convolution_is_right_in_every_pixel(size):
    sides = [(7, 9), (8, 16), (12, 64)]
    for (height, width), stride, dilation, same in itertools.product(sides, (1, 2, 3), (1, 2), (True, False)):
        if not same and (np.max(size) - 1) * dilation >= height:
            continue
        layer = conv(5, size, stride, dilation, same, activation=activations.LINEAR)
        trial = try_on_k210(chain((height, width, 3), layer), count=2, preprocessing=EXACT)
        assert worst_error_in_steps(trial) < 1.01, (height, width, stride, dilation, same)


@pytest.mark.parametrize(
    "layers",
    [
        (conv(8, stride=2), conv(8, stride=2), conv(4)),
        (conv(8), conv(8, stride=2, groups=8), conv(16, 1)),
        (conv(8, same=False), conv(8, same=False), conv(8)),
        (conv(8), conv(16, groups=8), conv(4, 1)),
        (conv(8), residual(conv(8), conv(8))),
        (conv(8, 5), conv(8, 7, 2), conv(8, dilation=2), conv(8, 5, groups=8)),
        (conv(8, same=False), POOL, conv(8)),
        (conv(6), lambda make, x: make.node(ops.Concat(2), x, conv(3)(make, x)), conv(4)),
    ],
)
def test_common_shapes_never_leave_the_kpu(layers):
    trial = try_on_k210(chain((32, 32, 3), *layers))
    assert_follows(trial)
    assert set(cpu_layers(trial)) <= {"QuantizedMaxPool", "ChannelwiseDequantize", "Dequantize"}
    assert "upload" not in purposes(trial)


@pytest.mark.parametrize(
    ("shape", "layers", "image"),
    [
        ((28, 28, 1), (dense(40), ops.Activate(activations.RELU), dense(200)), True),
        ((40, 40, 3), (dense(9),), True),
        ((64, 64, 3), (dense(5),), True),
        ((10_000,), (dense(3),), False),
        ((8,), (dense(1500), ops.Activate(activations.RELU), dense(7)), False),
        ((4, 4, 3), (conv(1300, 1), conv(1300, groups=1300), conv(6, 1)), True),
        ((4, 4, 3), (conv(600, 1), conv(400)), True),
        ((4, 4, 3), (conv(600, 1), residual(conv(600, groups=600))), True),
        ((6, 6, 3), (conv(8, stride=2), conv(8, stride=2), conv(8), conv(8, stride=2), conv(8)), True),
        ((8, 8, 3), (conv(130, 1), conv(8, 5)), True),
        ((8, 64, 3), (conv(70),), True),
        ((16, 16, 3), (conv(72, 1), conv(72, 5, groups=72)), True),
        ((1, 701, 2), (conv(4, (1, 5)), residual(conv(4, (1, 3), dilation=(1, 4), groups=4))), False),
        ((1, 4001, 1), (conv(4, (1, 40), (1, 4), same=False), conv(4, (1, 3), (1, 3))), False),
        ((1, 100, 6), (conv(8, (1, 9)), ops.MaxPool(Window((1, 2), (1, 2))), conv(8, (1, 5), (1, 2))), False),
    ],
)
def test_sizes_beyond_one_kpu_layer_stay_in_v3(shape, layers, image):
    trial = try_on_k210(chain(shape, *layers), image)
    assert trial.compiled.layout.format == "kmodel v3"
    assert_follows(trial, least=22)


@pytest.mark.parametrize(
    ("shape", "layers", "reason"),
    [
        ((8, 8, 3), (conv(8), lambda make, x: make.node(ops.Multiply(), x, conv(8)(make, x))), "multiply"),
        ((2, 701, 2), (conv(4, (1, 5)), residual(conv(4, (1, 3)))), "convolution"),
        ((8, 8, 3), (conv(4), ops.Softmax()), "rows"),
        ((8, 8, 3), (conv(4), ops.Resize((13, 11), "bilinear", "corners")), "bilinear"),
        ((3, 3, 3), (conv(4),), "image"),
    ],
)
def test_v4_is_written_when_needed_and_says_why(shape, layers, reason):
    trial = try_on_k210(chain(shape, *layers), image=shape[-1] == 3)
    assert trial.compiled.layout.format == "kmodel v4"
    assert reason in trial.compiled.notes[0]
    assert_follows(trial, least=22)
    with pytest.raises(UnsupportedLayers, match=reason):
        try_on_k210(chain(shape, *layers), image=shape[-1] == 3, version=3)


@pytest.mark.parametrize("name", sorted(activations.CURVES))
def test_the_table_follows_every_curve(name):
    trial = try_on_k210(
        chain((8, 8, 3), conv(8, activation=activations.Curve(name)), conv(2, 1, activation=activations.LINEAR))
    )
    # An exponential outgrows 8 bits whatever the table does.
    assert sqnr(trial.source[0], trial.actual[0]) > min(28, sqnr(trial.source[0], trial.intended[0]) - 1)


@pytest.mark.parametrize("image", [True, False])
def test_logits_far_below_zero_do_not_underflow_the_softmax(image):
    lowered = ops.Affine(np.float32(1), np.float32(-300))
    trial = try_on_k210(chain((4, 4, 1), dense(3), lowered, ops.Softmax()), image)
    np.testing.assert_allclose(trial.actual[0], trial.source[0], atol=0.02)


def test_features_of_very_different_sizes_are_normalised_before_rounding():
    scale = np.geomspace(1e-3, 1e3, 40).astype(np.float32)
    spread, undo = ops.Affine(scale, scale), ops.Affine(1 / scale, np.float32(-1))
    source = chain((40,), undo, dense(16), ops.Activate(activations.RELU), dense(2))
    trial = try_on_k210(source, image=False, count=100, transform=spread.evaluate)
    assert_follows(trial, least=30)


def test_a_skip_connection_waits_in_main_memory_when_the_kpu_is_full():
    wide = conv(24, groups=24)
    trial = try_on_k210(
        chain(
            (128, 256, 1),
            conv(24, 1),
            lambda make, x: make.node(ops.Concat(2), conv(1, 1)(make, wide(make, wide(make, x))), conv(1, 1)(make, x)),
        ),
        count=1,
    )
    assert "upload" in purposes(trial)
    assert_follows(trial)


def refusal(graph):
    with pytest.raises(UnsupportedLayers) as caught:
        k210.rehearse(k210.lower(simplify(graph), image=False))
    return caught.value


def test_every_oversized_layer_is_named_with_a_size_that_fits():
    layers = conv(8, name="first"), conv(8, stride=2, name="second"), conv(8, name="small"), conv(1, stride=2)
    error = refusal(chain((400, 600, 3), *layers))
    assert [problem.layer for problem in error.problems] == ["first", "second"]
    assert "width is 600" in str(error)
    assert_suggestion_fits(error, layers)


def test_maps_beyond_all_of_main_memory_are_refused():
    layers = conv(64), residual(conv(64)), conv(1, stride=4)
    error = refusal(chain((256, 256, 3), *layers))
    assert "main memory" in str(error)
    assert_suggestion_fits(error, layers)


def assert_suggestion_fits(error, layers):
    ((height, width),) = set(re.findall(r"an input of (\d+)x(\d+)", str(error)))
    k210.rehearse(k210.lower(simplify(chain((int(height), int(width), 3), *layers)), image=False))


def test_the_steps_that_compact_a_map_belong_to_the_strided_layer():
    trial = try_on_k210(chain((18, 18, 8), conv(8, stride=3, name="strided"), conv(4, name="next")), image=False)
    assert next(purpose for layer, purpose in trial.compiled.layout.steps if layer == "next") == ""


@pytest.mark.parametrize("version", [3, 4])
@pytest.mark.parametrize("same", [True, False])
def test_a_camera_frame_passes_layers_of_stride_1(same, version):
    layers = conv(4, same=same), conv(4, same=same), POOL, conv(2, stride=2)
    trial = try_on_k210(chain((240, 320, 3), *layers), count=1, version=version)
    assert_follows(trial)
    assert trial.compiled.ram < 500_000


def test_bands_change_no_bit():
    split = 0
    for seed in range(30):
        graph = k210.lower(simplify(random_graph(seed)), image=False)
        samples = np.random.default_rng(seed).normal(size=(4, *graph.input.shape)).astype(np.float32)
        whole = quantize(graph, k210.rules(graph), Calibration(samples))
        counts = {node: 2 + seed % 3 for node in graph.nodes if node in whole.qparams_of and can_split(node)}
        split += bool(counts)
        files = [k210.encode(each, 4).data for each in (whole, Banded(whole, counts).quantized)]
        assert not check(files[1], strict=True), seed
        models = map(firmware_sim.load, files)
        expected, actual = (model.run(samples.reshape(4, *model.input.shape)) for model in models)
        for left, right in zip(expected, actual, strict=True):
            np.testing.assert_array_equal(left, right, err_msg=str(seed))
    assert split > 20


@pytest.mark.parametrize("padding", [(0, 0), (0, 1), (1, 1), (1, 0)])
@pytest.mark.parametrize("stride", [1, 2])
def test_a_3x3_max_pool_is_right_in_every_pixel(stride, padding):
    pool = ops.MaxPool(Window((3, 3), (stride, stride), padding=(padding, padding)))
    signed_or_not = activations.LINEAR, activations.RELU
    for shape, same, activation in itertools.product([(12, 16, 3), (13, 11, 3)], (True, False), signed_or_not):
        trial = try_on_k210(chain(shape, conv(5, same=same, activation=activation), pool), count=2, preprocessing=EXACT)
        assert worst_error_in_steps(trial) < 1.01, (shape, same, activation)
        assert shape[0] % 2 or "max pooling that the KPU lacks" not in purposes(trial)


def test_any_padding_takes_a_few_layers():
    pad = ops.Pad(((2, 7), (1, 1500), (0, 0)))
    trial = try_on_k210(chain((4, 5, 3), conv(3, activation=activations.LINEAR), pad), version=3, preprocessing=EXACT)
    assert worst_error_in_steps(trial) < 1.01
    assert len(purposes(trial)) < 8


def test_valid_convolutions_pool_in_their_own_layer():
    trial = try_on_k210(chain((64, 64, 3), *[conv(16, same=False), POOL] * 3))
    assert_follows(trial)
    assert "max pooling" not in purposes(trial)


def test_an_odd_image_is_grown_rather_than_its_strided_result_cropped():
    trial = try_on_k210(chain((99, 99, 3), conv(32, stride=2), conv(2, stride=2)), count=2)
    assert_follows(trial)
    assert trial.compiled.ram < 32 * 99 * 99 / 4


@pytest.mark.parametrize(
    ("shape", "layers"),
    [
        ((18, 18, 3), (conv(8, same=False), POOL, conv(8, same=False), conv(30, 1))),
        ((8, 64, 3), (conv(8), conv(35, 1))),
        ((14, 14, 3), (conv(8), conv(125, stride=2))),
    ],
)
def test_the_last_kpu_layer_has_the_grid_of_a_yolo_head(shape, layers):
    graph = chain(shape, *layers)
    height, width, channels = graph.outputs[0].shape
    trial = try_on_k210(graph, version=3)
    assert firmware_sim.load(trial.compiled.data).last_kpu_map == (channels, height, width)
    assert_follows(trial)


def test_a_large_transposed_convolution_stays_in_v3():
    trial = try_on_k210(chain((33, 31, 3), conv(20), ops.DepthToSpace((2, 2)), conv(2)), count=2)
    assert trial.compiled.layout.format == "kmodel v3"
    assert_follows(trial)


def test_a_resize_that_the_firmware_would_get_wrong_is_done_otherwise():
    assert_follows(try_on_k210(chain((8, 8, 3), conv(4), ops.Resize((5, 5)))))


def test_the_layout_finds_each_layer_in_the_trace():
    graph = chain(
        (16, 16, 3),
        conv(8, same=False, name="a"),
        conv(8, stride=2, groups=8, name="b"),
        conv(4, 1, name="c"),
        dense(3),
        ops.Softmax(),
    )
    trial = try_on_k210(graph)
    layers = compare_layers(graph, trial.model, trial.samples)
    assert [layer.name for layer in layers][:3] == ["a", "b", "c"]
    assert layers[-1].name == graph.outputs[0].name
    assert min(layer.sqnr_db for layer in layers) > 25


def test_the_board_feeds_raw_planes():
    trial = try_on_k210(chain((8, 12, 3), conv(4), dense(3)))
    (raw,) = firmware_sim.load(trial.compiled.data).run(trial.samples.transpose(0, 3, 1, 2))
    assert sqnr(trial.source[0], raw) > 25


def test_a_reshaped_feature_input_is_not_mistaken_for_a_result():
    graph = chain((8, 3), ops.Reshape((24,)), ops.Affine(np.arange(1, 25, dtype=np.float32), np.float32(0)), dense(200))
    trial = try_on_k210(graph, image=False)
    assert min(layer.sqnr_db for layer in compare_layers(graph, trial.model, trial.samples)) > 25
