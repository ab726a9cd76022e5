"""Written files are judged by tflite-micro and LiteRT, against the float graph that they came from."""

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter

import firmware_sim
from edgednn.errors import UnsupportedLayers
from edgednn.graph import Graph, ops
from edgednn.graph.activations import LINEAR, RELU, Curve
from edgednn.graph.pixels import feed_pixels
from edgednn.graph.simplify import simplify
from edgednn.targets.micro import compiler as micro
from edgednn.targets.micro.support import OPS
from firmware_sim.formats import tflite
from firmware_sim.kernels.windows import Window
from firmware_sim.micro.arena import arena
from tests.support.micro_graphs import BLOCKS, Layers, features_for, quantize_for_micro, random_network
from tests.support.micro_oracle import reported_arena, run_in_tflite_micro


def stored(real, encoding):
    return np.clip(np.rint(real / encoding.scale + encoding.zero_point), -128, 127).astype(np.int8)


def decoded(codes, encoding, shape):
    return (codes.reshape(-1, *shape) - np.array(encoding.zero_point)) * encoding.scale


def decibels(expected, found):
    error = np.square(expected - found.reshape(expected.shape)).sum()
    return 10 * np.log10(np.square(expected).sum() / error) if error else np.inf


def kinds(compiled):
    return [operator.kind for operator in tflite.loads(compiled.data).operators]


def run_in_litert(data, samples):
    interpreter = Interpreter(model_content=data)
    interpreter.allocate_tensors()
    results = []
    for sample in samples:
        interpreter.set_tensor(interpreter.get_input_details()[0]["index"], sample[None])
        interpreter.invoke()
        results.append([interpreter.get_tensor(output["index"]) for output in interpreter.get_output_details()])
    return [np.stack(output) for output in zip(*results, strict=True)]


def assert_runs_everywhere(compiled, codes, expected, least_decibels):
    """Returns tflite-micro's outputs."""
    model = tflite.loads(compiled.data)
    assert {tensor.type for tensor in model.tensors if tensor.data is None} == {"int8"}
    assert [model.tensors[number].shape[1:] for number in model.outputs] == [x.shape[1:] for x in expected]
    outputs = run_in_tflite_micro(compiled.data, codes, len(expected))
    for results in (outputs, run_in_litert(compiled.data, codes)):
        for real, found, encoding in zip(expected, results, compiled.layout.outputs, strict=True):
            assert decibels(real, decoded(found, encoding, real.shape[1:])) > least_decibels
    for ours, theirs in zip(firmware_sim.load(compiled.data).run(codes), outputs, strict=True):
        np.testing.assert_array_equal(ours.reshape(theirs.shape), theirs, strict=True)
    assert arena(model).head == reported_arena(compiled.data)[0] <= arena(model, use_plan=False).head
    return outputs


def check(graph, least_decibels=27, samples=None):
    samples = features_for(graph) if samples is None else samples
    quantized = quantize_for_micro(graph, samples)
    compiled, overlapped = micro.encode(quantized), micro.encode(quantized, overlap=True)
    codes, expected = stored(samples[:8], compiled.layout.input), graph.evaluate(samples[:8])
    outputs = assert_runs_everywhere(compiled, codes, expected, least_decibels)

    for found, wanted in zip(run_in_tflite_micro(overlapped.data, codes, len(outputs)), outputs, strict=True):
        np.testing.assert_array_equal(found, wanted)
    firmware_sim.load(overlapped.data)
    assert arena(tflite.loads(overlapped.data)).head == reported_arena(overlapped.data)[0]
    assert overlapped.ram <= compiled.ram

    source = {node.name: value for node, value in graph.values(samples[:8])}
    trace = firmware_sim.load(compiled.data).trace(codes)
    for place in compiled.layout.layers:
        if place.name in source:
            found = decoded(trace[place.steps[0]], place.encoding, place.shape)
            assert decibels(source[place.name], found) > least_decibels, place.name
    for (_, purpose), kind in zip(compiled.layout.steps, kinds(compiled), strict=True):
        assert not purpose or purpose.startswith(kind)
    return compiled


@pytest.mark.parametrize("name", BLOCKS)
def test_each_block_as_the_output(name):
    n = Layers()
    check(Graph((BLOCKS[name](n, n(ops.Input((8, 7, 3)))),)), least_decibels=25)


@pytest.mark.parametrize("name", BLOCKS)
def test_each_block_between_layers_that_equalise(name):
    n = Layers()
    inner = BLOCKS[name](n, n.conv(n(ops.Input((8, 7, 3)))))
    check(Graph((n.conv(inner, activation=LINEAR),)), least_decibels=24)


