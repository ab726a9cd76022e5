"""Each output is compiled, judged and scored as what it is."""

import subprocess

import numpy as np
import pytest

import edgednn
from edgednn.errors import EdgeDNNError
from tests.support.converted import cli
from tests.support.deployed import answers_from_card, plain_frame
from tests.support.micro_oracle import run_in_tflite_micro
from tests.support.onnx_models import Builder, run_onnx

X, NEW = np.random.default_rng(0).normal(size=(2, 200, 6)).astype(np.float32)
W = np.random.default_rng(1).normal(size=(6, 3))
# Temperature, pressure and humidity.
GAIN, OFFSET = np.array([5, 300, 0.1]), np.array([20, 101_000, 0.5])


def hidden(model, width=16):
    return model.Relu(model.Gemm("x", model.weights(width, 6).T))


def weather(model, width=16, count=3):
    weights = model.weights(count, width).T * np.resize(GAIN, count)
    return model.Gemm(hidden(model, width), weights, np.resize(OFFSET, count))


SHAPES = {
    "dense": weather,
    "too large for floats": lambda model: weather(model, 96, 48),
    "series": lambda model: model.Reshape(weather(model, 96, 48), [1, 16, 3]),
    "series by channel": lambda model: model.Transpose(model.Reshape(weather(model), [1, 1, 3]), perm=[0, 2, 1]),
    "rectified": lambda model: model.Relu(model.Gemm("x", W * [1, 1e4, 0.01], [3, 3e4, 0.03])),
    "joined": lambda model: model.Concat(weather(model), model.Sigmoid(model.Gemm("x", W)), axis=1),
    "scaled back": lambda model: model.Add(model.Mul(model.Sigmoid(model.Gemm("x", W / 2)), GAIN), OFFSET),
    "offset": lambda model: model.Gemm(hidden(model), model.weights(1, 16).T, [5000.0]),
}


def linear(folder, weights=W, ending=None):
    model = Builder([1, 6])
    y = model.Gemm("x", weights)
    return model.save(folder, getattr(model, ending)(y) if ending else y)


def converted(source, data=X, **options):
    return edgednn.convert(source, data, source.parent, target="tflite", **options)


def scores(build, data):
    result = edgednn.verify(build, data, native=False)
    return result.float_scores, result.files[0]


@pytest.mark.parametrize("version", [None, 4])
@pytest.mark.parametrize("shape", SHAPES)
def test_every_value_keeps_its_own_precision(tmp_path, shape, version):
    model = Builder([1, 6])
    source = model.save(tmp_path, SHAPES[shape](model))
    build = edgednn.convert(source, X, tmp_path, kmodel_version=version, target="k210" if version else None)
    wanted = np.concatenate([run_onnx(source, x[None])[0] for x in NEW[:40]])
    assert len(build.files) == (1 if version else 2)
    for file in build.files:
        error = np.sqrt(np.square(edgednn.load(file.path).predict(NEW[:40])[0] - wanted).mean(axis=0))
        assert (error < wanted.std(axis=0) / 10).all()
        assert file.fidelity[0].agreement is None


def test_the_header_decodes_what_tflite_micro_gives(tmp_path):
    model = Builder([1, 6])
    source = model.save(tmp_path, weather(model))
    loaded = edgednn.load(build := converted(source))
    codes = run_in_tflite_micro(build.files[0].path.read_bytes(), loaded.firmware_input(NEW[:1]), 1)[0].ravel()
    exported = edgednn.export(build, tmp_path, "m")
    calls = "".join(f'printf("%f ", m_decode_value({code}, {index}));' for index, code in enumerate(codes))
    (tmp_path / "main.c").write_text(f'#include <stdio.h>\n#include "m_model.h"\nint main(void) {{ {calls} }}')
    subprocess.run(["gcc", "-Wall", "-Werror", "main.c", exported.source, "-o", "main"], cwd=tmp_path, check=True)
    printed = subprocess.run([tmp_path / "main"], capture_output=True, check=True).stdout.split()
    assert (np.abs(np.array(printed, float) - run_onnx(source, NEW[:1])[0][0]) < GAIN / 20).all()


def test_values_of_like_size_keep_the_tensor_s_own_scale(tmp_path):
    loaded = edgednn.load(converted(linear(tmp_path)))
    assert loaded.layout.outputs[0].scale == (loaded.firmware.outputs[0].scale,)


def test_a_small_value_that_cannot_be_saved_is_not_hidden_by_a_large_one(tmp_path):
    model = Builder([1, 6])
    branch = model.Relu(model.Gemm("x", W * [1e4, 1, 1e4]))
    source = model.save(tmp_path, model.Add(branch, model.Gemm("x", W * [1e4, 1, 1e4])))
    with pytest.raises(EdgeDNNError, match=r"collapsed.* in value 1"):
        converted(source)


def test_each_regression_target_has_its_own_error(tmp_path):
    data = X, X @ W + [0, 2, 30]
    build = converted(linear(tmp_path), data, labels=["a", "b", "c"])
    before, file = scores(build, data)
    assert before.rms_errors == pytest.approx((0, 2, 30), abs=1e-4)
    assert (file.agreement, file.scores.top1) == (None, None)
    assert edgednn.run(X[:1], build)[0].outputs[0].top == ()


@pytest.mark.parametrize("codes", [(0, 1), (-1, 1), ("off", "on")])
def test_one_logit_is_scored_as_two_classes(tmp_path, codes):
    data = X, np.array(codes)[(X @ W[:, 0] > 0).astype(int)]
    before, file = scores(build := converted(linear(tmp_path, W[:, :1]), data), data)
    assert (before.top1, file.scores.top1 > 97) == (100, True)
    assert edgednn.run(np.float32([W[:, 0]]), build)[0].label == str(codes[1])


