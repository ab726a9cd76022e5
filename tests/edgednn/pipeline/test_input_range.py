from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from edgednn.errors import EdgeDNNError
from edgednn.graph import QuantParams, compose
from edgednn.inputs.image.input_range.conventions import BYTES, CAFFE, IMAGENET, MNIST, SIGNED, UNIT, describe
from edgednn.inputs.image.input_range.decision import decide
from edgednn.inputs.image.preprocessing import Preprocessing
from edgednn.options import Options
from edgednn.readers import read
from edgednn.readers.outline import SourceOp
from edgednn.readers.source import Source
from tests.support.image_models import COLOUR, GREY, classifier, digits, normalised_network, scenes

SCENES, DIGITS = scenes(COLOUR), digits(GREY)
CASES = [
    *((SCENES, convention) for convention in (UNIT, BYTES, SIGNED, IMAGENET, CAFFE)),
    *((DIGITS, convention) for convention in (UNIT, BYTES, SIGNED, MNIST)),
]
every_convention = pytest.mark.parametrize(
    ("images", "truth"), CASES, ids=[f"{x.shape[3]} channels, {describe(truth)}" for x, truth in CASES]
)


def trained(images, preprocessing, format="keras", **options):
    graph, labels = classifier(preprocessing.apply(images), **options)
    return Source(graph, ("scores",), format=format), labels


def asking_for(preprocessing, force=False):
    return Options.of({**vars(preprocessing), "force": force})


@every_convention
@pytest.mark.parametrize("with_images", [False, True])
def test_batch_statistics_give_the_range_and_accept_it(images, truth, with_images):
    source, _ = trained(images, truth)
    shape, given = images.shape[1:], images[:20] if with_images else None

    decision = decide(source, shape, Options(), images=given)

    assert decision.preprocessing == truth and "'norm'" in decision.evidence
    assert decide(source, shape, asking_for(truth), images=given).preprocessing == truth


@every_convention
def test_labelled_images_give_the_range_and_accept_it(images, truth):
    source, labels = trained(images, truth, "onnx", statistics=False)

    decision = decide(source, images.shape[1:], Options(), None, images, labels)

    assert decision.preprocessing == truth and "labelled images" in decision.evidence
    assert decide(source, images.shape[1:], asking_for(truth), None, images, labels).preprocessing == truth


def test_labelled_images_reveal_swapped_channels():
    swapped = replace(UNIT, bgr=True)
    source, labels = trained(SCENES, swapped)

    assert decide(source, COLOUR, Options(), None, SCENES, labels).preprocessing == swapped
    with pytest.raises(EdgeDNNError, match="Use --input-range 0:1 --bgr, or add --force"):
        decide(source, COLOUR, asking_for(UNIT), None, SCENES, labels)


