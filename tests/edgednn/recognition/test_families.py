"""Each family from its file to the board's script. ONNX Runtime, running the model's own tail, is the oracle."""

import json
import math
import subprocess
from functools import cache, partial

import numpy as np
import pytest
from PIL import Image

import edgednn
from edgednn import recognition
from edgednn.data.images import WHOLE
from edgednn.inference.model import CompiledModel
from edgednn.options import Options
from edgednn.outputs.base import Output
from edgednn.outputs.boxes import Anchor, BoxDetector, Head, Level
from edgednn.outputs.fragments import ScriptSlot
from edgednn.outputs.mean_ap import overlaps
from edgednn.outputs.regrouping import regrouped_source
from edgednn.pipeline.preparation import prepare
from edgednn.records import from_plain, to_plain
from tests.support import families
from tests.support.deployed import answers_from_card
from tests.support.families import ANCHORS, CLASSES, HEIGHT, WIDTH, Detector
from tests.support.onnx_models import Builder, run_onnx

DETECTORS = {
    families.yolov5: "YOLOv5",
    families.yolov3: "YOLOv3",
    families.yolov8: "YOLOv8",
    families.yolov8_pose: "YOLOv8-pose",
    families.yolo26_pose: "YOLO26-pose",
    families.yolov8_seg: "YOLOv8-seg",
    families.ssd: "SSD",
    families.fastestdet: "FastestDet",
    families.picodet: "PicoDet",
    families.yunet: "YuNet",
    families.blazeface: "BlazeFace",
    families.blazeface_sparse: "BlazeFace",
}
IMAGES = families.images(8)
SIZE = np.array((WIDTH, HEIGHT) * 2)


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    @cache
    def save(family):
        m = Detector()
        return m.write(tmp_path_factory.mktemp(family.__name__), family(m))

    return save


@pytest.fixture(scope="module")
def converted(saved):
    return cache(lambda family: edgednn.convert(saved(family), IMAGES, saved(family).parent, input_range=(0, 1)))


def float_answers(path, threshold=0.5, **options):
    source, known = recognition.read(path, Options(**options))
    source, output = regrouped_source(source, known.output)
    return output.decode(source.graph.evaluate(IMAGES / 255), (), [WHOLE] * len(IMAGES), threshold)


def own_results(path, image):
    return [result[0] for result in run_onnx(path, np.moveaxis(image, -1, 0)[None].astype(np.float32) / 255)]


def corners(centred):
    return np.hstack([centred[:, :2] - centred[:, 2:4] / 2, centred[:, :2] + centred[:, 2:4] / 2]) / SIZE


@pytest.mark.parametrize("family", DETECTORS)
def test_a_family_is_known_by_its_structure_at_any_size(family, saved):
    output = recognition.read(saved(family), Options(input_size=(128, 64)))[1].output
    assert (output.family, output.width, output.height) == (DETECTORS[family], 64, 128)
    assert (output.head.levels[0].rows, output.head.levels[0].columns, output.head.levels[0].stride) == (16, 8, (8, 8))
    assert from_plain(Output, json.loads(json.dumps(to_plain(output)))) == output


@pytest.mark.parametrize(
    ("family", "read"),
    [
        (families.yolov5, lambda table: (corners(table), table[:, 4:5] * table[:, 5:])),
        (families.yolov3, lambda table: (corners(table), table[:, 4:5] * table[:, 5:])),
        (families.yolov8, lambda table: (corners(table.T), table.T[:, 4:])),
        (families.yolov8_pose, lambda table: (corners(table.T), table.T[:, 4 : 4 + CLASSES])),
        (families.yolo26_pose, lambda table: (corners(table.T), table.T[:, 4 : 4 + CLASSES])),
        (families.ssd, lambda scores, boxes: (boxes, scores[:, 1:])),
    ],
)
def test_boxes_are_those_of_the_models_own_tail(family, read, saved):
    for image, answer in zip(IMAGES, float_answers(saved(family), 0.3), strict=True):
        results = own_results(saved(family), image)
        boxes, scores = read(*results)
        assert answer.objects[0].score == pytest.approx(scores.max(), abs=1e-3)
        for found in answer.objects:
            row = np.abs(scores[:, found.index] - found.score).argmin()
            np.testing.assert_allclose(found.box, boxes[row].clip(0, 1), atol=2e-3)
            if found.points:
                points = results[0][4 + CLASSES :, row].reshape(-1, 3) / (WIDTH, HEIGHT, 1)
                np.testing.assert_allclose(found.points, points.clip(0, 1), atol=1e-3)


