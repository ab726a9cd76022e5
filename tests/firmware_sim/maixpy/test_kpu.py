"""MaixPy's and CanMV's KPU modules, as scripts use them."""

from collections import Counter

import numpy as np
import pytest

from firmware_sim.board.budget import budget
from firmware_sim.board.flash import Flash
from firmware_sim.board.profiles import FIRMWARES, KIB
from firmware_sim.formats import kmodel_v3 as v3
from firmware_sim.formats.files import swap_words
from firmware_sim.maixpy.results import Ending
from tests.support.board_scripts import CAMERA, detector_model, echo_model, kinds, negating_v4_model, printed, run

LOAD = "import image, KPU as kpu; task = kpu.load(0x300000)\n"
SNAP = CAMERA + LOAD + "sensor.set_windowing((8, 8)); img = sensor.snapshot()\n"
FIRST_PIXEL = "out = kpu.forward(task, img)[:]; print(out[::64])"
ORANGE = [np.full((240, 320, 3), (203, 101, 10), np.uint8)]
BLANK = "img = image.Image(size=(32, 32))\n"
DETECT = LOAD + BLANK + "kpu.init_yolo2(task, 0.5, 0.3, 5, (1, 2) * 5)\n"
CANMV = {"firmware": FIRMWARES["canmv"]}


@pytest.mark.parametrize(
    ("edit", "seen", "stale"),
    [
        ("pass", (203, 101, 10), False),
        ("img.pix_to_ai()", (206, 101, 8), False),
        ("img.invert()", (203, 101, 10), True),
        ("img.invert(); img.pix_to_ai()", (49, 154, 247), False),
    ],
)
def test_the_model_reads_the_ai_buffer(edit, seen, stale):
    result = run(f"{SNAP}{edit}\n{FIRST_PIXEL}", echo_model(), pictures=ORANGE)
    assert eval(result.console) == seen
    assert kinds(result) == [("stale-ai-buffer", 6)] * stale
    assert not stale or "invert() at line 5" in result.findings[0].message


@pytest.mark.parametrize(
    ("edit", "seen", "cause"),
    [("img.to_grayscale()", 203, "red plane"), ("img = img.to_grayscale(True)", 0, "never filled")],
)
def test_grey_conversions_do_not_reach_the_model(edit, seen, cause):
    result = run(f"{SNAP}{edit}\n{FIRST_PIXEL}", echo_model(1), pictures=ORANGE)
    assert eval(result.console) == (seen,)
    assert cause in result.findings[0].message


def test_edits_of_a_grey_snapshot_do():
    result = run(SNAP.replace("RGB565", "GRAYSCALE") + "img.invert()\n" + FIRST_PIXEL, echo_model(1), pictures=ORANGE)
    assert (eval(result.console), result.findings) == ((255 - 121,), [])


@pytest.mark.parametrize(
    ("edit", "line", "kind"),
    [
        ("img = img.resize(8, 8)", "pix_ai is NULL!", "missing-ai-buffer"),
        ("img = img.copy()", "pix_ai is NULL!", "missing-ai-buffer"),
        ("img = img.resize(16, 8); img.pix_to_ai()", "img w=16,h=8, but model w=8,h=8", "input"),
        ("img.to_grayscale()", "grayscale img, but model channel=3", "input"),
    ],
)
def test_images_that_the_firmware_refuses(edit, line, kind):
    result = run(f"{SNAP}{edit}\n{FIRST_PIXEL}", echo_model())
    assert result.console.startswith(f"[MAIXPY]kpu: {line}\n")
    assert result.traceback.endswith("ValueError: [MAIXPY]kpu: check img format err!\n")
    assert kinds(result) == [(kind, 6)]


@pytest.mark.parametrize(
    ("model", "firmware", "error", "cause"),
    [
        (None, "full", "2002, ERR_KMODEL_VERSION: only support kmodel V3/V4 now", "blank"),
        (negating_v4_model(), "minimum", "2002, ERR_KMODEL_VERSION: only support kmodel V3\n", "These do: full"),
        (swap_words(echo_model()), "full", "2002", "byte order"),
        (b"PK\3\4....", "full", "2002", ".kfpkg"),
        (b"LDMK\5\0\0\0", "full", "2015, ERR_UNKNOWN", "v5"),
        (echo_model()[:60], "full", "2003", "no sound model"),
        (echo_model(spare_memory=3 * 2**20), "full", "2006, ERR_NO_MEM: memory not enough", "--firmware openmv"),
    ],
    ids=["blank", "v4", "swapped", "package", "v5", "cut", "large"],
)
def test_load_errors_are_explained(model, firmware, error, cause):
    result = run(LOAD, model, firmware=FIRMWARES[firmware])
    assert f"ValueError: [MAIXPY]kpu: load error:{error}" in result.traceback
    assert cause in result.findings[0].message


