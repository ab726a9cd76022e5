"""Files hold only what their runtime gets right, and arenas count its scratch."""

import numpy as np
import pytest
from click.testing import CliRunner

import edgednn
import firmware_sim
from edgednn.cli import main
from edgednn.errors import EdgeDNNError
from edgednn.graph import Graph, ops
from edgednn.graph.activations import LINEAR, RELU6, Leaky
from edgednn.targets.micro import compiler as micro
from firmware_sim.formats import tflite
from firmware_sim.kernels.windows import Window
from firmware_sim.micro.arena import PLAN_METADATA, arena
from firmware_sim.micro.forms import Form
from firmware_sim.micro.runtimes import ANY, REFERENCE, RUNTIMES
from tests.support.micro_graphs import Layers, features_for, quantize_for_micro, random_network
from tests.support.micro_oracle import run_in_tflite_micro


def weights_of(model, kind):
    return [model.tensors[op.inputs[1]] for op in model.operators if op.kind == kind]


def assert_portable(model):
    """Spelled out, so as not to rely on `form_of`."""
    assert all(len(weights.quantization.scales) == 1 for weights in weights_of(model, "FULLY_CONNECTED"))
    for op in model.operators:
        shape = model.tensors[op.inputs[0]].shape
        assert op.kind != "MEAN"
        assert op.kind != "CONV_2D" or shape[3] == model.tensors[op.inputs[1]].shape[3]
        assert op.kind != "TRANSPOSE" or len(shape) <= 4
        assert op.kind != "SOFTMAX" or shape[-1] <= shape[1]
        assert op.kind != "LEAKY_RELU" or op.options.alpha >= 0
        assert op.kind not in ("ADD", "MUL") or len(shape) <= 4 or shape == model.tensors[op.inputs[1]].shape
        if op.kind == "RESIZE_NEAREST_NEIGHBOR" and op.options.half_pixel_centers:
            for before, after in zip(shape[1:3], model.tensors[op.outputs[0]].shape[1:3], strict=True):
                assert all(i * before // after == (2 * i + 1) * before // (2 * after) for i in range(after))
    last = model.operators[-1]
    harmless = last.kind == "RESHAPE" or (last.kind == "FULLY_CONNECTED" and last.options.activation == "NONE")
    assert harmless or not weights_of(model, "CONV_2D")
    used = {number for op in model.operators for number in op.inputs + op.outputs}
    assert used == set(range(len(model.tensors)))


def every_form():
    n = Layers()
    x = n.conv(n.conv(n(ops.Input((12, 10, 3))), 16), 16, window=Window((7, 7)).same(12, 10), groups=2)
    turned = n(ops.Transpose((3, 1, 0, 2)), n(ops.Reshape((12, 10, 2, 8)), x))
    resized = n(ops.Resize((5, 7), "nearest", "half_pixel"), n(ops.Activate(Leaky(-0.5)), x))
    summed = n(ops.Add(), turned, n.dense(turned, 1))
    return Graph((n.dense(n.flatten(n.average(x))), summed, resized, n(ops.Softmax(), x)))


def both_ways(graph):
    """The outputs of the default file and of the one for the reference kernels, as tflite-micro computes them."""
    quantized = quantize_for_micro(graph, features_for(graph, 8), per_tensor_dense=False)
    portable, plain = (micro.encode(quantized, runtime=runtime).data for runtime in (ANY, REFERENCE))
    assert_portable(tflite.loads(portable))
    assert ANY.misread(tflite.loads(plain))
    codes = np.random.default_rng(0).integers(-128, 128, (6, *graph.input.shape), np.int8)
    found, expected = (run_in_tflite_micro(data, codes, len(graph.outputs)) for data in (portable, plain))
    for ours, theirs in zip(firmware_sim.load(portable).run(codes), found, strict=True):
        np.testing.assert_array_equal(ours.reshape(theirs.shape), theirs)
    return [(a.astype(int), b.astype(int)) for a, b in zip(found, expected, strict=True)]


@pytest.mark.parametrize("seed", range(100, 112))
@pytest.mark.parametrize("per_tensor_dense", [False, True])
def test_generated_networks_hold_no_doubtful_form(seed, per_tensor_dense):
    graph = random_network(seed)
    assert_portable(
        tflite.loads(micro.encode(quantize_for_micro(graph, features_for(graph, 4), per_tensor_dense)).data)
    )


@pytest.mark.parametrize(("channels", "groups", "outputs"), [(6, 2, 4), (16, 2, 6), (30, 15, 45), (176, 22, 22)])
def test_groups_give_the_same_bytes_as_plain_convolutions(channels, groups, outputs):
    n = Layers()
    window = Window((3, 2), (2, 1), padding=((1, 1), (0, 1)))
    ((found, expected),) = both_ways(Graph((n.conv(n(ops.Input((5, 4, channels))), outputs, RELU6, window, groups),)))
    np.testing.assert_array_equal(found, expected)


def test_transposes_softmaxes_and_dense_layers_keep_their_bytes():
    n = Layers()
    x = n.dense(n(ops.Input((2, 3, 4, 5))), 7)
    for found, expected in both_ways(Graph((n(ops.Transpose((2, 0, 3, 1)), x), n(ops.Softmax(), x)))):
        np.testing.assert_array_equal(found, expected)


@pytest.mark.parametrize("size", [(12, 7), (3, 14), (6, 5), (1, 1)])
def test_nearest_pixels_stay_the_same(size):
    n = Layers()
    ((found, expected),) = both_ways(Graph((n(ops.Resize(size, "nearest", "half_pixel"), n(ops.Input((5, 7, 2)))),)))
    np.testing.assert_array_equal(found, expected)


@pytest.mark.parametrize("op", [ops.Add(RELU6), ops.Multiply()])
def test_wide_broadcasts_keep_their_bytes_and_negative_slopes_nearly(op):
    n = Layers()
    x = n(ops.Input((2, 3, 1, 4, 5)))
    broadcast, sloped = both_ways(Graph((n(op, n.dense(x, 1), x), n(ops.Activate(Leaky(-0.7)), x))))
    np.testing.assert_array_equal(*broadcast)
    np.testing.assert_allclose(*sloped, atol=1)


@pytest.mark.parametrize("size", [(1, 2), (7, 7), (25, 5), (20, 20), (1, 131), (53, 47)])
def test_an_average_is_within_a_rounding_of_mean_and_takes_few_weights(size):
    n = Layers()
    graph = Graph((n.average(n.conv(n(ops.Input((*size, 2))), activation=LINEAR)),))
    quantized = quantize_for_micro(graph, features_for(graph, 8))
    model = tflite.loads(micro.encode(quantized).data)
    (weights,) = weights_of(model, "DEPTHWISE_CONV_2D")
    assert weights.size <= 64 * 6
    (mean,) = (op for op in model.operators if op.kind == "DEPTHWISE_CONV_2D")
    source, result = (model.tensors[numbers[0]] for numbers in (mean.inputs, mean.outputs))
    pooled_first = weights.shape[1:3] != size
    ((found, expected),) = both_ways(graph)
    assert np.abs(found - expected).max() <= 1 + pooled_first * source.scale / result.scale / 2


@pytest.mark.parametrize(
    ("runtime", "kept"),
    [
        ("any", set()),
        ("reference", set(Form)),
        ("cmsis-nn", {Form.LONG_INNER_SOFTMAX, Form.EXPOSED_OPTIONS}),
        ("esp32", {Form.FIVE_AXIS_TRANSPOSE}),
        ("esp32-s3", {Form.FIVE_AXIS_TRANSPOSE}),
        ("ethos-u", {Form.MEAN, Form.LONG_INNER_SOFTMAX, Form.EXPOSED_OPTIONS}),
    ],
)
def test_a_named_runtime_keeps_what_it_gets_right(runtime, kept):
    graph = every_form()
    quantized = quantize_for_micro(graph, features_for(graph, 4), per_tensor_dense=False)
    model = tflite.loads(micro.encode(quantized, runtime=RUNTIMES[runtime]).data)
    assert set(ANY.misread(model)) == kept


def test_a_plan_is_written_only_where_it_saves_memory_and_never_for_vela():
    n = Layers()
    x = n.conv(n(ops.Input((8, 8, 1))), 16)

    def planned(node, runtime):
        quantized = quantize_for_micro(Graph((node,)), features_for(Graph((node,)), 4))
        return PLAN_METADATA in tflite.loads(micro.encode(quantized, runtime=runtime).data).metadata

    assert planned(n.flatten(x), ANY)
    assert not planned(n.conv(x, 1), ANY)
    assert not planned(n.flatten(x), RUNTIMES["ethos-u"])


def test_the_help_names_every_runtime():
    text = CliRunner().invoke(main, ["convert", "--help"], terminal_width=200).stdout
    (line,) = (line for line in text.splitlines() if line.strip().startswith("--runtime"))
    assert all(name in line for name in RUNTIMES)


def test_cmsis_nn_unfolds_two_windows():
    """9,216 bytes were measured on an emulated Cortex-M4."""
    n = Layers()
    graph = Graph((n.conv(n(ops.Input((4, 4, 256))), 4),))
    model = tflite.loads(micro.encode(quantize_for_micro(graph, features_for(graph, 4))).data)
    assert RUNTIMES["cmsis-nn"].arena(model).head == ANY.arena(model).head == arena(model).head + 9216


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """Someone else's file, with every form."""
    graph, path = every_form(), tmp_path_factory.mktemp("source") / "net.tflite"
    quantized = quantize_for_micro(graph, features_for(graph), per_tensor_dense=False)
    model = tflite.loads(micro.encode(quantized, runtime=REFERENCE).data)
    model.metadata.clear()
    path.write_bytes(tflite.dumps(model))
    return path


def converted(source, folder, **options):
    return edgednn.convert(
        source, features_for(every_form()), folder, target="tflite", input_kind="features", **options
    )


def test_inspect_names_the_forms_of_a_foreign_file_and_convert_removes_them(source, tmp_path):
    notes = edgednn.inspect(source, target="tflite").files[0].notes
    assert all(any(form.noun in note for note in notes) for form in Form)
    model = tflite.loads(converted(source, tmp_path).files[0].path.read_bytes())
    assert_portable(model)
    assert len(weights_of(model, "FULLY_CONNECTED")) == 2


@pytest.mark.parametrize(("per_tensor_dense", "scales"), [(False, 5), (True, 1)])
def test_the_reference_kernels_take_dense_weights_either_way(source, tmp_path, per_tensor_dense, scales):
    build = converted(source, tmp_path, runtime="reference", per_tensor_dense=per_tensor_dense)
    dense = weights_of(tflite.loads(build.files[0].path.read_bytes()), "FULLY_CONNECTED")
    assert max(len(weights.quantization.scales) for weights in dense) == scales


def test_the_file_remembers_its_runtime_and_another_can_be_named(source, tmp_path):
    build = converted(source, tmp_path, runtime="esp32-s3")

    def verdict(**options):
        return edgednn.inspect(build, **options).files[0].verdict

    needed = build.files[0].ram_bytes
    assert verdict().budget[0].used == needed
    assert (verdict(ram=needed - 1).fits, verdict(ram=needed - 1, runtime="esp32").fits) == (False, True)
    assert "on an ESP32-S3" in verdict(runtime="any").summary


@pytest.mark.parametrize(
    ("options", "message"),
    [({"runtime": "esp32", "overlap": True}, "without --overlap"), ({"runtime": "avr"}, "Choose any, reference")],
)
def test_impossible_runtimes_are_refused(source, tmp_path, options, message):
    with pytest.raises(EdgeDNNError, match=message):
        converted(source, tmp_path, **options)
    assert not list(tmp_path.iterdir())
