import re
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

import edgednn
from edgednn import manifest
from edgednn.data.images import WHOLE, resized_image
from edgednn.deploy.deployment import deploy
from edgednn.inputs.image.camera import frame_resizing
from edgednn.outputs.answers import DETECTION_THRESHOLD
from firmware_sim.maixpy.device import Device
from firmware_sim.maixpy.hardware import Hardware
from tests.support import converted
from tests.support.board_scripts import detector_model, echo_model, negating_v4_model
from tests.support.deployed import answers, answers_from_card, plain_frame, run_card
from tests.support.onnx_models import Builder

PRIMARIES = [plain_frame(colour) for colour in 200 * np.eye(3)]
OBJECT = re.compile(r"class (\d+) \(([\d.]+)%\) at (\d+),(\d+) size (\d+)x(\d+)")


def convert(folder, model, outputs, data=None, **options):
    return edgednn.convert(model.save(folder, *outputs), data, folder, target="k210", **options).manifest_path


def tint_model(folder, ending, shape=(1, 3, 8, 8), **options):
    model = Builder(list(shape))
    means = model.Flatten(model.GlobalAveragePool(model.Relu(model.Conv("x", np.eye(4, 3)[..., None, None]))))
    return convert(folder, model, [ending(model, means)], input_range=(0, 1), **options)


def logits(model, means):
    return model.Gemm(means, 8 * np.eye(4, 3), [-3.0] * 3)


def compiles(script):
    command = [sys.executable, "-m", "mpy_cross", "-o", script.with_suffix(".mpy"), script]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return True


@pytest.mark.parametrize(
    ("ending", "labels", "pattern"),
    [
        (lambda m, x: m.Softmax(logits(m, x)), "rgb", r"{} \(9\d\.\d%\)"),
        (lambda m, x: m.Sigmoid(logits(m, x)), "rgb", r"{} \(9\d\.\d%\)"),
        (lambda m, x: m.LogSoftmax(logits(m, x)), "rgb", r"{} \(9\d\.\d%\)"),
        (logits, "rgb", r"{} \(raw value 3\.\d+\)"),
        (lambda m, x: m.Softmax(logits(m, x)), "", r"class {} \(9\d\.\d%\)"),
        (logits, "", r"[-\d.]+, [-\d.]+, [-\d.]+ \(largest: index {}\)"),
    ],
)
def test_each_kind_of_output_is_worded_as_what_it_is(tmp_path, ending, labels, pattern):
    lines = answers_from_card(tint_model(tmp_path, ending, labels=list(labels)), tmp_path / "sd", PRIMARIES)
    for line, name in zip(lines, labels or range(3), strict=True):
        assert re.fullmatch(pattern.format(name), line)
    assert compiles(tmp_path / "sd/main.py")


def test_one_sigmoid_unit_is_two_classes(tmp_path):
    model = tint_model(
        tmp_path, lambda m, x: m.Sigmoid(m.Gemm(x, [[8.0], [0], [0], [0]], [-3.0])), labels=["other", "red"]
    )
    assert [line.split()[0] for line in answers_from_card(model, tmp_path / "sd", PRIMARIES)] == ["red"] + ["other"] * 2


@pytest.mark.parametrize("version", [3, 4])
def test_several_outputs_come_in_the_sources_order(tmp_path, version):
    model = Builder([1, 3, 8, 8])
    features = model.Relu(model.Conv("x", np.eye(4, 3)[..., None, None] + 0.01))
    scores = model.Softmax(logits(model, model.Flatten(model.GlobalAveragePool(features))))
    grid = model.Transpose(model.Conv(features, model.weights(5, 4, 3, 3), pads=[1] * 4), perm=[0, 2, 3, 1])
    path = convert(tmp_path, model, [scores, grid], input_range=(0, 1), labels=list("rgb"), kmodel_version=version)
    first, second = answers_from_card(path, tmp_path / "sd", [plain_frame((0, 255, 0))])
    assert first.startswith(f"{scores}: g (")
    expected = edgednn.load(path).predict(plain_frame((0, 255, 0))[None, :8, :8])[1].ravel()[:16]
    np.testing.assert_allclose(list(map(float, second.split(": ")[1].split(", ")[:16])), expected, rtol=1e-4)
    assert ("set_outputs" in (tmp_path / "sd/main.py").read_text()) == (version == 4)