@pytest.mark.parametrize(
    ("call", "error"),
    [
        ("kpu.load(0)", "model_addr must > 0"),
        ("kpu.load('m.bin')", "model format don't match"),
        ("kpu.load(None)", "only accept int or string"),
        ("kpu.load('/sd/m.kmodel')", "2005, ERR_READ_FILE"),
        ("[kpu.load(0x300000) for _ in range(5)]", "2009, ERR_MODELS_FULL"),
        ("kpu.load_flash(0x300000, 0, 0, 80000000)", "load_flash error:2002"),
        ("kpu.deinit(3)", "TypeError: [MAIXPY]kpu: kpu_net type error"),
        ("kpu.init_yolo2(task, 2, 0.3, 5, [1] * 10)", "threshold only support 0 to 1"),
        ("kpu.init_yolo2(task, 0.5, 0.3, 5, [1] * 8)", "requested length 10"),
        ("kpu.forward(task, (1, 2))", "input not support"),
        ("kpu.forward(task, [])", "check input list format err!"),
        ("kpu.forward(task, img, 1)", "OSError: sipeed_kpu_get_output err"),
        ("kpu.forward(task, img)[::2]", "only slices with step=1"),
        ("len(kpu.forward(task, img))", "TypeError"),
        ("max(kpu.forward(task, img))", "TypeError"),
        ("kpu.fmap(kpu.forward(task, img), 0)", "can't convet float fmap yet"),
        ("kpu.softmax", "AttributeError: 'module' object has no attribute 'softmax'"),
        ("kpu.face_encode([1])", "algorithm is closed"),
        ("kpu.classifier.load(task, 'a')", "algorithm is closed"),
    ],
)
def test_the_firmwares_own_messages(call, error):
    assert error in run(SNAP + call, echo_model()).traceback


def test_the_heap_agrees_with_the_budget():
    model = echo_model(spare_memory=1000)
    result = run(SNAP + "lcd.init()", model)
    assert result.system_heap.items == +Counter(budget(FIRMWARES["full"], len(model), 5 * 192 + 1000).items)


def test_the_model_loads_and_then_the_camera_cannot_start():
    result = run(LOAD + CAMERA, echo_model(spare_memory=2400 * KIB))
    assert kinds(result) == [("system-heap", 3)]
    advice = int(result.findings[0].message.split("gc_heap_size(")[1].split(")")[0])
    assert not run(LOAD + CAMERA, echo_model(spare_memory=2400 * KIB), python_heap_bytes=advice).failed


def test_a_dropped_model_stays_until_it_is_collected():
    script = "from Maix import utils\ndel task; a = utils.heap_free(); gc.collect(); print(utils.heap_free() - a)"
    assert run(LOAD + script, echo_model()).console == f"kpu_net __del__\n{len(echo_model()) + 960}\n"


def test_a_freed_model_crashes_whatever_the_script_catches():
    result = run(
        SNAP + "kpu.deinit(task); kpu.deinit(task)\ntry: kpu.forward(task, img)\nexcept: print(1)", echo_model()
    )
    assert (result.ending, result.console, kinds(result)) == (Ending.CRASH, "", [("freed-model", 6)])
    assert "deinit() at line 5" in result.findings[-1].message


def test_running_from_flash_is_slower():
    timed = "t = time.ticks_us(); out = kpu.forward(task, img); print((out[0], time.ticks_us() - t))"
    from_flash = SNAP.replace("load(0x300000)", "load_flash(0x300000, 0, 0, 1000000)")
    fast = printed(SNAP + timed, echo_model(), pictures=ORANGE)
    slow = printed(from_flash + timed, swap_words(echo_model()), pictures=ORANGE)
    assert fast[0] == slow[0] == 203
    assert 0 < fast[1] < slow[1]


def test_the_next_run_overwrites_an_output():
    script = "a = kpu.forward(task, img); kept = a[:1]; img.clear(); img.pix_to_ai(); kpu.forward(task, img)\n"
    script += "a[1] = 2; print((kept, a[0], a.w(), a.h(), bytes(a)[4:8]))"
    assert printed(SNAP + script, echo_model(), pictures=ORANGE) == ((203,), 0, 768, 1, b"\0\0\0@")