def test_the_order_of_a_levels_outputs_does_not_matter(saved):
    head = recognition.read(saved(families.blazeface_shuffled), Options())[1].output.head
    assert [level.tensors for level in head.levels] == [(32, 2), (96, 6)]


def test_a_pixel_shuffle_gives_a_head_its_grid(saved):
    terms, logits = own_results(saved(families.blazeface_sparse), IMAGES[0])
    cell, best = logits.argmax(), float_answers(saved(families.blazeface_sparse), 0.1)[0].objects[0]
    centred = terms[cell, :4] + np.append((families.cells(8).reshape(-1, 2)[cell] + 0.5) * 8, (0, 0))
    assert best.box == pytest.approx(corners(centred[None])[0].clip(0, 1), abs=1e-4)


@pytest.mark.parametrize(
    "family",
    [partial(families.yolov5, gain=3.0), partial(families.yolov8, points=3, point_gain=1.5)],
    ids=["boxes", "points"],
)
def test_a_tail_with_another_formula_gives_plain_values(family, tmp_path):
    m = Detector()
    path = m.write(tmp_path, family(m))
    (output,) = prepare(recognition.read(path, Options())[0], None, Options(), draft=True).outputs
    assert recognition.read(path, Options())[1].output is None
    assert (output.kind, output.classes) == ("values", None)


@pytest.mark.parametrize("widths", [(17,), (64, 20) * 3], ids=["like a pose", "like YOLOv8"])
def test_rectified_feature_maps_are_no_heads(tmp_path, widths):
    def kind(ending):
        m, maps = Builder([1, 3, 64, 64]), []
        for number, width in enumerate(widths):
            stride = 8 << number // 2
            maps.append(ending(m, m.Conv("x", m.weights(width, 3, stride, stride), strides=[stride] * 2)))
        return recognition.read(m.save(tmp_path, *maps), Options())[1].output

    assert kind(lambda m, x: x) is not None
    assert kind(lambda m, x: m.Relu(x)) is None


def test_chosen_outputs_stay_as_they_are(saved):
    source, known = recognition.read(saved(families.yolov8), Options())
    chosen, nothing = recognition.read(saved(families.yolov8), Options(part=source.part))
    assert known.output and nothing.output is None and chosen.output_names == source.output_names


def test_suppression_in_the_model_is_cut_off_too(tmp_path):
    m = Detector()
    scores, boxes = families.ssd(m)
    path = m.write(tmp_path, [m.NonMaxSuppression(boxes, m.Transpose(scores, perm=[0, 2, 1]))])
    assert recognition.read(path, Options())[1].output.family == "SSD"


def test_raw_yolo_heads_need_their_anchors(saved):
    path = saved(families.raw_yolo)
    assert recognition.read(path, Options())[1].output is None
    head = recognition.read(path, Options(anchors=tuple(np.ravel(ANCHORS).tolist())))[1].output.head
    assert [[anchor.size for anchor in level.anchors] for level in head.levels] == ANCHORS


def test_heads_that_need_anchors_say_so(tmp_path):
    m = Detector()
    path = m.write(tmp_path, [m.head(x, 3 * (5 + CLASSES)) for x, _ in m.levels])
    assert "--anchors 10,13" in recognition.read(path, Options())[1].notes[0]


def test_a_single_raw_head_asks_for_yolov2s_anchors(tmp_path):
    m = Detector()
    path = m.write(tmp_path, [m.head(m.levels[1][0], 5 * (5 + CLASSES))])
    assert "in grid cells" in recognition.read(path, Options())[1].notes[0]


def test_anchors_do_not_turn_a_described_head_into_yolov2s(converted):
    with pytest.raises(edgednn.EdgeDNNError, match="Leave out --anchors"):
        edgednn.load(converted(families.yolov5), anchors=(1, 1))