def test_the_blocks_cover_every_supported_op():
    n = Layers()
    graphs = [Graph((block(n, n(ops.Input((8, 7, 3)))),)) for block in BLOCKS.values()]
    covered = {type(node.op) for graph in graphs for node in (*graph.nodes, *micro.lower(graph).nodes)}
    assert covered == {*OPS, ops.Input}


@pytest.mark.parametrize("seed", range(25))
def test_random_networks(seed):
    check(random_network(seed), least_decibels=12)


def test_a_classifier_takes_only_the_usual_operators():
    n = Layers()
    x = n.conv(n(ops.Input((8, 8, 3))))
    compiled = check(Graph((n(ops.Softmax(), n.dense(n.flatten(n.average(x)))),)))
    assert kinds(compiled) == ["CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED", "SOFTMAX", "RESHAPE"]


def test_a_depthwise_layer_padded_as_in_pytorch_needs_no_copy():
    n = Layers()
    compiled = check(Graph((BLOCKS["depthwise_strided"](n, n(ops.Input((8, 8, 3)))),)))
    assert kinds(compiled) == ["CONV_2D", "DEPTHWISE_CONV_2D", "RESHAPE"]


def test_outputs_keep_their_order_even_when_repeated():
    n = Layers()
    x = n(ops.Input((6,)))
    hidden = n.dense(x, 4, RELU)
    compiled = check(Graph((n.dense(hidden), hidden, x, hidden)))
    assert len(tflite.loads(compiled.data).signature.outputs) == 4


@pytest.mark.parametrize("op", [ops.Add, ops.Subtract, ops.Multiply, ops.Maximum, ops.Minimum])
def test_arithmetic_broadcasts_over_as_many_axes_as_the_table_says(op):
    n = Layers()
    x = n(ops.Input((2,) * (OPS[op].axes - 1) + (3,)))
    check(Graph((n(op(), n.dense(x, 1), n.dense(x)),)))


def test_a_layer_that_is_always_zero_still_loads():
    n = Layers()
    x = n(ops.Input((5, 5, 2)))
    dead = n(ops.Conv(np.zeros((1, 1, 2, 6), np.float32), -np.ones(6, np.float32), Window(), activation=RELU), x)
    graph = Graph((n.conv(n(ops.Add(), n.conv(dead), n.conv(x)), activation=LINEAR),))
    samples = features_for(graph)
    compiled = micro.encode(quantize_for_micro(graph, samples))
    assert_runs_everywhere(compiled, stored(samples, compiled.layout.input), graph.evaluate(samples), 27)


@pytest.mark.parametrize(
    ("name", "error"), [("swish", 1e-5), ("selu", 1e-5), ("gelu", 0.021), ("gelu_tanh", 0.021), ("mish", 0.032)]
)
def test_composed_curves_are_as_close_as_the_table_says(name, error):
    n = Layers()
    graph = Graph((n(ops.Activate(Curve(name)), n(ops.Input((401,)))),))
    x = np.linspace(-10, 10, 401)[None]
    np.testing.assert_allclose(micro.lower(graph).evaluate(x), graph.evaluate(x), atol=error, rtol=0)


def test_everything_unsupported_is_named_at_once():
    n = Layers()
    first = n.conv(n(ops.Input((8, 8, 2))), activation=Curve("softplus"))
    second = n(ops.MaxPool(Window((2, 2), dilation=(2, 2))), first)
    third = n(ops.Pad(((1, 1),) * 5), n(ops.Reshape((2, 3, 2, 3, 6)), second))
    with pytest.raises(UnsupportedLayers, match="softplus") as caught:
        micro.lower(simplify(Graph((third,))))
    assert [problem.layer for problem in caught.value.problems] == [first.name, second.name, third.name]


def test_a_resize_that_the_runtime_would_overrun_is_refused_by_name():
    n = Layers()
    resize = n(ops.Resize((290, 4), "bilinear", "origin"), n(ops.Input((3, 2, 1))))
    with pytest.raises(UnsupportedLayers, match=f"'{resize.name}': a bilinear enlargement from 3 to 290"):
        micro.lower(Graph((resize,)))


def test_the_signature_has_the_source_s_names_for_its_outputs():
    n = Layers()
    x = n(ops.Input((6,)))
    graph = Graph((n.dense(x, 4), n.dense(x, 2)))
    compiled = micro.encode(quantize_for_micro(graph, features_for(graph)), output_names=("scores", "box"))
    results = Interpreter(model_content=compiled.data).get_signature_runner()(**{x.name: np.zeros((1, 6), np.int8)})
    assert {name: values.size for name, values in results.items()} == {"scores": 4, "box": 2}


