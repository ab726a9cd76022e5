"""These need images: EDGEDNN_FIRMWARE names a folder of them, in which the largest of MaixPy 0.6.2 takes most tests."""

import json

import numpy as np
import pytest
import serial
from PIL import Image

import edgednn
from edgednn.deploy.deployment import deploy
from firmware_sim.board.profiles import BOARDS, FIRMWARES
from firmware_sim.board.stand_in import StandIn
from firmware_sim.emulator.image import FirmwareImage
from firmware_sim.emulator.models import run_models
from firmware_sim.emulator.profile import profile_of
from firmware_sim.emulator.scripts import emulate
from firmware_sim.errors import FirmwareError
from firmware_sim.formats import kfpkg
from firmware_sim.maixpy.device import run_script
from firmware_sim.maixpy.hardware import Hardware
from firmware_sim.maixpy.results import Ending
from firmware_sim.maixpy.stimuli import Message, Press
from tests.support.converted import cli, colour_classifier
from tests.support.deployed import answers_from_card, plain_frame
from tests.support.firmware_cases import classifier_of_size, recorded

BIT = BOARDS["bit"]
CAMERA = "import sensor, lcd\nlcd.init(); sensor.reset(); sensor.set_pixformat(sensor.RGB565)\n"
CAMERA += "sensor.set_framesize(sensor.QVGA); sensor.skip_frames(time=200)\n"


@pytest.fixture(scope="module")
def path(firmware_images):
    def is_full(data):
        return all(word in data for word in (b"MicroPython v0.6.2", b"nncase", b"ulab"))

    return next((each for each in firmware_images if is_full(each.read_bytes())), None) or pytest.skip("no full 0.6.2")


@pytest.fixture(scope="module")
def image(path):
    return FirmwareImage.read(path)


@pytest.fixture(scope="module")
def classifier(tmp_path_factory):
    return colour_classifier(tmp_path_factory.mktemp("classifier"))


def test_the_profile_is_the_known_one(image):
    found, known = profile_of(image), FIRMWARES["full"]

    assert (found.heap_bytes, found.formats, found.startup_script) == (known.heap_bytes, known.formats, "main.py")


def test_the_record_is_what_the_firmware_gives(image):
    trials = list(recorded().values())[::4]

    for trial, run in zip(trials, run_models(image, [trial[:2] for trial in trials]), strict=True):
        np.testing.assert_array_equal(run.output, trial.output)


def test_blobs_ulab_and_threads_run_and_show_on_the_screen(image):
    script = CAMERA + (
        "import _thread, time, ulab\n"
        "def work(): print('thread', ulab.sum(ulab.array([1, 2, 3])))\n"
        "_thread.start_new_thread(work, ()); time.sleep_ms(20)\n"
        "while True:\n"
        "    frame = sensor.snapshot()\n"
        "    for blob in frame.find_blobs([(30, 100, 40, 127, 0, 127)]):\n"
        "        print(blob.x(), blob.y()); frame.draw_rectangle(blob.rect(), color=(0, 255, 0))\n"
        "    lcd.display(frame)\n"
    )
    scenes, screens = np.zeros((2, 240, 320, 3), np.uint8), []
    scenes[0, 20:60, 30:90, 0] = scenes[1, 100:200, 200:250, 0] = 255

    run = emulate(script, Hardware(BIT, pictures=scenes, screen=screens.append), image)

    assert run.console.splitlines()[-3:] == ["thread 6.0", "30 20", "200 100"]
    assert screens[-1][100, 199:202].tolist() == [[0, 0, 0], [0, 255, 0], [0, 255, 0]]
    np.testing.assert_array_equal(screens[-1][101:198, 201:248], scenes[1, 101:198, 201:248])


def test_buttons_uart_and_timers_reach_a_script_that_waits(image):
    script = """
from fpioa_manager import fm
from Maix import GPIO
from machine import UART, Timer
fm.register(16, fm.fpioa.GPIOHS0); fm.register(12, fm.fpioa.GPIO1)
key, led, uart = GPIO(GPIO.GPIOHS0, GPIO.IN), GPIO(GPIO.GPIO1, GPIO.OUT), UART(UART.UART1, 115200)
key.irq(lambda pin: print("edge"), GPIO.IRQ_FALLING)
while key.value(): time.sleep_ms(10)
while not uart.any(): time.sleep_ms(10)
uart.write(uart.read().upper()); led.value(1)
ticks = []
timer = Timer(Timer.TIMER0, Timer.CHANNEL0, mode=Timer.MODE_PERIODIC, period=20, callback=ticks.append)
time.sleep_ms(110); print(len(ticks))
timer = Timer(Timer.TIMER1, Timer.CHANNEL0, mode=Timer.MODE_ONE_SHOT, period=5, callback=lambda timer: 1 / 0)
time.sleep_ms(20)
"""
    run = emulate(script, Hardware(presses=[Press(16, 1, 1)], messages=[Message(3, b"go")]), image)

    assert (run.ending, run.console.splitlines()[:2]) == (Ending.FINISHED, ["edge", "5"])
    assert [(event.device, event.action) for event in run.events][-2:] == [
        ("pin 12", "set to 1"),
        ("UART1", "sent b'GO'"),
    ]
    assert [finding.kind for finding in run.findings] == ["callback"]


