"""The image, sensor and lcd modules, as scripts use them."""

import numpy as np
import pytest

from firmware_sim.board.profiles import BOARDS, FIRMWARES
from tests.support.board_scripts import CAMERA, kinds, printed, run

# Each pixel's grey level is its column, up to 255.
RAMP = np.broadcast_to(np.arange(320).clip(0, 255).astype(np.uint8)[:, None], (240, 320, 3))
GREY_CAMERA = CAMERA + "sensor.set_pixformat(sensor.GRAYSCALE)\n"


def screen_of(script, **settings):
    screens = []
    result = run(CAMERA + "lcd.init()\n" + script, screen=screens.append, **settings)
    assert not result.failed, result.console
    return screens[-1]


def extent(screen):
    rows, columns = np.nonzero(screen.any(axis=2))
    return columns.min(), rows.min(), columns.max(), rows.max()


@pytest.mark.parametrize(
    ("call", "expected"),
    [
        ("draw_rectangle(10, 20, 30, 40)", (10, 20, 39, 59)),
        ("draw_rectangle((10, 20, 30, 40), (255, 0, 0), 3)", (9, 19, 40, 60)),
        ("draw_rectangle([10, 20, 30, 40], color=lcd.RED, tickness=5)", (10, 20, 39, 59)),
        ("draw_rectangle(-10, -10, 20, 999, fill=True)", (0, 0, 9, 239)),
        ("draw_circle(50, 60, 4)", (46, 56, 54, 64)),
        ("draw_cross((50, 60), size=3)", (47, 57, 53, 63)),
        ("draw_line(1, 2, 30, 40)", (1, 2, 30, 40)),
        ("draw_image(image.Image(size=(8, 8)).invert(), (-4, 230), x_scale=2, y_scale=3)", (0, 230, 11, 239)),
        ("draw_image(image.Image(size=(8, 8)).invert().to_grayscale(), 5, 5, alpha=128)", (5, 5, 12, 12)),
        ("set_pixel(0, 0).rotation_corr(z_rotation=180.0)", (319, 239, 319, 239)),
        ("set_pixel(0, 0).replace(hmirror=True)", (319, 0, 319, 0)),
    ],
)
def test_drawing(call, expected):
    assert extent(screen_of(f"lcd.display(image.Image().{call})")) == expected


def test_text_scales_wraps_at_newlines_and_is_clipped():
    one, two = (extent(screen_of(f"lcd.display(image.Image().draw_string(0, 0, 'Hi', scale={n}))")) for n in (1, 2))
    assert two[2] + 1 == 2 * (one[2] + 1)
    assert extent(screen_of("lcd.display(image.Image().draw_string(310, 220, 'Hello\\n\u732b there'))"))[3] > 232


def test_floats_are_no_coordinates():
    assert "TypeError: can't convert float to int" in run("import image\nimage.Image().draw_cross(1.0, 2)").traceback


def test_display_centres_crops_and_offsets():
    white = "image.Image(size=(%d, %d)).invert()"
    assert extent(screen_of(f"lcd.display({white % (20, 40)})")) == (150, 100, 169, 139)
    assert extent(screen_of(f"lcd.display({white % (400, 40)})")) == (0, 100, 319, 139)
    assert extent(screen_of(f"lcd.display({white % (20, 40)}, oft=(3, 4), roi=(0, 0, 5, 5))")) == (3, 4, 7, 8)
    assert screen_of(f"lcd.rotation(1); lcd.display({white % (8, 8)})").shape == (320, 240, 3)
    assert screen_of("lcd.draw_string(0, 0, 'x')", board=BOARDS["m5stickv"]).shape == (135, 240, 3)


def test_one_screen_a_frame_with_what_was_drawn_last():
    screens = []
    script = "lcd.init()\nwhile True:\n lcd.display(sensor.snapshot()); lcd.fill_rectangle(0, 0, 2, 2, lcd.RED)"
    run(CAMERA + script, frames=3, screen=screens.append)
    assert [screen[0, 0].tolist() for screen in screens] == [[255, 0, 0]] * 3


@pytest.mark.parametrize(("board", "left"), [("dock", 48), ("bit", 0)])
def test_a_window_is_a_crop_that_only_one_camera_centres(board, left):
    script = "sensor.set_windowing((224, 224)); img = sensor.snapshot(); print((img.width(), img[0], img[9]))"
    assert printed(GREY_CAMERA + script, pictures=[RAMP], board=BOARDS[board]) == (224, left, left + 9)


