import pytest

from firmware_sim.maixpy.stimuli import Message, Press
from tests.support.board_scripts import CAMERA, echo_model, kinds, printed, run

BUTTON = "fm.register(16, fm.fpioa.GPIOHS0 + 2); key = GPIO(GPIO.GPIOHS2, GPIO.IN, GPIO.PULL_UP)\n"
PORT = "port = machine.UART(machine.UART.UART1, 9600)\n"
EACH_FRAME = "seen = []\nfor frame in range(5):\n    sensor.snapshot()\n    seen.append({})\nprint(seen)"


def test_a_button_is_down_during_its_frames():
    script = CAMERA + BUTTON + EACH_FRAME.format("key.value()")
    assert printed(script, presses=[Press(16, 2, 3), Press(17, 5, 5)]) == [1, 0, 0, 1, 1]
    assert printed(script.replace("PULL_UP", "PULL_DOWN"), presses=[Press(16, 2, 3)]) == [0, 1, 1, 0, 0]


@pytest.mark.parametrize(("edge", "calls"), [("FALLING", [0, 1, 1, 1, 1]), ("RISING", [0, 0, 0, 1, 1])])
def test_a_press_calls_the_handler_of_its_edge(edge, calls):
    script = f"{CAMERA}{BUTTON}calls = []; key.irq(calls.append, GPIO.IRQ_{edge}, GPIO.WAKEUP_NOT_SUPPORT, 7)\n"
    assert printed(script + EACH_FRAME.format("len(calls)"), presses=[Press(16, 2, 3)]) == calls


def test_bytes_arrive_at_their_frame_and_wait_to_be_read():
    messages = [Message(4, b"\xaa"), Message(2, b"go\nstop\n"), Message(0, b"early\n")]
    lines = printed(CAMERA + PORT + EACH_FRAME.format("port.readline()"), messages=messages)
    assert lines == [b"early\n", b"go\n", b"stop\n", b"\xaa", None]


@pytest.mark.parametrize(
    "waiting",
    [
        "while key.value(): pass\nwhile not key.value(): time.sleep_ms(10)",
        "calls = []; key.irq(calls.append)\nwhile len(calls) < 2: time.sleep_ms(100)",
    ],
)
def test_a_script_that_waits_and_takes_no_frames_gets_the_next_input(waiting):
    script = f"{CAMERA}{BUTTON}{PORT}{waiting}\nwhile not port.any(): pass\nprint(port.read())"
    assert printed(script, presses=[Press(16, 3, 3)], messages=[Message(7, b"x")]) == b"x"


def test_a_model_that_never_ran_is_a_finding_and_has_no_rate():
    script = f"""{CAMERA}{BUTTON}import KPU; net = KPU.load(0x300000)
while True:
    frame = sensor.snapshot().resize(8, 8); frame.pix_to_ai()
    if not key.value(): KPU.forward(net, frame)
"""
    idle, pressed = run(script, echo_model()), run(script, echo_model(), presses=[Press(16, 12, 12)])
    assert (kinds(idle), idle.estimated_fps) == ([("never-ran", 4)], None)
    assert "--press FRAME:16" in idle.findings[-1].message
    assert (kinds(pressed), pressed.frames, pressed.estimated_fps > 0) == ([], 13, True)


def test_an_exception_in_a_callback_is_a_finding_at_its_line():
    script = f"{CAMERA}{BUTTON}def pressed(pin):\n    1 / 0\nkey.irq(pressed)\nwhile True: sensor.snapshot()"
    result = run(script, presses=[Press(16, 2, 2)])
    assert (kinds(result), result.frames) == ([("callback", 5)], 10)


@pytest.mark.parametrize(
    ("setting", "is_kept"),
    [
        ("key.irq(lambda pin: None)", False),
        ("calls = []; key.irq(calls.append)", False),
        ("handler = lambda pin: None; key.irq(handler)", True),
        ("key.irq(print)", True),
    ],
)
def test_a_handler_that_the_collector_would_free_is_a_finding(setting, is_kept):
    result = run(f"{CAMERA}{BUTTON}{setting}\nwhile True: sensor.snapshot()", presses=[Press(16, 2, 2)])
    assert kinds(result) == ([] if is_kept else [("handler", 4)])


def test_pin_functions_have_the_chips_numbers():
    script = """
        fm.fpioa.set_function(16, fm.fpioa.GPIO7)
        f = FPIOA()
        print([f.get_Pin_num(63), f.GPIOHS0, f.UART1_RX, f.RESV0, f.SCCB_SDA, f.CLK_I2C2, GPIO.GPIO0])
    """
    assert printed(script) == [16, 24, 64, 120, 147, 203, 32]