def test_pin_names_and_pulled_down_pins_are_as_in_the_modules(image):
    script = """
from board import board_info
from fpioa_manager import fm
from Maix import GPIO
fm.register(board_info.PIN17, fm.fpioa.GPIOHS1)
key = GPIO(GPIO.GPIOHS1, GPIO.IN, GPIO.PULL_DOWN)
print(board_info.LED_R, board_info.BOOT_KEY, key.value())
while not key.value(): time.sleep_ms(10)
"""
    hardware = Hardware(BIT, presses=[Press(17, 1, 1)])

    real, modules = emulate(script, hardware, image), run_script(script, hardware)

    assert (real.ending, real.console) == (modules.ending, modules.console) == (Ending.FINISHED, "13 16 0\n")
    assert "given LED_R = 13, PIN17 = 17. " in real.findings[0].message


def test_the_card_is_the_folder_and_a_reset_runs_the_script_again(image, tmp_path):
    (tmp_path / "A folder").mkdir()
    (tmp_path / "A folder" / "größe.txt").write_text("x" * 40_000)
    (tmp_path / "main.py").write_text("mine")
    script = """import os, machine
if "Copy of it.txt" not in os.listdir():
    with open("Copy of it.txt", "w") as file: file.write(open("A folder/" + os.listdir("A folder")[0]).read() + "y")
    machine.reset()
missing"""

    run = emulate(script, Hardware(card=tmp_path), image, name="copy.py")

    assert run.traceback.splitlines()[1:] == [
        '  File "copy.py", line 5, in <module>',
        "NameError: name 'missing' isn't defined",
    ]
    assert {each.name: each.read_text() for each in tmp_path.glob("*.*")} == {
        "Copy of it.txt": "x" * 40_000 + "y",
        "main.py": "mine",
    }


def test_a_crash_and_an_endless_loop_end_the_run(image, monkeypatch):
    monkeypatch.setattr("firmware_sim.emulator.scripts.MAX_BUSY_INSTRUCTIONS", 10_000_000)
    hardware = Hardware()
    hardware.flash.write(0x300000, classifier_of_size(2400 * 1024))  # leaves too little for reading the flash

    endless = emulate("n = 0\nwhile True: n += 1", hardware, image)
    monkeypatch.undo()
    crash = emulate("import KPU\nKPU.load(0x300000)", hardware, image)

    assert crash.ending is Ending.CRASH and "run out of system heap" in crash.findings[0].message
    assert (endless.ending, [finding.line for finding in endless.findings]) == (Ending.IDLE, [2])


def test_a_full_heap_and_too_small_a_python_heap_are_named(image):
    hardware = Hardware(BIT)
    hardware.flash.write(0x300000, classifier_of_size(2800 * 1024))

    run = emulate("import KPU\nKPU.load(0x300000)", hardware, image)

    assert [(finding.kind, finding.line) for finding in run.findings] == [("system-heap", 2)]
    with pytest.raises(FirmwareError, match="too small a Python heap"):
        emulate("pass", Hardware(BIT, python_heap_bytes=1024), image)


def test_a_deployed_package_gives_the_modules_answers_in_its_own_image(path, image, classifier, tmp_path):
    frames = [plain_frame(colour) for colour in ((200, 40, 40), (40, 40, 200))]
    (tmp_path / "camera").mkdir()
    for number, frame in enumerate(frames):
        Image.fromarray(frame).save(tmp_path / "camera" / f"{number}.png")
    package = tmp_path / "all.kfpkg"

    deployed = deploy(classifier, kfpkg=package, firmware=path, board="bit")
    package.write_bytes(kfpkg.dumps([kfpkg.Entry(0, "m.bin", image.data, True), *kfpkg.loads(package.read_bytes())]))
    result = cli("sim", tmp_path / "main.py", "--flash", package, "--camera", tmp_path / "camera", "--json")

    run = json.loads(result.stdout)
    assert deployed.emulated and run["firmware"] == "m.bin"
    assert run["console"].splitlines()[-4:] == answers_from_card(classifier, tmp_path / "card", frames)
    assert run["frame_instructions"][-1] == pytest.approx(deployed.frame_instructions, rel=0.1)


def test_inspect_counts_instructions(path, classifier):
    (file,) = edgednn.inspect(classifier, target="k210", firmware=path).files

    assert file.verdict.firmware == path.name and "CPU instructions in" in file.legend[-1]


def test_deploy_reaches_the_firmware_over_a_serial_port(image, classifier):
    hardware = Hardware(BIT, profile_of(image), pictures=[plain_frame((200, 40, 40))])
    with StandIn(hardware) as board:
        with serial.Serial(board.port, timeout=60) as line:
            assert line.read_until(b">>> ").endswith(b">>> ")
        deployed = deploy(classifier, port=board.port, board="bit")

    assert "red" in deployed.console[0] and board.firmware_intact
