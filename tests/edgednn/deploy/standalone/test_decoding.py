"""Frames and decoded answers in stand-alone C, against what edgednn itself makes of the same bytes."""

import math
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

import edgednn
from edgednn.data.images import resized_image
from edgednn.deploy.standalone.sources import Sources
from edgednn.inputs.image import ImageInput
from edgednn.inputs.image.preprocessing import Preprocessing
from edgednn.outputs.boxes import Anchor, BoxDetector, Head, Level, Shift
from edgednn.outputs.centres import Centres
from edgednn.outputs.classes import Binary, Probabilities
from edgednn.outputs.keypoints import Channels, Keypoints
from edgednn.outputs.maps import Map
from edgednn.outputs.mask import Mask
from edgednn.outputs.values import Part, Values
from edgednn.outputs.yolo2 import Yolo2
from edgednn.targets.micro.standalone import plan_program
from firmware_sim.formats import tflite
from firmware_sim.formats.tflite import Quantization
from tests.support.c_programs import call, run_on_host
from tests.support.micro_cases import Case

FRAME = 90, 50
LOGITS, PROBABILITIES = Quantization.of(1 / 32), Quantization.of(1 / 256, -128)


def exported(folder, shapes, qparams, spec, output=None):
    """A model whose outputs are stretches of its input, so that a test can choose them."""
    case, outputs, start = Case(0), [], 0
    flat = case.add("RESHAPE", [case.tensor((1, *spec.shape), qparams)], (spec.size,), qparams)
    for shape in shapes:
        size = math.prod(shape)
        part = case.add("SLICE", [flat, case.numbers([start]), case.numbers([size])], (size,), qparams)
        outputs.append(case.add("RESHAPE", [part], (1, *shape), qparams))
        start += size
    records = case.model(tuple(outputs))
    (folder / "net.tflite").write_bytes(tflite.dumps(records))
    model = replace(edgednn.load(folder / "net.tflite"), input=spec)
    if output:
        model = replace(model, outputs=(output, *(Part("part", shape) for shape in shapes[1:])))
    sources = Sources("net", model, records, plan_program(records))
    (folder / "net.h").write_text(sources.header)
    (folder / "net.c").write_text(sources.source)
    return model, sources


def as_bytes(pixels, format):
    """A frame in this format, and the image that it holds."""
    if format == "GREY":
        return pixels[..., 0].tobytes(), pixels[..., 0]
    if format == "RGB888":
        return pixels.tobytes(), pixels
    fields = pixels.astype(int) >> (3, 2, 3)
    words = (fields << (11, 5, 0)).sum(axis=2).astype(">u2" if "BIG" in format else "<u2")
    return words.tobytes(), np.rint(fields * 255 / (31, 63, 31)).astype(np.uint8)


@pytest.mark.parametrize(("fit", "channels"), [("stretch", 3), ("crop", 1), ("letterbox", 3)])
def test_a_frame_is_fitted_as_an_image_file_is(tmp_path, fit, channels):
    spec = ImageInput.of((12, 20, channels), Preprocessing(fit=fit))
    exported(tmp_path, [(1,)], LOGITS, spec)
    rng, frames, statements, expected = np.random.default_rng(0), [], [], []
    for width, height in (20, 12), (7, 9), (64, 48), (31, 97), (1, 1), (40, 25), (1500, 700):
        for format in "GREY", "RGB565", "RGB565_BIG_ENDIAN", "RGB888":
            # Noise up to white, in a frame of exactly its size, so that the sanitizers see every slip.
            frame, image = as_bytes(rng.integers(240 * (width > 999), 256, (height, width, 3), np.uint8), format)
            frames.append(frame)
            statements.append(f"fit({len(frame)}, {width}, {height}, NET_{format});")
            expected.append(resized_image(Image.fromarray(image), spec.shape, fit, (0, 0, 0))[0])
    main = f"""#include <stdio.h>
    #include <stdlib.h>
    #include "net.h"
    static void fit(size_t size, int width, int height, net_pixel_format format) {{
        void *frame = malloc(size);
        if (fread(frame, size, 1, stdin) && net_set_frame(frame, width, height, format))
            fwrite(net_input(), 1, NET_INPUT_SIZE, stdout);
        free(frame);
    }}
    int main(void) {{ {" ".join(statements)} return net_set_frame("", 0, 1, NET_GREY); }}"""

    codes = np.frombuffer(run_on_host(tmp_path, main, tmp_path / "net.c", stdin=b"".join(frames)), np.int8)

    np.testing.assert_allclose(codes.reshape(-1, *spec.shape).astype(int) + 128, expected, atol=2)