def test_a_flat_model_takes_its_image(tmp_path):
    model = Builder([1, 64])
    halves = np.kron(np.ones((8, 1)), np.repeat(np.eye(2), 4, axis=0)) / 4
    images = np.random.default_rng(0).integers(0, 256, (20, 8, 8, 1), np.uint8)
    images[:5, :, :4] = images[5:10, :, 4:] = 0
    path = convert(tmp_path, model, [model.Softmax(model.Gemm("x", halves))], images, input_range=(0, 1))
    left = plain_frame(0)
    left[:, :160, 1] = 255
    lines = answers_from_card(path, tmp_path / "sd", [left, left[:, ::-1]])
    assert [line[:7] for line in lines] == ["class 0", "class 1"]


@pytest.mark.parametrize("fit", ["stretch", "crop"])
@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize(
    "size", [(28, 28), (13, 51), (96, 96), (120, 160), (224, 224), (240, 320), (256, 384), (99, 7)]
)
def test_the_model_sees_the_frame_as_training_would_fit_it(tmp_path, size, channels, fit):
    scene = Image.fromarray(np.random.default_rng(0).integers(0, 256, (3, 4, 3), np.uint8))
    scene.resize((320, 240), Image.Resampling.BICUBIC).save(tmp_path / "frame.png")
    shape = (*size, channels)
    plan = frame_resizing(shape, fit)
    plan = plan.reduced or plan
    device = Device(Hardware(pictures=[np.asarray(Image.open(tmp_path / "frame.png"))], python_heap_bytes=2**20))
    seen = []
    device.session.hardware.console = seen.append
    calls = ["import sensor", "sensor.reset()", f"sensor.set_framesize(sensor.{plan.frame_name})"]
    calls += [".".join(["p = sensor.snapshot()", *plan.copies]), *(f"p.{change}" for change in plan.changes)]
    calls += ["p.pix_to_ai()"] * bool(plan.copies) + ["print(p.planes().tobytes().hex())"]
    assert device.execute("\n".join(calls))[1] == ""
    planes = np.frombuffer(bytes.fromhex("".join(seen)), np.uint8).reshape(channels, *size)
    trained, _ = resized_image(tmp_path / "frame.png", shape, fit, (0, 0, 0))
    assert np.abs(planes.transpose(1, 2, 0) - trained.astype(int)).mean() < 5
    assert device.session.python_heap.peak.used <= plan.heap_bytes


def test_fine_detail_is_averaged_and_not_sampled(tmp_path):
    (tmp_path / "echo.kmodel").write_bytes(echo_model(channels=1))
    stripes = plain_frame(0)
    stripes[:, ::2] = 255
    (line,) = answers_from_card(tmp_path / "echo.kmodel", tmp_path / "sd", [stripes])
    assert line.startswith("127, 127, 127")


@pytest.mark.parametrize(("anchors", "classes", "layout"), [(1, 1, None), (3, 4, None), (7, 2, "last"), (2, 1, "own")])
def test_the_script_finds_the_boxes_that_verify_finds(tmp_path, anchors, classes, layout):
    model = Builder([1, 3, 24, 32], seed=anchors)
    cells = model.MaxPool(model.MaxPool("x", kernel_shape=[2, 2], strides=[2, 2]), kernel_shape=[2, 2], strides=[2, 2])
    weights = model.weights(anchors, 5 + classes, 3) * np.array([1, 1, 0.4, 0.4, 12] + [12] * classes)[:, None]
    weights[:, 4] -= weights[:, 4].mean(axis=1, keepdims=True)
    head = model.Conv(cells, weights.reshape(-1, 3, 1, 1), -0.5 * weights.sum(axis=2).ravel())
    random = np.random.default_rng(1)
    # Whole cells of levels that RGB565 holds, so that the model's input is known exactly.
    colours = np.rint(random.integers(0, [32, 64, 32], (6, 6, 8, 3)) * 255 / [31, 63, 31]).astype(np.uint8)
    images = colours.repeat(4, 1).repeat(4, 2)
    sizes = random.uniform(0.7, 2.5, 2 * anchors)
    path = convert(tmp_path, model, [head], images, input_range=(0, 1), anchors=sizes)
    if layout:
        # The same bytes, as a channels-last source would describe them.
        described = manifest.read(path)
        shape = (6, 8, anchors * (5 + classes)) if layout == "last" else (6, 8, anchors, 5 + classes)
        (compiled,) = described.compiled
        stored = replace(compiled.layout, outputs=(manifest.Encoding(planar=True),))
        described = replace(
            described,
            input=replace(described.input, channels_first=False),
            outputs=(replace(described.outputs[0], shape=shape, channels_first=False),),
            compiled=(replace(compiled, layout=stored),),
        )
        path.write_bytes(described.to_bytes())
    loaded = edgednn.load(path)
    lines = answers_from_card(path, tmp_path / "sd", list(colours.repeat(40, 1).repeat(40, 2)))
    counts = []
    for line, values in zip(lines, loaded.predict(images)[0], strict=True):
        wanted = loaded.outputs[0].decode([values[None]], (), [WHOLE], DETECTION_THRESHOLD)[0].objects
        found = np.array(OBJECT.findall(line), float).reshape(-1, 6)
        found[:, 4:] += found[:, 2:4]
        assert len(found) == len(wanted) and (np.diff(found[:, 1]) <= 0).all()
        # Equal scores may come in either order.
        for box in wanted:
            errors = np.abs(found - [box.index, 100 * box.score, *np.multiply(box.box, [320, 240, 320, 240])])
            assert (errors <= [0, 0.051, *[0.501] * 4]).all(axis=1).any()
        counts.append(len(wanted))
    assert max(counts) > 10
    assert compiles(tmp_path / "sd/main.py")