@pytest.mark.parametrize(
    ("window", "text"), [((28, 28), "multiple of 8"), ((4, 4), "too small"), ((320, 256), "outside"), ((8,), "either")]
)
def test_windows_that_the_camera_refuses(window, text):
    assert text in run(CAMERA + f"sensor.set_windowing({window})").traceback


def test_flips_undo_the_mounting_unless_told_otherwise():
    script = "sensor.set_hmirror(1); a = sensor.snapshot()[0]; sensor.set_hmirror(0); print((a, sensor.snapshot()[0]))"
    assert printed(GREY_CAMERA + script, pictures=[RAMP, RAMP]) == (0, 255)
    assert printed(GREY_CAMERA + script, pictures=[RAMP, RAMP], apply_flips=True) == (255, 0)


def test_snapshots_share_their_memory():
    images = [np.full((5, 7, 3), level, np.uint8) for level in (10, 20)]
    script = GREY_CAMERA + "sensor.skip_frames(); old = sensor.snapshot(); sensor.snapshot(); print(old[0])"
    assert printed(script, pictures=images) == 20
    assert printed(script.replace("reset()", "reset(dual_buff=True)"), pictures=images) == 10


def test_a_stopped_camera_times_out():
    assert "RuntimeError: Sensor timeout!" in run(CAMERA + "sensor.run(0); sensor.snapshot()").traceback


def test_cut_pads_and_copy_clips():
    script = (
        "a = sensor.snapshot(); b = a.cut(316, 0, 8, 1); print((list(b.to_bytes()), a.copy((316, 0, 8, 1)).width()))"
    )
    assert printed(GREY_CAMERA + script, pictures=[RAMP]) == ([255] * 4 + [0] * 4, 4)


def test_squeezing_a_grey_image_is_pointed_out():
    assert kinds(run(GREY_CAMERA + "sensor.snapshot().resize(28, 28)")) == [("grey-resize", 4)]
    assert kinds(run(GREY_CAMERA + "sensor.snapshot().resize(32, 24)")) == []


def test_images_survive_a_file():
    result = run("""
        import image
        image.Image(size=(4, 2)).set_pixel(1, 1, (255, 0, 0)).save("a.bmp")
        img = image.Image("/flash/a.bmp")
        print(img, img.get_pixel(1, 1), img.to_bytes()[10:12])
        open("b.jpg", "w").write("not an image")
        image.Image("b.jpg")
    """)
    assert result.console.startswith('{"w":4, "h":2, "type"="rgb565", "size":16} (255, 0, 0) b\'\\xf8\\x00\'')
    assert kinds(result) == [("image-file", 6)]


def test_warping_moves_the_ai_buffer():
    script = """
        import image
        a, b = image.Image(size=(16, 16)).set_pixel(2, 3), image.Image(size=(16, 16))
        a.pix_to_ai(); b.pix_to_ai()
        image.warp_affine_ai(a, b, image.get_affine_transform([(2, 3), (4, 3), (2, 5)], [(9, 8), (9, 10), (7, 8)]))
        before = b.get_pixel(9, 8); b.ai_to_pix()
        print((before, b.get_pixel(9, 8)))
    """
    assert printed(script) == ((0, 0, 0), (255, 255, 255))


def test_the_python_heap_fills_and_the_advice_works():
    script = "import image\nkept = [image.Image() for _ in range(4)]"
    result = run(script)
    assert "MemoryError: Out of normal MicroPython Heap Memory!" in result.traceback
    advice = int(result.findings[0].message.split("gc_heap_size(")[1].split(")")[0])
    assert run(script, python_heap_bytes=advice).python_heap.used == 4 * 153_600
    assert run("import image\nfor _ in range(20): img = image.Image()").python_heap.used == 2 * 153_600


@pytest.mark.parametrize(
    ("call", "firmware", "error"),
    [
        ("cut((0, 0, 8, 8))", "full", "TypeError"),
        ("to_grayscale().to_rgb565()", "full", "Can't convert to rgb565 in place!"),
        ("rotation_corr(z_rotation=90)", "minimum", "has no attribute 'rotation_corr'"),
    ],
)
def test_what_the_firmware_refuses_is_refused(call, firmware, error):
    assert error in run(f"import image\nimage.Image().{call}", firmware=FIRMWARES[firmware]).traceback


def test_text_that_the_font_lacks_is_pointed_out():
    script = "import image, lcd; lcd.init()\nimage.Image().draw_string(0, 0, '猫')\nlcd.draw_string(0, 0, 'é')"
    assert kinds(run(script)) == [("font", 2), ("font", 3)]