def test_a_regression_onto_0_and_1_is_no_logit(tmp_path):
    model = Builder([1, 6])
    source = model.save(tmp_path, model.Gemm("x", W[:, :1] / 20, [0.5]))
    data = X, (X @ W[:, 0] > 0).astype(int)
    before, _ = scores(converted(source, data), data)
    assert (before.top1, before.rms_error < 0.5) == (None, True)


@pytest.mark.parametrize("ending", [None, "Sigmoid"])
def test_several_labels_are_scored_one_by_one(tmp_path, ending):
    y = (X @ W > 0).astype(int)
    y[:50, 2] ^= 1
    before, file = scores(converted(linear(tmp_path, ending=ending)), (X, y))
    assert ([each.score for each in before.classes], before.top1) == ([100, 100, 75], None)
    assert file.scores.label_accuracy == pytest.approx(275 / 3, abs=1)


def test_a_sigmoid_with_fractions_for_answers_is_a_regression(tmp_path):
    data = X, 1 / (1 + np.exp(-X @ W)) + 0.25
    before, file = scores(converted(linear(tmp_path, ending="Sigmoid"), data), data)
    assert (before.rms_error, file.agreement) == (pytest.approx(0.25), None)


@pytest.mark.parametrize("ending", [None, "Softmax"])
@pytest.mark.parametrize("codes", [(10, 20, 30), (1, 2, 3), (-1, 0, 1)])
def test_class_codes_become_the_labels(tmp_path, codes, ending):
    y = np.array(codes)[(X @ W).argmax(axis=1)]
    build = converted(linear(tmp_path, ending=ending), (X, y))
    assert build.manifest.labels == tuple(map(str, codes))
    assert scores(build, (X[y != codes[0]], y[y != codes[0]]))[0].top1 == 100


def test_an_autoencoder_is_scored_against_its_input(tmp_path):
    build = converted(linear(tmp_path, np.diag([1.0, 1, 1, 1, 1, 0])))
    before, file = scores(build, (X, np.zeros(len(X), int)))
    assert (before.rms_error, file.agreement) == (pytest.approx(np.sqrt(np.square(X[:, 5]).mean() / 6)), None)


@pytest.mark.parametrize("form", ["tuple", "dict"])
def test_answers_for_several_outputs_are_all_scored(tmp_path, form):
    model = Builder([1, 6])
    names = model.Softmax(model.Gemm("x", W)), model.Gemm("x", W[:, :2])
    y = (X @ W).argmax(axis=1), X @ W[:, :2] + 3
    data = X, y if form == "tuple" else {names[1]: y[1], names[0]: y[0]}
    before, file = scores(converted(model.save(tmp_path, *names), data), data)
    assert (before.outputs[names[0]].top1, before.outputs[names[1]].rms_error) == (100, pytest.approx(3))
    assert file.scores.outputs[names[1]].rms_error == pytest.approx(3, abs=0.05)


def test_answers_that_fit_no_output_are_an_error(tmp_path):
    for attempt in (
        lambda data: converted(linear(tmp_path), data),
        lambda data: scores(converted(linear(tmp_path)), data),
    ):
        with pytest.raises(EdgeDNNError, match=r"has 2 value.* gives 3 value"):
            attempt((X, X[:, :2]))


@pytest.mark.parametrize(
    ("y", "shown"),
    [(X @ W, "RMS error by value"), ((X @ W > 0).astype(int), "Accuracy by label")],
    ids=["rms", "labels"],
)
def test_the_commands_print_what_was_scored(tmp_path, y, shown):
    np.savez(data := tmp_path / "data.npz", x=X, y=y)
    assert "Float model: " in cli("convert", linear(tmp_path), "--data", data, "-o", tmp_path).stdout
    assert shown in cli("verify", tmp_path, "--data", data, "--no-native").stdout
    assert edgednn.report(tmp_path, data, tmp_path / "report.html", native=False).path.is_file()


def test_a_logit_that_stays_near_zero_is_still_a_class(tmp_path):
    model = Builder([1, 3, 8, 8])
    logits = model.Gemm(model.Flatten(model.GlobalAveragePool("x")), np.eye(3) / 10, [9, -0.045, -9])
    build = converted(model.save(tmp_path, logits), None, input_range=(0, 1), labels=["a", "b", "c"])
    assert (build.files[0].fidelity[0].agreement, len(edgednn.load(build).layout.outputs[0].scale)) == (100, 1)


def test_an_image_model_s_unlike_values_need_no_data(tmp_path):
    model = Builder([1, 3, 8, 8])
    means = model.Flatten(model.GlobalAveragePool("x"))
    build = converted(model.save(tmp_path, model.Gemm(means, np.diag([1.0, 100, 1e4]))), None, input_range=(0, 1))
    values = edgednn.load(build).predict(np.full((1, 8, 8, 3), 102, np.uint8))[0]
    np.testing.assert_allclose(values, [[0.4, 40, 4000]], rtol=0.05)


def test_the_board_s_script_names_the_class_of_one_logit(tmp_path):
    model = Builder([1, 3, 8, 8])
    logit = model.Gemm(model.Flatten(model.GlobalAveragePool("x")), [[2.0]] * 3, [-3.0])
    build = edgednn.convert(model.save(tmp_path, logit), None, tmp_path, input_range=(0, 1), labels=["dark", "light"])
    lines = answers_from_card(build, tmp_path / "sd", [plain_frame(40), plain_frame(220)])
    assert [line.split()[0] for line in lines[:2]] == ["dark", "light"]
