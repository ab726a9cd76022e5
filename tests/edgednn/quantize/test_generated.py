import numpy as np
import pytest

from edgednn.graph import Graph
from edgednn.graph.ops import Move
from edgednn.graph.pixels import feed_pixels
from edgednn.quantize import Calibration, Rule, Scales, generated_calibration, quantize, simulate
from edgednn.quantize.generated import supplemented
from edgednn.quantize.pictures import STYLES
from tests.support.picture_models import COLOUR, GREY, digits, normalised_network, scenes


def pixel_fed(pictures, statistics=True):
    graph = normalised_network(pictures / np.float32(255), statistics=statistics)
    return feed_pixels(graph, pictures.shape[1:], np.float32([1 / 255]), np.float32([0]))


@pytest.mark.parametrize("style", STYLES, ids=lambda style: style.draw.__name__)
@pytest.mark.parametrize("shape", [(1, 1, 1), (1, 9, 3), (17, 5, 2), (32, 32, 4)])
def test_pictures_come_in_any_shape(style, shape):
    pictures = style.draw(shape, 3, np.random.default_rng(0))

    assert pictures.shape == (3, *shape)
    assert pictures.min() >= 0 and pictures.max() <= 1


@pytest.mark.parametrize("pictures", [scenes(COLOUR) // 2, scenes(COLOUR) // 2 + 100, digits(GREY), 255 - digits(GREY)])
def test_generated_pictures_are_about_as_bright_as_the_training_set(pictures):
    calibration = generated_calibration(pixel_fed(pictures))

    assert calibration.generated and calibration.samples.dtype == np.float32
    assert calibration.samples.mean() == pytest.approx(pictures.mean(), abs=30)


@pytest.mark.parametrize("pictures", [scenes(COLOUR), digits(GREY)], ids=["scenes", "digits"])
@pytest.mark.parametrize("statistics", [True, False])
@pytest.mark.parametrize("count", [0, 1, 5])
def test_little_or_no_data_still_gives_a_faithful_model(pictures, statistics, count):
    graph = pixel_fed(pictures, statistics)
    real = pictures.astype(np.float32)
    calibration = Calibration(real[:count]) if count else generated_calibration(graph)
    rules = {node: Rule(Scales.INHERITED if isinstance(node.op, Move) else Scales.FREE) for node in graph.nodes}

    quantized = quantize(graph, rules, calibration)

    (reference,) = graph.evaluate(real[5:])
    error = dict(simulate(quantized, real[5:]))[graph.outputs[0]] - reference
    assert 10 * np.log10(np.square(reference).sum() / np.square(error).sum()) > 30


def test_untrained_statistics_do_not_widen_the_ranges():
    pictures = scenes(COLOUR)
    graph = feed_pixels(normalised_network(pictures / np.float32(255), settled=0), COLOUR, np.float32([1e-6]), 0)
    layer = graph.nodes[1]

    grid = quantize(Graph((layer,)), dict.fromkeys(graph.nodes, Rule(Scales.FREE)), generated_calibration(graph)).grids

    assert grid[layer].scale.max() * 255 < 10 * layer.op.evaluate(pictures.astype(np.float32)).max()


def test_only_a_few_pictures_are_supplemented():
    pictures = scenes(COLOUR).astype(np.float32)
    few, graph = pictures[:2], pixel_fed(pictures)

    more = supplemented(graph, few)

    assert len(more) > 20
    np.testing.assert_array_equal(more[:2], few)
    assert supplemented(graph, pictures) is pictures
    assert supplemented(normalised_network(pictures), few) is few
