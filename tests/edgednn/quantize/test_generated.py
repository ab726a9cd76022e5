import numpy as np
import pytest

import edgednn
from edgednn.graph import Graph
from edgednn.graph.ops import Move
from edgednn.graph.pixels import feed_pixels
from edgednn.quantize import Calibration, Rule, Scales, generated_calibration, quantize
from edgednn.quantize.generated import supplemented
from edgednn.quantize.images import STYLES
from tests.support.image_models import COLOUR, GREY, digits, normalised_network, scenes
from tests.support.integer_values import simulate


def pixel_fed(images, statistics=True):
    graph = normalised_network(images / np.float32(255), statistics=statistics)
    return feed_pixels(graph, images.shape[1:], np.float32([1 / 255]), np.float32([0]))


@pytest.mark.parametrize("style", STYLES, ids=lambda style: style.draw.__name__)
@pytest.mark.parametrize("shape", [(1, 1, 1), (1, 9, 3), (17, 5, 2), (32, 32, 4)])
def test_images_come_in_any_shape(style, shape):
    images = style.draw(shape, 3, np.random.default_rng(0))

    assert images.shape == (3, *shape)
    assert images.min() >= 0 and images.max() <= 1


@pytest.mark.parametrize("images", [scenes(COLOUR) // 2, scenes(COLOUR) // 2 + 100, digits(GREY), 255 - digits(GREY)])
def test_generated_images_are_about_as_bright_as_the_training_set(images):
    calibration = generated_calibration(pixel_fed(images))

    assert calibration.generated and calibration.samples.dtype == np.float32
    assert calibration.samples.mean() == pytest.approx(images.mean(), abs=30)


@pytest.mark.parametrize("images", [scenes(COLOUR), digits(GREY)], ids=["scenes", "digits"])
@pytest.mark.parametrize("statistics", [True, False])
@pytest.mark.parametrize("count", [0, 1, 5])
def test_little_or_no_data_still_gives_a_faithful_model(images, statistics, count):
    graph = pixel_fed(images, statistics)
    real = images.astype(np.float32)
    calibration = Calibration(real[:count]) if count else generated_calibration(graph)
    rules = {node: Rule(Scales.INHERITED if isinstance(node.op, Move) else Scales.FREE) for node in graph.nodes}

    quantized = quantize(graph, rules, calibration)

    (reference,) = graph.evaluate(real[5:])
    error = dict(simulate(quantized, real[5:]))[graph.outputs[0]] - reference
    assert 10 * np.log10(np.square(reference).sum() / np.square(error).sum()) > 30


def test_untrained_statistics_do_not_widen_the_ranges():
    images = scenes(COLOUR)
    graph = feed_pixels(normalised_network(images / np.float32(255), settled=0), COLOUR, np.float32([1e-6]), 0)
    layer = graph.nodes[1]

    qparams = quantize(
        Graph((layer,)), dict.fromkeys(graph.nodes, Rule(Scales.FREE)), generated_calibration(graph)
    ).qparams_of

    assert qparams[layer].scale.max() * 255 < 10 * layer.op.evaluate(images.astype(np.float32)).max()


def test_only_a_few_images_are_supplemented():
    images = scenes(COLOUR).astype(np.float32)
    few, graph = images[:2], pixel_fed(images)

    more = supplemented(graph, few)

    assert len(more) > 20
    np.testing.assert_array_equal(more[:2], few)
    assert supplemented(graph, images) is images
    assert supplemented(normalised_network(images), few) is few


def test_a_model_that_blows_up_on_pen_strokes_needs_no_data(corpus, tmp_path):
    build = edgednn.convert(corpus / "zoo/mp_face_detection_front.tflite", None, tmp_path)

    for file in build.files:
        results = edgednn.run(corpus / "data/faces", file.path)
        assert [len(result.objects) for result in results] == [1] * 7