def test_boxes_of_a_cropping_detector_are_drawn_where_the_frame_has_them(tmp_path):
    path = converted.cell_detector(tmp_path)
    described = manifest.read(path)
    spec = replace(described.input, preprocessing=replace(described.input.preprocessing, fit="crop"))
    path.write_bytes(replace(described, input=spec).to_bytes())
    frame, screens = plain_frame(0), []
    frame[75:110, 170:205] = 255
    deploy(path, sd=tmp_path / "sd")
    lit, dark = answers(run_card(tmp_path / "sd", [frame, plain_frame(0)], screen=screens.append))
    assert re.fullmatch(r"lamp \(99\.\d%\) at 160,6[67] size 53x5[34]", lit)
    assert dark == "no objects"
    assert screens[0][100, 160].tolist() == [0, 255, 0]


@pytest.mark.parametrize("firmware", ["full", "canmv"])
def test_someone_elses_detector_finds_more_than_ten_objects(tmp_path, firmware):
    (tmp_path / "their model.smodel.kmodel").write_bytes(detector_model(anchors=3))
    options = {"anchors": [1] * 6, "labels": ["点"], "firmware": firmware}
    (line, *_) = answers_from_card(
        tmp_path / "their model.smodel.kmodel", tmp_path / "sd", [plain_frame(255)], **options
    )
    assert line.count("点 (") == 64
    assert compiles(tmp_path / "sd/main.py")


def test_features_are_given_in_the_sources_order(tmp_path):
    model = Builder([1, 2, 6])
    features = np.random.default_rng(0).normal(size=(50, 2, 6)).astype(np.float32)
    path = convert(tmp_path, model, [model.Flatten(model.Conv("x", model.weights(1, 2, 3)))], features)
    result = deploy(path, sd=tmp_path / "sd")
    assert "read_features()" in result.notes[0]
    measured = repr(features[0].ravel().tolist())
    (line,) = answers(run_card(tmp_path / "sd", frames=1, edit=lambda text: text.replace("[0.0] * 12", measured)))
    printed = list(map(float, line.partition(" (")[0].split(", ")))
    np.testing.assert_allclose(printed, edgednn.load(path).predict(features[:1])[0].ravel(), rtol=1e-4)
    assert compiles(tmp_path / "sd/main.py")


def test_labels_stay_text(tmp_path):
    labels = ["'); machine.reset() #", '"""%s {{ 1 }}\\', "猫\x04é"]
    path = tint_model(tmp_path, lambda m, x: m.Softmax(logits(m, x)), labels=labels)
    assert [line.rpartition(" (")[0] for line in answers_from_card(path, tmp_path / "sd", PRIMARIES)] == labels
    assert b"\x04" not in (tmp_path / "sd/main.py").read_bytes()
    assert compiles(tmp_path / "sd/main.py")


def test_labels_that_the_screen_cannot_draw_get_stand_ins(tmp_path):
    path = tint_model(tmp_path, logits, labels=["猫", "café", "two\nlines"])
    deploy(path, sd=tmp_path / "sd")
    assert "'class 0',\n    'cafe',\n    'class 2'," in (tmp_path / "sd/main.py").read_text("utf-8")
    assert answers(run_card(tmp_path / "sd", PRIMARIES))[0].startswith("猫 (")


