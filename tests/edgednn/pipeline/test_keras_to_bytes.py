"""Generated Keras networks and the corpus, all the way from the saved file to the written bytes."""

import numpy as np
import pytest

import edgednn
from edgednn import readers
from edgednn.errors import UnsupportedLayers
from edgednn.graph.evaluation import evaluate
from edgednn.options import Options
from edgednn.pipeline.preparation import prepare
from edgednn.targets.k210 import compiler as k210
from firmware_sim.k210 import check
from tests.support import keras_networks
from tests.support.micro_oracle import run_in_tflite_micro
from tests.support.random_graphs import sqnr


@pytest.mark.parametrize("seed", range(1000, 1060))
def test_a_generated_network_is_right_or_refused_by_name(seed, tmp_path):
    import keras

    case = keras_networks.generate(keras, seed)
    path = case.save(tmp_path / ("model.h5" if seed % 2 else "model.keras"))
    raw, expected = case.raw_samples(32), case.predict(case.samples(32))
    options = {"input_range": case.input_range, "force": True}

    prepared = prepare(readers.read(path), raw, Options(**options))
    lowered = k210.lower(prepared.feed.graph, image=case.input_range is not None)
    zero_point = lowered.input.qparams.zero_point if lowered.input.qparams else 0
    for ours, theirs in zip(lowered.evaluate(raw.astype(np.float32) - zero_point), expected, strict=True):
        # Padding can be half a pixel value off where the range puts zero between two.
        assert sqnr(theirs, ours) > (35 if case.input_range == (-1, 1) else 80)

    for target in ("k210", "tflite"):
        try:
            (file,) = edgednn.convert(path, raw, tmp_path, target=target, **options).files
        except UnsupportedLayers as refusal:
            assert target == "tflite"
            assert all(problem.layer in case.model.to_json() for problem in refusal.problems)
            continue
        model = edgednn.load(file.path)
        for ours, theirs in zip(model.predict(raw), expected, strict=True):
            assert sqnr(theirs, ours) > 18
        if target == "tflite":
            x = model.firmware_input(raw[:2])
            oracle = run_in_tflite_micro(file.path.read_bytes(), x, len(expected))
            for ours, theirs in zip(model.firmware.run(x), oracle, strict=True):
                np.testing.assert_array_equal(ours.ravel(), theirs.ravel())


# Model, data, points of top-1 that it may lose, and nncase's file and data bytes.
CORPUS_MODELS = [
    ("mnist_valid", "mnist", 1.5, None),
    ("mnist_dw", "mnist", 1.5, None),
    ("mnist_resnet", "mnist", 1.5, None),
    ("resnet8", "cifar10", 1.5, (104_792, 258_048)),
    ("vww_96", "vww", 1.5, (249_528, 350_208)),
    ("mbnet128_0.25", "imagenet128", 3, (511_496, 622_592)),
    ("ad01", "ad01", None, None),
]


@pytest.mark.parametrize(("name", "data", "allowed_loss", "nncase"), CORPUS_MODELS)
def test_corpus_models_keep_their_accuracy_in_little_memory(corpus, tmp_path, name, data, allowed_loss, nncase):
    source = corpus / "keras" / f"{name}.h5"
    build = edgednn.convert(source, corpus / "data" / f"{data}_calib.npz", tmp_path)
    test = np.load(corpus / "data" / f"{data}_test.npz")
    x, y = test["x"], test["y"]
    (exact,) = evaluate(readers.read(source).graph, build.manifest.input.to_source(x))
    for file in build.files:
        (rounded,) = edgednn.load(file.path).predict(x)
        if allowed_loss:
            assert 100 * ((exact.argmax(1) == y).sum() - (rounded.argmax(1) == y).sum()) <= allowed_loss * len(y)
        else:
            assert sqnr(exact, rounded) > 38
    kmodel = build.files[0]
    assert kmodel.format == "kmodel v3"
    assert check(kmodel.path.read_bytes(), strict=True) == []
    if nncase:
        assert kmodel.ram_bytes <= nncase[1] / 10
        assert kmodel.file_bytes + kmodel.ram_bytes <= sum(nncase) / 2