def test_inner_layers_can_be_looked_at():
    script = "info = kpu.netinfo(task)[0]; refused = kpu.set_layers(task, 3); kpu.set_layers(task, 1)\n"
    script += "a = kpu.forward(task, img); print((refused, info.type(), info.wi(), a.ch(), kpu.fmap(a, 1)[0]))"
    lines = run(SNAP + script, echo_model(), pictures=ORANGE).console.splitlines()
    assert lines[0].startswith("layer[0]: KL_K210_CONV, ")
    assert lines[2:] == ["err: set layers_length to 3, but max 2", "(False, 10240, 8, 3, 101)"]


def test_v4_needs_its_output_shapes():
    forward = "print(kpu.forward(task, [1, 2, 3, 0.1])[:])"
    wrong = run(f"{LOAD}kpu.set_outputs(task, 0, 1, 1, 5)\n{forward}", negating_v4_model())
    assert wrong.console.startswith("[MAIXPY]kpu: set_outputs arg value error: w,c,ch size not match output size")
    assert "OSError: ERR_OUTPUTS_SET" in wrong.traceback
    right = run(f"{LOAD}kpu.set_outputs(task, 0, 1, 1, 4)\n{forward}", negating_v4_model())
    assert (right.console, right.findings) == ("(-1.0, -2.0, -3.0, -0.1)\n", [])
    short = run(f"{LOAD}kpu.set_outputs(task, 0, 1, 1, 4)\nkpu.forward(task, [1])", negating_v4_model())
    assert (short.failed, kinds(short)) == (False, [("input", 3)])


def test_yolo_finds_a_box_or_none():
    script = "img.pix_to_ai(); print(kpu.run_yolo2(task, img)); img.set_pixel(9, 13); img.pix_to_ai()\n"
    script += "found = kpu.run_yolo2(task, img); print(found, found[0].rect(), kpu.get_output(task, 0)[0])"
    assert run(DETECT + script, detector_model()).console.splitlines() == [
        "None",
        '[{"x":8, "y":10, "w":4, "h":8, "value":1.000000, "classid":0, "index":0, "objnum":1}] (8, 10, 4, 8) 0.5',
    ]


@pytest.mark.parametrize(("count", "expected"), [(10, []), (11, [("too-many-objects", 5)])])
def test_more_than_ten_objects(count, expected):
    script = f"for i in range({count}): img.set_pixel(i % 8 * 4, i // 8 * 16)\n"
    result = run(DETECT + script + "img.pix_to_ai(); print(len(kpu.run_yolo2(task, img)))", detector_model())
    assert (int(result.console), kinds(result)) == (count, expected)


@pytest.mark.parametrize("count", [3, 10])
def test_other_than_five_anchors(count):
    script = DETECT.replace("5, (1, 2) * 5", f"{count}, (1, 2) * {count}") + "img.pix_to_ai(); kpu.run_yolo2(task, img)"
    assert kinds(run(script, detector_model(count)))[0] == ("anchors", 3)


def test_an_address_inside_the_firmware_is_pointed_out():
    flash = Flash()
    flash.write(0x200000, echo_model())
    script = LOAD.replace("0x3", "0x2")
    assert kinds(run(script, flash=flash)) == [("flash-overlap", 1), ("never-ran", 1)]
    assert kinds(run(script, flash=flash, firmware=FIRMWARES["minimum"])) == [("never-ran", 1)]


def test_damaged_models_end_in_a_result_or_an_explanation():
    random, model = np.random.default_rng(0), np.frombuffer(detector_model(), np.uint8)
    for _ in range(150):
        damaged = model.copy()
        damaged[random.integers(0, 200, 2)] = random.integers(0, 256, 2)
        result = run(DETECT + "img.pix_to_ai(); kpu.run_yolo2(task, img)", damaged.tobytes())
        assert result.findings or not result.failed, result.traceback


def test_canmv_takes_any_anchor_count_and_undoes_a_letterbox():
    model = detector_model(9)
    script = f"""
        import image
        from maix import KPU
        img = image.Image(size=(32, 32)).set_pixel(9, 13); img.pix_to_ai()
        kpu = KPU(); kpu.load_kmodel(0x300000, {len(model)})
        kpu.init_yolo2((1, 2) * 9, anchor_num=9, img_w=64, img_h=32, net_w=32, net_h=32, layer_w=8, layer_h=8)
        kpu.run_with_output(img)
        other = kpu.Yolo2()
        boxed = kpu.regionlayer_yolo2()
        other.init((1, 2) * 9, 0.5, 0.3); kpu.run(img)
        print((boxed[0][:5], other.run()[0][:5]))
    """
    assert printed(script, model, **CANMV) == ([16, 4, 8, 16, 0], [8, 10, 4, 8, 0])