@pytest.mark.parametrize(("board", "screen"), [("nano", True), ("unitv", True), ("dock", False)])
def test_without_a_screen_its_memory_is_not_taken(tmp_path, board, screen):
    (tmp_path / "echo.kmodel").write_bytes(echo_model())
    assert "screen" not in deploy(tmp_path / "echo.kmodel", sd=tmp_path / "sd", board=board, screen=screen).system_heap
    assert len(answers(run_card(tmp_path / "sd", PRIMARIES, board))) == 3


def test_the_python_heap_is_changed_only_where_it_has_to_be(tmp_path):
    for spare, stored, expected in (0, 700_000, 700_000), (0, 100_000, 512 * 1024), (2_300_000, None, 128 * 1024):
        (tmp_path / "echo.kmodel").write_bytes(echo_model(spare_memory=spare))
        deploy(tmp_path / "echo.kmodel", sd=tmp_path / "sd")
        run = run_card(tmp_path / "sd", PRIMARIES, python_heap_bytes=stored)
        assert len(answers(run)) == 3
        assert run.python_heap.capacity == pytest.approx(expected, abs=16 * 1024)


def test_a_large_image_gets_a_larger_python_heap(tmp_path):
    path = tint_model(tmp_path, logits, shape=(1, 3, 250, 260), labels=list("rgb"), fit="crop")
    assert [line[0] for line in answers_from_card(path, tmp_path / "sd", PRIMARIES)] == list("rgb")
    assert run_card(tmp_path / "sd").python_heap.capacity > 512 * 1024


@pytest.mark.parametrize(
    ("data", "firmware"),
    [(echo_model(1), "minimum"), (echo_model(3), "full"), (echo_model(3), "canmv"), (negating_v4_model(), "full")],
    ids=["grey", "colour", "canmv", "features"],
)
def test_the_self_test_passes_on_the_simulator(tmp_path, data, firmware):
    (tmp_path / "a.kmodel").write_bytes(data)
    deploy(tmp_path / "a.kmodel", sd=tmp_path / "sd", self_test=True, firmware=firmware)
    assert "Result: identical\n" in run_card(tmp_path / "sd", firmware=firmware).console
    assert compiles(tmp_path / "sd/main.py")


@pytest.mark.parametrize(("scale", "verdict"), [(1 + 1e-6, "close"), (1.002, "different")])
def test_the_self_test_tells_rounding_from_a_difference(tmp_path, scale, verdict):
    (tmp_path / "a.kmodel").write_bytes(echo_model())
    deploy(tmp_path / "a.kmodel", sd=tmp_path / "sd", self_test=True)
    altered = echo_model().replace(np.float32(1).tobytes(), np.float32(scale).tobytes())
    (tmp_path / "sd/a.kmodel").write_bytes(altered)
    report = run_card(tmp_path / "sd").console
    assert report.endswith(f"Result: {verdict}\n")
    assert re.search(r"\[\d+\] board [\d.]+, simulator [\d.]+", report)


@pytest.mark.parametrize(("name", "data"), [("mnist_valid", "mnist"), ("vww_96", "vww")])
def test_full_frames_score_within_three_points_of_verify(corpus, tmp_path, name, data):
    calibration, test = (corpus / f"data/{data}_{part}.npz" for part in ("calib", "test"))
    build = edgednn.convert(corpus / f"keras/{name}.h5", calibration, tmp_path, target="k210", input_range=(0, 1))
    x, y = np.load(test)["x"][:216], np.load(test)["y"][:216]
    enlarged = (Image.fromarray(sample.squeeze()).resize((320, 240), Image.Resampling.BICUBIC) for sample in x)
    frames = [np.asarray(image.convert("RGB")) for image in enlarged]
    lines = answers_from_card(build.manifest_path, tmp_path / "sd", frames, screen=False)
    top1 = 100 * np.mean([int(line.split()[1]) for line in lines] == y)
    assert top1 >= edgednn.verify(build.manifest_path, (x, y), native=False).files[0].scores.top1 - 3


def test_a_classifier_of_middling_size_lets_the_camera_average(tmp_path):
    stripes = plain_frame(0)
    stripes[:, ::2, 0] = 255
    path = tint_model(tmp_path, lambda m, x: m.Gemm(x, np.eye(4, 1)), shape=(1, 3, 96, 96))
    assert "camera 100.0 KiB" in deploy(path, sd=tmp_path / "sd").system_heap
    assert float(answers(run_card(tmp_path / "sd", [stripes]))[0]) == pytest.approx(0.5, abs=0.03)