def test_a_head_described_by_hand_is_compiled(tmp_path):
    m = Detector()
    path = m.write(tmp_path, [m.head(m.levels[0][0], 6, 3, [2, 2, 2, 2, -1, -1])])
    head = Head(levels=(Level(8, 12, (6,), (8, 8), (Anchor(box=0, scores=4),)),), classes=2)
    known = recognition.Known(BoxDetector.of(head, WIDTH, HEIGHT))
    prepared = prepare(recognition.read(path, Options())[0], IMAGES, Options(input_range=(0, 1)), known=known)
    results = prepared.source.graph.evaluate(IMAGES[:1] / 255)
    best = prepared.outputs[0].decode(results, (), [WHOLE], 0.1)[0].objects[0]
    (raw,) = own_results(path, IMAGES[0])
    index, row, column = np.unravel_index(raw[4:].argmax(), raw[4:].shape)
    edges = (np.array([column, row] * 2) + 0.5 + raw[:4, row, column] * [-1, -1, 1, 1]) * 8 / SIZE
    assert best.index == index and best.box == pytest.approx(edges.clip(0, 1), abs=1e-5)


@pytest.mark.parametrize("target", ["k210", "tflite"])
@pytest.mark.parametrize(
    "family", [families.yolov5, families.yolov8, families.ssd, families.blazeface, families.blazeface_sparse]
)
def test_compiled_files_keep_the_objects(family, target, saved, converted):
    results = edgednn.run(IMAGES, converted(family), target=target, threshold=0.3)
    kept = [
        any(
            overlaps(np.array([wanted.box]), np.array([found.box])) > 0.5 and abs(found.score - wanted.score) < 0.06
            for found in result.objects
        )
        for answer, result in zip(float_answers(saved(family)), results, strict=True)
        for wanted in answer.objects
    ]
    assert len(kept) > 8 and np.mean(kept) > 0.9


def test_a_head_of_many_tensors_stays_within_what_a_v4_may_have(saved, tmp_path):
    build = edgednn.convert(saved(families.yunet), IMAGES, tmp_path, target="k210", kmodel_version=4)
    assert len(edgednn.load(build).firmware.outputs) == 13


@pytest.mark.parametrize("at_objects", [False, True])
def test_wrong_points_are_a_collapse_only_where_there_are_objects(at_objects, saved, tmp_path, monkeypatch):
    run = CompiledModel.run

    def mirrored(model, x):
        scores, boxes, points, *others = run(model, x)
        chosen = scores > -1 if at_objects else scores < -1
        return [scores, boxes, np.where(chosen.repeat(12, axis=-1), -points - 50, points), *others]

    monkeypatch.setattr(CompiledModel, "run", mirrored)
    convert = partial(edgednn.convert, saved(families.blazeface), IMAGES, tmp_path, input_range=(0, 1), target="tflite")
    if at_objects:
        with pytest.raises(edgednn.EdgeDNNError, match=r"collapsed.*\(points\)"):
            convert()
    else:
        assert convert().files[0].fidelity[2].collapsed


def test_the_boxes_of_an_unused_level_are_no_collapse(tmp_path):
    m = Detector()
    unused = [m.rows(m.head(m.levels[2][0], width, 0.01, bias), width) for width, bias in ((32, 0), (2, -20))]
    build = edgednn.convert(m.write(tmp_path, families.blazeface(m) + unused), IMAGES, tmp_path, target="tflite")
    assert build.manifest.outputs[0].family == "BlazeFace" and build.files[0].fidelity[7].collapsed


def test_a_collapse_without_data_asks_for_some(saved, tmp_path, monkeypatch):
    run = CompiledModel.run
    monkeypatch.setattr(CompiledModel, "run", lambda model, x: [-each for each in run(model, x)])
    with pytest.raises(edgednn.EdgeDNNError, match="Give --data with real samples"):
        edgednn.convert(saved(families.blazeface), None, tmp_path, target="tflite")


def test_named_channels_are_a_mask_even_if_a_body_has_as_many_points(saved, tmp_path):
    labels = [f"class {number}" for number in range(17)]
    build = edgednn.convert(
        saved(families.heat_maps), IMAGES, tmp_path, input_range=(0, 1), labels=labels, target="tflite"
    )
    assert [(output.kind, output.classes) for output in build.manifest.outputs] == [("mask", 17)]


@pytest.mark.parametrize(
    ("family", "kind"),
    [
        (families.matte, "mask"),
        (families.depth, "values"),
        (families.fomo, "centres"),
        (families.coarse_areas, "values"),
    ],
)
def test_a_map_is_a_mask_or_centres_only_if_its_values_look_so(family, kind, converted):
    assert edgednn.run(IMAGES[:1], converted(family))[0].outputs[0].kind == kind


