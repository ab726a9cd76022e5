"""What the firmware accepts and CPython would not. The expected values are those of MaixPy 0.6.2 under emulation."""

import pytest

from firmware_sim.board.profiles import BOARDS
from firmware_sim.maixpy.stimuli import Message
from tests.support.board_scripts import kinds, run


@pytest.mark.parametrize(
    ("expression", "text"),
    [
        ("len('é'), len(b'苹果'), B\"é\\xff\"", r"1 6 b'\xc3\xa9\xff'"),
        (
            "b'a' + 'b' + 'c', 'a' in b'ab', type(b'') == bytes, isinstance('a'.encode(), bytes)",
            "b'abc' True True True",
        ),
        ("bytearray('ab'), bytearray([300])", "bytearray(b'ab') bytearray(b',')"),
        ("ustruct.pack('<bBh2s', 200, 300, 70000, 'abc'), ustruct.pack('<BB', 1)", r"b'\xc8,p\x11ab' b'\x01\x00'"),
        ("ustruct.unpack('<B', b'ab'), ujson.dumps([b'x'])", '(97,) ["x"]'),
        ("os.uname()[0], sys.implementation[0]", "MaixPy micropython"),
        ("math.isnan(math.sqrt(-1)), math.log(0) < -1e38", "True True"),
        ("sensor.QVGA, sensor.B128X128, sensor.__write_reg(1, 2), lcd.register(0x3A, 5)", "10 18 None None"),
        ("lcd.clear(0, 0, 0), sensor.get_fb()", "None None"),
        ("img.set_pixel(0, 0, 0x00F8)[0:1], img.get_pixel(0, 0, False)", "((255, 0, 0),) 248"),
        ("img.draw_string(0, 0, 'a', (255, 0, 0), 2, 0, 0, 0, 1, 2).draw_arrow(0, 0, 5, 5).width()", "8"),
        ("img.copy((0, 0, 4, 8), x_scale=2).width(), img.crop((2, 2, 3, 3)).width(), len(bytes(img))", "8 3 18"),
    ],
)
def test_an_expression_has_the_firmwares_value(expression, text):
    result = run(
        f"import ustruct, ujson, math, sensor, lcd, image\nimg = image.Image(size=(8, 8))\nprint({expression})"
    )
    assert result.console == f"{text}\n"


def test_text_is_found_in_received_bytes():
    assert run("print('go' in machine.UART(0).read())", messages=[Message(0, b"go\n")]).console == "True\n"


def test_register_without_a_function_only_warns_as_it_did_before_2021():
    result = run("from fpioa_manager import *\nfm.register(8)")
    assert (result.failed, kinds(result)) == (False, [("pins", 2)])


def test_the_m5stickv_screen_needs_its_type():
    script = "import lcd\nlcd.init()\nlcd.init(type=3)"
    assert kinds(run(script, board=BOARDS["m5stickv"])) == [("screen", 2)]


@pytest.mark.parametrize(
    "lacking",
    [
        "import ulab",
        "from machine import SPI",
        "image.HaarCascade",
        "image.Image().find_blobs",
        "machine.I2C(0).start()",
        "KPU.face_encode([0])",
    ],
)
def test_what_the_modules_lack_points_to_the_real_firmware(lacking):
    (finding,) = run(f"import image, KPU\n{lacking}").findings
    assert (finding.line, "--firmware FILE.bin" in finding.message) == (2, True)