@pytest.mark.parametrize("truth", [UNIT, BYTES, SIGNED], ids=describe)
@pytest.mark.parametrize(
    "odd", [SCENES[:1], SCENES // 4, SCENES // 4 + 150, SCENES * 0], ids=["one", "dark", "pale", "black"]
)
def test_unusual_images_do_not_mislead_the_batch_statistics(truth, odd):
    source, _ = trained(SCENES, truth)

    assert decide(source, COLOUR, Options(), images=odd).preprocessing == truth
    assert decide(source, COLOUR, asking_for(truth), images=odd).preprocessing == truth


def test_an_unlikely_range_stops_without_data():
    source, _ = trained(SCENES, UNIT)

    with pytest.raises(EdgeDNNError, match="Use --input-range 0:1,"):
        decide(source, COLOUR, asking_for(SIGNED))


@pytest.mark.parametrize("numbered", [True, False])
def test_classes_in_another_order_are_still_evidence(numbered):
    source, labels = trained(SCENES, SIGNED, statistics=False)

    decision = decide(source, COLOUR, Options(), None, SCENES, (labels + 1) % 4, numbered)

    assert decision.preprocessing == SIGNED


def test_frames_of_one_scene_count_once():
    source, labels = trained(SCENES, UNIT)
    swapped = source.graph.evaluate(replace(UNIT, bgr=True).apply(SCENES))[0].argmax(axis=1)
    chosen = np.append(np.flatnonzero(swapped == labels)[:4], np.flatnonzero(swapped != labels)[:2]).repeat(20)
    frames = (SCENES[chosen] + np.random.default_rng(0).normal(0, 1, (120, *COLOUR))).clip(0, 255).astype(np.uint8)

    assert decide(source, COLOUR, Options(), None, frames, swapped[chosen]).preprocessing == UNIT


def test_dim_labelled_images_do_not_enlarge_the_range():
    source, labels = trained(SCENES, UNIT)

    assert decide(source, COLOUR, Options(), None, SCENES // 4, labels).preprocessing == UNIT


@pytest.mark.parametrize("truth", [UNIT, SIGNED, BYTES], ids=describe)
def test_without_statistics_the_answers_give_the_range(truth):
    source, _ = trained(SCENES, truth, statistics=False)

    decision = decide(source, COLOUR, Options(), images=SCENES)

    assert decision.preprocessing == truth and "answers spread" in decision.evidence


def test_raw_pixels_as_floats_are_not_taken_for_a_model_s_range():
    source, _ = trained(SCENES, UNIT, statistics=False)

    with pytest.raises(EdgeDNNError, match="Use --input-range 0:1,"):
        decide(source, COLOUR, Options(), images=SCENES, applied=BYTES)


def test_the_usual_digit_network_needs_no_option(corpus):
    assert decide(read(corpus / "onnx/torch_mlp.onnx"), (28, 28, 1), Options()).preprocessing == UNIT


def test_labels_that_mean_nothing_are_no_evidence():
    source, labels = trained(SCENES, SIGNED)

    for useless in (np.random.default_rng(0).permutation(labels), labels + 10, labels * 0):
        assert decide(source, COLOUR, Options(), None, SCENES, useless).preprocessing == SIGNED


@pytest.mark.parametrize(
    ("scale", "shift", "truth"),
    [(1 / 255, 0, BYTES), (1 / 127.5, -1, BYTES), (1, -115, BYTES), (2, -1, UNIT), (4.4, -2, UNIT), (255, 0, UNIT)],
)
def test_the_model_s_own_scaling_gives_the_range(scale, shift, truth):
    source, _ = trained(SCENES, truth, before=lambda x: compose.affine(x, "rescaling", scale, shift))

    decision = decide(source, COLOUR, Options())

    assert decision.preprocessing == truth and "'rescaling'" in decision.evidence
    with pytest.raises(EdgeDNNError, match="'rescaling'"):
        decide(source, COLOUR, asking_for(UNIT if truth == BYTES else BYTES))


def test_a_model_that_was_trained_on_pixels_scaled_twice_is_noticed():
    source, labels = trained(SCENES, UNIT, before=lambda x: compose.affine(x, "rescaling", 1 / 255))

    with pytest.raises(EdgeDNNError, match="Use --input-range 0:1,"):
        decide(source, COLOUR, Options(), None, SCENES, labels)
    assert decide(source, COLOUR, asking_for(UNIT), None, SCENES, labels).preprocessing == UNIT


@pytest.mark.parametrize(
    ("scale", "zero_point", "truth"),
    [(1 / 255, 0, UNIT), (0.9 / 255, 0, UNIT), (1 / 128, 128, SIGNED), (0.01866, 114, IMAGENET), (1.0, 0, BYTES)],
)
def test_a_quantized_input_gives_the_range(scale, zero_point, truth):
    source, _ = trained(SCENES, truth, "tflite", statistics=False, qparams=QuantParams.uniform(scale, zero_point, 3))

    assert decide(source, COLOUR, Options()).preprocessing == truth
    assert decide(source, COLOUR, asking_for(truth)).preprocessing == truth


@pytest.mark.parametrize(("truth", "wrong"), [(UNIT, BYTES), (BYTES, UNIT), (BYTES, SIGNED), (SIGNED, UNIT)])
def test_a_contradicted_range_stops_unless_forced(truth, wrong):
    source, _ = trained(SCENES, truth)

    with pytest.raises(EdgeDNNError, match=f"Use --input-range {describe(truth)}, or add --force"):
        decide(source, COLOUR, asking_for(wrong))
    assert decide(source, COLOUR, asking_for(wrong, force=True)).preprocessing == wrong


def test_labelled_images_outrank_the_statistics_of_frozen_layers():
    source, _ = trained(SCENES, SIGNED)
    (scores,) = source.graph.outputs
    logits = replace(source.graph, outputs=scores.inputs).evaluate(UNIT.apply(SCENES))[0]
    retrained = compose.affine(scores.inputs[0], "new head", 1 / logits.std(0), -logits.mean(0) / logits.std(0))
    source = replace(source, graph=replace(source.graph, outputs=(retrained,)))
    labels = source.graph.evaluate(UNIT.apply(SCENES))[0].argmax(axis=1)

    for request in (Options(), asking_for(UNIT)):
        assert decide(source, COLOUR, request, None, SCENES, labels).preprocessing == UNIT


def test_the_statistics_of_frozen_layers_do_not_suffice():
    graph = normalised_network(SIGNED.apply(SCENES))
    (head,) = graph.outputs
    graph = replace(graph, outputs=(replace(head, op=replace(head.op, bias=head.op.bias + 1)),))

    def source(trainable):
        norm = SourceOp("BatchNormalization", "norm", ("x",), ("y",), {"momentum": 0.99, "trainable": trainable})
        dense = SourceOp("Dense", "dense", ("y",), ("z",), {"use_bias": True, "trainable": True})
        return Source(graph, ("z",), format="keras", outline=SimpleNamespace(steps=[norm, dense]))

    assert decide(source(True), COLOUR, Options()).preprocessing == SIGNED
    assert decide(source(False), COLOUR, asking_for(UNIT)).preprocessing == UNIT
    with pytest.raises(EdgeDNNError, match="Nothing in the model tells"):
        decide(source(False), COLOUR, Options())


@pytest.mark.parametrize("settled", [0, 0.3, 0.7])
def test_statistics_that_never_settled_are_no_evidence(settled):
    source, _ = trained(SCENES, UNIT, settled=settled)

    assert decide(source, COLOUR, Options()).preprocessing == UNIT
    assert decide(source, COLOUR, asking_for(UNIT)).preprocessing == UNIT


@pytest.mark.parametrize("format", ["keras", "onnx"])
def test_with_no_evidence_there_is_no_default(format):
    graph = normalised_network(SIGNED.apply(SCENES), statistics=False)
    source = Source(graph, ("values",), format=format)

    with pytest.raises(EdgeDNNError, match=r"--input-range 0:1 --mean 0.485,0.456,0.406 --std 0.229,0.224,0.225"):
        decide(source, COLOUR, Options())
    assert decide(source, COLOUR, asking_for(BYTES)).preprocessing == BYTES


def test_what_training_recorded_comes_first():
    source = replace(trained(SCENES, UNIT)[0], attachments={"training.json": b"{}"})
    recorded = replace(SIGNED, fit="crop")

    for request in (Options(), Options(mean=(127.5,), std=(127.5,))):
        assert decide(source, COLOUR, request, recorded).preprocessing == recorded
    with pytest.raises(EdgeDNNError, match="recorded"):
        decide(source, COLOUR, asking_for(UNIT), recorded)
    assert decide(source, COLOUR, asking_for(UNIT, force=True), recorded).preprocessing == Preprocessing(fit="crop")


def test_bad_options_are_all_named():
    source, _ = trained(DIGITS, UNIT)

    with pytest.raises(EdgeDNNError) as error:
        decide(source, GREY, Options(input_range=(1, 1), mean=(0.5, 0.5), std=(0,), bgr=True))

    assert len(str(error.value).splitlines()) == 4


@pytest.mark.parametrize(
    ("name", "truth"),
    [
        ("mnist_valid", UNIT),
        ("mnist_dw", UNIT),
        ("mnist_resnet", UNIT),
        ("resnet8", BYTES),
        ("vww_96", UNIT),
        ("mbnet128_0.25", SIGNED),
    ],
)
def test_public_models_get_their_true_range(corpus, name, truth):
    source = read(corpus / f"keras/{name}.h5")

    assert decide(source, source.graph.input.shape, Options()).preprocessing == truth