def test_canmv_lists_and_features():
    script = """
        from maix import KPU
        kpu = KPU(); kpu.load(0x300000)
        open("raw", "wb").write(bytes([3, 4] + [0] * 62))
        a = kpu.run_with_output("raw", get_feature=True)
        b = kpu.run_with_output("raw", getlist=True)
        print((b[:2], a[:2], KPU.feature_compare(a, a), KPU.sigmoid(0), kpu.softmax([1, 1])))
    """
    assert printed(script, echo_model(1), **CANMV) == ([3, 4], [0.6, 0.8], 100, 0.5, [0.5, 0.5])


@pytest.mark.parametrize(
    ("call", "error"),
    [
        ("kpu.load_kmodel(0x300000)", "ValueError: size error!"),
        ("kpu.load_kmodel(0x300000, 100)", "OSError: Failed to init model"),
        ("kpu.load_kmodel('/sd/a.kmodel')", "OSError: Failed to read file"),
        ("kpu.load(0x300000); kpu.run_with_output(image.Image())", "OSError: Image formart error"),
    ],
)
def test_canmv_messages(call, error):
    result = run(f"import image; from maix import KPU; kpu = KPU(); {call}", echo_model(), **CANMV)
    assert error in result.traceback
    assert len(result.findings) == 1


FACE_ANCHORS = (1.889, 2.5245, 2.9465, 3.94056, 3.99987, 5.3658, 5.155437, 6.92275, 6.718375, 9.01025)
VOC_ANCHORS = (1.08, 1.19, 3.42, 4.41, 6.63, 11.38, 9.42, 5.11, 16.62, 10.52)
# For each image: class, score, centre and size.
FACES = [[(0, 0.938, 141, 74, 64, 86)], [(0, 0.796, 149, 101, 47, 63)], []]
OBJECTS = [
    [(1, 0.967, 146, 121, 219, 159), (6, 0.747, 208, 57, 54, 41), (11, 0.595, 85, 154, 92, 155)],
    [(14, 0.800, 141, 127, 196, 253)],
    [(7, 0.967, 144, 129, 383, 230)],
    [(14, 0.890, 110, 145, 190, 206)],
]


@pytest.mark.parametrize(
    ("name", "anchors", "overlap", "expected"),
    [("facedetect-v3", FACE_ANCHORS, 0.3, FACES), ("yolo20-v3", VOC_ANCHORS, 0.2, OBJECTS)],
)
def test_the_vendors_detectors(corpus, name, anchors, overlap, expected):
    images = np.load(corpus / "kmodel" / f"{name}.npz")["inputs"].transpose(0, 2, 3, 1)
    script = f"{CAMERA}{LOAD}lcd.init(); kpu.init_yolo2(task, 0.5, {overlap}, 5, {anchors})\nwhile True:\n"
    script += (
        " print(sorted((o.classid(), o.value()) + o.rect() for o in kpu.run_yolo2(task, sensor.snapshot()) or []))"
    )
    result = run(script, (corpus / "kmodel" / f"{name}.kmodel").read_bytes(), pictures=images)
    assert result.findings == []
    for line, objects in zip(result.console.splitlines(), expected, strict=True):
        for (label, score, left, top, width, height), (*wanted, x, y, w, h) in zip(eval(line), objects, strict=True):
            assert [label, score] == pytest.approx(wanted, abs=1e-3)
            edges = np.maximum([x - w / 2, y - h / 2, x + w / 2, y + h / 2], 0)
            assert [left, top, left + width, top + height] == pytest.approx(edges, abs=1.75)


def test_loading_from_flash_borrows_memory_that_a_card_does_not(tmp_path):
    weights = np.zeros((700, 700), np.float32), np.zeros(700, np.float32)
    model = v3.dumps(v3.KModel((v3.FullyConnected(0, 2800, 700, 700, 0, *weights),), (v3.Span(2800, 2800),), 5600))
    (tmp_path / "a.kmodel").write_bytes(model)
    script = CAMERA + "lcd.init(); import KPU\nnet = KPU.load({})\nopen('log', 'w').write('x')"
    crashed = run(script.format(0x300000), model, card=tmp_path)
    assert (crashed.ending, kinds(crashed), (tmp_path / "log").exists()) == ("crash", [("system-heap", 4)], False)
    assert not run(script.format("'/sd/a.kmodel'"), card=tmp_path).failed


def test_a_cure_allows_for_what_the_script_needs_later():
    script = LOAD + CAMERA + "lcd.init(); kept = [image.Image() for _ in range(3)]"
    model = echo_model(spare_memory=2400 * KIB)
    message = run(script, model).findings[0].message
    assert message.index("--firmware") < message.index("--python-heap")
    assert not run(script, model, firmware=FIRMWARES[message.split("--firmware ")[1].split(")")[0]]).failed