def normalised_model(mean, std, shape):
    n = Layers()
    mean, std = np.float32(mean), np.float32(std)
    x = n(ops.Affine(1 / std, -mean / std), n(ops.Reshape((1, *shape)), n(ops.Input(shape))))
    graph = Graph((n.dense(n.dense(x, 8, RELU)),))
    return graph, features_for(graph) * std + mean


@pytest.mark.parametrize("shape", [(3,), (4, 3)])
def test_unlike_features_get_a_scale_each(shape):
    graph, samples = normalised_model([21, 101_300, 0.4], [4, 900, 0.1], shape)
    compiled = check(graph, samples=samples)
    assert len(compiled.layout.input.scale) == 3
    assert "normalised" in compiled.notes[0]
    assert kinds(compiled).count("FULLY_CONNECTED") == 2


def test_features_scaled_onto_0_to_1_count_as_normalised():
    n = Layers()
    lowest, span = np.float32([0, 950]), np.float32([40, 100])
    graph = Graph((n.dense(n(ops.Affine(1 / span, -lowest / span), n(ops.Input((2,))))),))
    compiled = check(graph, least_decibels=38, samples=(features_for(graph) / 4 + 0.5) * span + lowest)
    assert len(compiled.layout.input.scale) == 2


def test_like_features_share_the_scale_that_the_file_declares():
    graph, samples = normalised_model([0.2, -0.1, 0.5], [1, 1.5, 0.8], (3,))
    compiled = check(graph, samples=samples)
    model = tflite.loads(compiled.data)
    declared = model.tensors[model.inputs[0]]
    assert (compiled.layout.input.scale, compiled.layout.input.zero_point) == (
        (declared.scale,),
        (declared.zero_point,),
    )
    assert not compiled.notes
    assert "DEPTHWISE_CONV_2D" not in kinds(compiled)


FIRST_LAYERS = {
    "same": lambda n, x: n.conv(x),
    "valid": lambda n, x: n.conv(x, window=Window((3, 3))),
    "padded": lambda n, x: n.conv(x, window=Window((3, 3), (2, 2), padding=((1, 1), (1, 1)))),
    "flatten": lambda n, x: n.dense(n.flatten(x)),
    "residual": lambda n, x: n(ops.Add(), x, n.conv(x, 3)),
}


def compile_for_images(first_layer, outside, inside):
    n = Layers()
    x = n(ops.Affine(*map(np.float32, inside)), n(ops.Input((8, 8, 3))))
    source = Graph((FIRST_LAYERS[first_layer](n, x),))
    fed = feed_pixels(source, (8, 8, 3), *map(np.array, outside))
    pixels = np.random.default_rng(0).integers(0, 256, (32, 8, 8, 3))
    quantized = quantize_for_micro(fed, (pixels - fed.input.qparams.zero_point).astype(np.float32))
    return source, pixels, micro.encode(quantized, pixels=outside)


@pytest.mark.parametrize("first_layer", FIRST_LAYERS)
@pytest.mark.parametrize(
    ("outside", "inside"),
    [
        ((1 / 255, 0), (1, 0)),
        ((1 / 127.5, -1), (1, 0)),
        ((1 / 58, -2), (1, 0)),
        ((1, 0), (1 / 127.5, -1)),
        ((1 / 255, 0), (255, 0)),
        ((1 / 255, 0), (4, -3)),
    ],
)
def test_images_are_pixel_minus_128_and_the_input_says_so_truthfully(first_layer, outside, inside):
    source, pixels, compiled = compile_for_images(first_layer, outside, inside)
    real = pixels * outside[0] + outside[1]
    assert_runs_everywhere(compiled, (pixels - 128).astype(np.int8), source.evaluate(real), 30)

    model = tflite.loads(compiled.data)
    declared = model.tensors[model.inputs[0]]
    assert np.abs(real / declared.scale + declared.zero_point - (pixels - 128)).max() <= 0.5001
    np.testing.assert_array_equal(stored(pixels, compiled.layout.input), pixels - 128)


def test_normalising_inside_the_model_costs_no_activation_memory():
    inside, outside = (
        compile_for_images("same", *split)[2] for split in [((1, 0), (1 / 127.5, -1)), ((1 / 127.5, -1), (1, 0))]
    )
    assert (kinds(inside), kinds(outside)) == (["DEPTHWISE_CONV_2D", "CONV_2D", "RESHAPE"], ["CONV_2D", "RESHAPE"])
    assert reported_arena(inside.data)[0] == reported_arena(outside.data)[0]


def test_a_range_without_zero_declares_raw_pixels():
    source, pixels, compiled = compile_for_images("same", (1 / 255, 1), (1, 0))
    assert_runs_everywhere(compiled, (pixels - 128).astype(np.int8), source.evaluate(pixels / 255 + 1), 30)
    assert "0 to 255" in compiled.notes[0]