def decoded(folder, output, shapes, qparams, printing, fit="letterbox"):
    """For a few inputs, the numbers that this C prints, and edgednn's own answer."""
    spec = ImageInput.of((32, 40, 3), Preprocessing(fit=fit))
    model, sources = exported(folder, shapes, qparams, spec, output)
    (folder / "example.c").write_text(
        '#include "net.h"\nvoid say(const char *, float);\nuint32_t microseconds(void);\n'
        + sources.render("example.jinja").replace("static void", "void")
    )
    call("gcc", "-Wall", "-Wextra", "-Werror", "-fsyntax-only", folder / "example.c")
    pixels = np.random.default_rng(1).integers(0, 256, (3, *spec.shape), np.uint8)
    main = f"""#include <stdio.h>
    #include "net.h"
    int main(void) {{
        static const uint8_t frame[{math.prod(FRAME)}] = {{0}};
        net_set_frame(frame, {FRAME[0]}, {FRAME[1]}, NET_GREY);
        while (fread(net_input(), NET_INPUT_SIZE, 1, stdin)) {{ net_run(); {{ {printing} }} puts(""); }}
        return 0;
    }}"""
    lines = run_on_host(folder, main, folder / "net.c", stdin=(pixels ^ 128).tobytes()).decode().splitlines()
    _, region = resized_image(Image.new("L", FRAME), spec.shape, fit, (0, 0, 0))
    answers = output.decode(model.run(pixels), (), [region] * len(pixels), 0.4)
    return zip((np.array(line.split(), float) for line in lines), answers, strict=True)


def boxes(channels, anchors, **head):
    levels = Level(4, 5, channels, (8, 8), anchors), Level(2, 3, (sum(channels),), (16, 16), anchors[:1])
    return BoxDetector.of(Head(levels=levels, **head), 40, 32)


DETECTORS = {
    "YOLOv2": Yolo2("grid", (5, 6, 14), anchors=((1, 1.5), (2, 0.5))),
    "YOLOv2, channels first": Yolo2("grid", (6, 5, 6), anchors=((1, 1),), channels_first=True),
    "distances in bins": boxes((12, 3), (Anchor(0, 12),), classes=3, bins=3),
    "anchors and objectness": boxes(
        (5, 9),
        (Anchor(0, 5, 4, size=(9, 12)), Anchor(7, 12, 11, size=(20, 7))),
        classes=2,
        centre=Shift(-0.5, 2, "sigmoid"),
        size="squared",
        powers=(0.6, 0.4),
    ),
    "softmax, background and points": boxes(
        (4, 3, 6),
        (Anchor(0, 5, points=7, size=(10, 14)),),
        classes=2,
        centre=Shift(0.5, 0.1, "tanh", "anchor"),
        size="exp",
        size_gain=0.2,
        y_first=True,
        softmax=True,
        background=True,
        points=2,
        point_scores=True,
    ),
    "centres": Centres("grid", (9, 8, 3)),
}


@pytest.mark.parametrize("name", DETECTORS)
def test_objects_are_those_that_run_finds(tmp_path, name):
    output = DETECTORS[name]
    printing = """static net_object all[200], few[2];
        const int count = net_find_objects(all, 200, 0.4f);
        if (net_find_objects(few, 2, 0.4f) > 2 || few[0].score != all[0].score) return 1;
        for (int i = 0; i < count; ++i) {
            float numbers[sizeof *all / sizeof(float)];
            __builtin_memcpy(numbers, &all[i], sizeof numbers);
            numbers[0] = (float)all[i].index;
            for (size_t k = 0; k < sizeof numbers / sizeof *numbers; ++k) printf("%f ", numbers[k]);
        }"""
    shapes, qparams = getattr(output, "shapes", [output.shape]), PROBABILITIES if name == "centres" else LOGITS
    fit = "letterbox" if len(shapes) > 1 else "crop"

    for numbers, answer in decoded(tmp_path, output, shapes, qparams, printing, fit):
        expected = [(each.index, each.score, *each.box, *np.ravel(each.points)) for each in answer.objects]
        assert len(expected) > 2
        np.testing.assert_allclose(numbers.reshape(len(expected), -1), expected, atol=2e-4)


def test_points_are_those_that_run_finds(tmp_path):
    grid = Map(8, 10, (3, 8), (4, 4))
    channels = Channels(heat=(0, 1), centre=(2,), offsets=(3, 4, 5, 6), guesses=(8, 7, 10, 9))
    printing = """net_point found[NET_POINT_COUNT];
        net_find_points(found);
        for (int i = 0; i < NET_POINT_COUNT; ++i) printf("%f %f %f ", found[i].x, found[i].y, found[i].score);"""

    for numbers, answer in decoded(tmp_path, Keypoints.of(grid, channels, 40, 32), grid.shapes, LOGITS, printing):
        np.testing.assert_allclose(numbers.reshape(-1, 3), answer.points, atol=2e-4)


def test_a_mask_is_the_one_that_run_gives(tmp_path):
    output = Mask("mask", (3, 8, 10), channels_first=True)
    printing = 'for (int i = 0; i < 80; ++i) printf("%d ", net_class_at(i % NET_MASK_WIDTH, i / NET_MASK_WIDTH));'

    for numbers, answer in decoded(tmp_path, output, [output.shape], LOGITS, printing, "stretch"):
        np.testing.assert_array_equal(numbers, answer.mask.ravel())


@pytest.mark.parametrize("output", [Probabilities("p", (300,)), Binary("p", (1,)), Values("p", (1,), role="classes")])
def test_the_best_class_is_the_one_that_run_gives(tmp_path, output):
    printing = 'float score; const int best = net_best_class(&score); printf("%d %f", best, score);'
    qparams = PROBABILITIES if output.ending else LOGITS

    for numbers, answer in decoded(tmp_path, output, [output.shape], qparams, printing):
        np.testing.assert_allclose(numbers, (answer.top[0].index, answer.top[0].score), atol=1e-6)