@pytest.mark.parametrize(
    "said", [{"labels": ["wall", "door"]}, {"data": (IMAGES, IMAGES[:, ::4, ::4, :1] // 128)}], ids=["labels", "masks"]
)
def test_labels_or_true_masks_make_an_undecided_sigmoid_a_mask(said, saved, tmp_path):
    options = {"data": IMAGES, "input_range": (0, 1), "target": "tflite", "force": True} | said
    assert edgednn.convert(saved(families.depth), output_dir=tmp_path, **options).manifest.outputs[0].kind == "mask"


def script_answers(build):
    """What the script's decoder makes of the kmodel's flat outputs, and what `run` says, for each image."""
    model, names = edgednn.load(build), {"math": math}
    slot = ScriptSlot(0, False, model.layout.outputs[0].planar, (0, 0, 10 * WIDTH, 10 * HEIGHT), "")
    fragment = model.outputs[0].script(slot)
    exec(fragment.definitions, names)
    stored = model.firmware.run(model.firmware_input(IMAGES))
    for number, result in enumerate(edgednn.run(IMAGES, model)):
        yield (
            eval(fragment.decode, names | {"outputs": [x[number].ravel().tolist() for x in stored]}),
            result.outputs[0],
        )


@pytest.mark.parametrize("family", [*DETECTORS, families.fastestdet_of_many_classes, families.fomo])
def test_the_script_finds_what_run_finds(family, converted):
    matched = []
    for objects, answer in script_answers(converted(family)):
        for i, score, (x, y, width, height), *points in objects:
            same = [
                found
                for found in answer.objects
                if found.index == i and np.allclose(found.box * SIZE * 10, (x, y, x + width, y + height), atol=3)
            ]
            matched.append(any(abs(found.score - score) < 0.02 for found in same))
            for found in same[:1] if points else ():
                visible = [point[:2] for point in found.points if min(point[2:], default=1) > 0.3]
                np.testing.assert_allclose(points[0], np.reshape(visible, (-1, 2)) * SIZE[:2] * 10, atol=1)
        matched += [False] * (len(answer.objects) - len(objects))
    # Where 8 bits make two scores equal, either box may win.
    assert len(matched) > 8 and np.mean(matched) > 0.9


@pytest.mark.parametrize("family", [families.heat_maps, families.posenet, families.movenet])
def test_the_script_finds_the_same_points(family, converted):
    for points, answer in script_answers(converted(family)):
        np.testing.assert_allclose(points, np.multiply(answer.points, (10 * WIDTH, 10 * HEIGHT, 1)), atol=1)


def test_a_point_is_its_heat_maps_peak_plus_its_offset(saved):
    heat, offsets, *_ = own_results(saved(families.posenet), IMAGES[0])
    for number, point in enumerate(float_answers(saved(families.posenet))[0].points):
        row, column = np.unravel_index(heat[number].argmax(), heat.shape[1:])
        x = column / 11 * (WIDTH - 1) + offsets[17 + number, row, column]
        y = row / 7 * (HEIGHT - 1) + offsets[number, row, column]
        assert point == pytest.approx(np.clip((x / WIDTH, y / HEIGHT, heat[number].max()), 0, 1), abs=1e-4)


def test_a_mask_is_the_models_own_argmax(saved):
    masks = [answer.mask for answer in float_answers(saved(families.deeplab))]
    wanted = [own_results(saved(families.deeplab), image)[0][0] for image in IMAGES]
    assert len(np.unique(wanted)) > 2 and np.mean(np.equal(masks, wanted)) > 0.99


@pytest.mark.parametrize("family", [families.deeplab, families.matte])
def test_the_script_samples_the_mask(family, converted):
    pairs = script_answers(converted(family))
    same = [
        i == answer.mask[y * len(answer.mask) // 640, x * len(answer.mask) // 640]
        for s, answer in pairs
        for i, x, y in s
    ]
    assert np.mean(same) > 0.9


def test_touching_cells_are_one_centre(converted):
    (output,), scores = converted(families.fomo).manifest.outputs, np.zeros((1, 8, 12, 3))
    scores[0, [1, 2, 6], [1, 2, 9], 1], scores[0, 2, 3, 2] = (0.7, 0.9, 0.6), 0.8
    objects = output.decode([scores], ("ant", "bee"), [WHOLE], 0.5)[0].objects
    assert [(found.label, found.score) for found in objects] == [("ant", 0.9), ("bee", 0.8), ("ant", 0.6)]
    assert objects[0].box == pytest.approx((1 / 12, 1 / 8, 3 / 12, 3 / 8))
    assert edgednn.load(converted(families.fomo), labels=["background", "ant", "bee"]).labels == ("ant", "bee")


@pytest.mark.parametrize(
    ("family", "figure", "low", "high"),
    [
        (families.deeplab, "mask_iou", 0.8, 1),
        (families.posenet, "point_distance", 0, 8),
        (families.yunet, "point_distance", 0, 3),
    ],
)
def test_verify_and_report_compare_decoded_answers(family, figure, low, high, converted, tmp_path):
    assert all(low < file.decoded[figure] < high for file in edgednn.verify(converted(family), IMAGES).files)
    edgednn.report(converted(family), IMAGES, tmp_path / "report.html")
    assert "float&#39;s" in (tmp_path / "report.html").read_text().replace("'", "&#39;")


@pytest.mark.parametrize("shape", [(64, 40), (30, 96)])
def test_letterboxed_boxes_come_back_in_the_users_image(shape, converted):
    image, padded = IMAGES[0][: shape[0], : shape[1]], np.full_like(IMAGES[0], 114)
    top, left = (HEIGHT - shape[0]) // 2, (WIDTH - shape[1]) // 2
    padded[top : top + shape[0], left : left + shape[1]] = image
    (own,), (whole,) = (
        edgednn.run(Image.fromarray(x), converted(families.yolov5), threshold=0.3) for x in (image, padded)
    )
    moved = ((np.array([found.box for found in whole.objects]) * SIZE - (left, top) * 2) / (shape[::-1] * 2)).clip(0, 1)
    inside = moved[(moved[:, 2:] > moved[:, :2]).all(axis=1)]
    assert len(inside) and np.allclose([found.box for found in own.objects], inside)


def test_the_board_letterboxes_as_run_does(converted, tmp_path):
    frame, build = np.full((240, 320, 3), (255, 0, 255), np.uint8), converted(families.yolov8)
    (line,) = answers_from_card(build, tmp_path, [frame])
    best = edgednn.run(Image.fromarray(frame), build, threshold=0.4)[0].objects[0]
    assert line.startswith(f"class {best.index} (")
    assert float(line.partition("(")[2].partition("%")[0]) == pytest.approx(100 * best.score, abs=4)


PRINT_OBJECTS = """
#include <stdio.h>
#include "m_model.h"
int main(void) {
    m_object objects[50];
    %s
    for (int i = 0, count = m_find_objects(objects, 50, M_THRESHOLD); i < count; ++i)
        printf("%%d %%f %%f\\n", objects[i].index, (double)objects[i].score, (double)objects[i].right);
    return 0;
}
"""


@pytest.mark.parametrize("family", [families.yolov8_pose, families.fomo, families.deeplab, families.posenet])
def test_the_c_export_has_the_decoder(family, converted, tmp_path):
    build = converted(family)
    source = edgednn.export(build, tmp_path, "m", data=IMAGES[:1]).source
    assert "m_outputs[" in source.read_text()
    strict = ["-Wall", "-Wextra", "-Wconversion", "-pedantic", "-Werror"]
    subprocess.run(["gcc", *strict, "-c", source, "-o", tmp_path / "m.o"], check=True)
    (result,), count = edgednn.run(IMAGES[:1], build, target="tflite"), len(build.manifest.outputs)
    if result.decoders[0].finds_objects:
        binding = "".join(f"m_outputs[{i}] = m_test_output{f'_{i}' * (count > 1)};" for i in range(count))
        (tmp_path / "main.c").write_text(PRINT_OBJECTS % binding)
        subprocess.run(["gcc", "main.c", "m.o", "-o", "main"], cwd=tmp_path, check=True)
        printed = np.loadtxt(subprocess.check_output(tmp_path / "main", text=True).splitlines(), ndmin=2)
        wanted = [(found.index, found.score, found.box[2]) for found in result.objects]
        np.testing.assert_allclose(sorted(printed.tolist()), sorted(wanted), atol=1e-4)
