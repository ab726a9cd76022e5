"""The interpreter, files, time and pins."""

import hashlib
import sys
import threading

import pytest

from firmware_sim.board.profiles import BOARDS, FIRMWARES
from firmware_sim.maixpy.device import Device, firmware_for
from firmware_sim.maixpy.hardware import Hardware
from firmware_sim.maixpy.results import Ending
from firmware_sim.maixpy.volumes import Spiffs
from tests.support.board_scripts import CAMERA, kinds, printed, run


@pytest.mark.parametrize("clause", ["except Exception: pass", "except: pass", "finally: continue"])
def test_no_script_outlasts_its_frames(clause):
    result = run(f"{CAMERA}while True:\n try: sensor.snapshot(); print(1)\n {clause}", frames=3)
    assert (result.ending, result.console, result.frames) == (Ending.OUT_OF_FRAMES, "1\n" * 3, 3)


def test_loops_without_a_camera_end_too():
    assert run("while True: print(1)", frames=2).console == "1\n1\n"
    assert run("n = 0\nwhile True:\n n += 1\n if n == 50: break\nprint(n)", frames=2).console == "50\n"
    assert run("while time.ticks_ms() >= 0: time.sleep(1)").ending is Ending.IDLE


def test_a_loop_around_the_cameras_set_up_costs_no_frame():
    script = (
        "import sensor\nwhile True:\n sensor.reset(); sensor.set_framesize(sensor.QVGA); sensor.snapshot(); print(1)"
    )
    assert run(script, frames=1).console == "1\n"


def test_time_is_simulated():
    script = "t = time.ticks_ms(); time.sleep(30)\nwhile time.ticks_ms() - t < 30100: pass\n"
    script += "clock = time.clock(); clock.tick(); time.sleep_ms(50); print((time.time(), clock.fps()))"
    assert printed(script) == (30, 20)


def test_floats_print_in_single_precision():
    assert run("print(1 / 3, [2.0, {1: 1e20}], 'a', sep='|')").console == "0.3333333|[2.0, {1: 1e+20}]|a\n"


def test_tracebacks_show_only_the_script():
    result = run("import uio\ndef f():\n open('nothing')\ntry: f()\nexcept OSError as e: sys.print_exception(e)")
    assert result.console == (
        'Traceback (most recent call last):\n  File "main.py", line 4, in <module>\n  File "main.py", line 3, in f\n'
        "OSError: [Errno 2] ENOENT\n"
    )
    assert "/flash/nothing does not exist" in result.findings[0].message
    assert run("try: open('nothing')\nexcept OSError: pass").findings == []
    assert 'File "main.py", line 2\nSyntaxError' in run("x = 1\nif").traceback


def test_newer_syntax_is_pointed_out():
    assert kinds(run("x = 1\nprint(f'{x}')")) == [("syntax", 2)]


def test_the_script_has_its_own_modules(tmp_path):
    (tmp_path / "gadgets").mkdir()
    (tmp_path / "gadgets" / "__init__.py").write_text("from .deep import VALUE")
    (tmp_path / "gadgets" / "deep.py").write_text("import sensor\nVALUE = sensor.RGB565")
    assert printed("import gadgets.deep; from gadgets import *; print((VALUE, gadgets.deep.VALUE))", card=tmp_path) == (
        2,
        2,
    )
    assert not {"sensor", "gadgets", "KPU"} & set(sys.modules)
    assert "ImportError: no module named 'numpy'" in run("import numpy").traceback
    assert "--firmware canmv" in run("from maix import KPU").findings[0].message


def test_a_canmv_script_is_recognised():
    assert firmware_for(b"import lcd\nfrom maix import KPU", BOARDS["dock"]) is FIRMWARES["canmv"]
    assert firmware_for(b"# from maix import KPU\nfrom Maix import GPIO", BOARDS["dock"]) is FIRMWARES["full"]


def test_the_card_is_a_folder_that_paths_do_not_leave(tmp_path):
    (tmp_path / "card").mkdir()
    (tmp_path / "card" / "Labels.txt").write_bytes("\u732b\r\ndog".encode())
    (tmp_path / "beside.txt").write_text("")
    script = (
        "os.mkdir('out'); open('/sd/out/a', 'w').write('b'); print((open('labels.TXT').readlines(), os.listdir('..')))"
    )
    assert printed(script, card=tmp_path / "card") == (["\u732b\r\n", "dog"], ["flash", "sd"])
    assert (tmp_path / "card" / "out" / "a").read_text() == "b"
    assert "ENODEV" in run("open('../beside.txt')", card=tmp_path / "card").traceback


def test_files_in_flash():
    script = """
        with open("a", "w") as f: f.write("\u732b")
        with open("/flash/a", "ab") as f: f.write(b"cd")
        open("b", "w").write("replaced")
        os.rename("a", "b")
        print((open("b").read(2), os.stat("b")[6], list(os.ilistdir("/flash")), os.getcwd()))
    """
    assert printed(script) == ("\u732bc", 5, [("b", 0x8000, 0, 5)], "/flash")


@pytest.mark.parametrize(
    ("code", "error"),
    [
        ("os.mkdir('/flash/d')", "NotImplementedError: SPIFFS not support"),
        ("open('n' * 128, 'w')", "EINVAL"),
        ("open('/a', 'w')", "ENODEV"),
        ("open('a', 'w').write(bytes(20000))", "OSError: [Errno 5] EIO"),
        ("for n in range(9): open(str(n), 'w')", "EIO"),
    ],
)
def test_the_limits_of_spiffs(code, error):
    assert error in run(code, spiffs=Spiffs(capacity=16384)).traceback


def test_what_an_uploader_needs():
    script = """
        import ubinascii, uhashlib, ustruct, ujson, array
        from Maix import utils
        digest = ubinascii.hexlify(uhashlib.sha256(utils.flash_read(0x300000, 4)).digest())
        print((digest, ubinascii.a2b_base64("YQ=="), ustruct.pack("<H", 1), ujson.dumps(list(array.array("b", [1])))))
    """
    assert printed(script, b"abc") == (hashlib.sha256(b"abc\xff").hexdigest().encode(), b"a", b"\1\0", "[1]")


def test_the_heap_setting_acts_after_a_reset():
    script = """
        from Maix import utils
        print(gc.mem_free())
        if utils.gc_heap_size() != 300000:
            utils.gc_heap_size(300000)
            print(gc.mem_free())
            machine.reset()
    """
    assert run(script).console.split() == ["524288", "524288", "300000"]
    assert printed("print(gc.mem_free())", python_heap_bytes=2**23) == 128 * 1024
    assert run("machine.reset()").failed
    assert printed("from Maix import freq; freq.set(cpu=500, pll1=400); print(freq.get())") == (500, 400)


def test_snippets_share_a_namespace_until_a_reset():
    console = []
    device = Device(Hardware(console=console.append))
    assert device.execute("f = open('kept', 'w'); x = 1") == (Ending.FINISHED, "")
    device.execute("f.write('y'); print(x)")
    assert device.execute("machine.reset()") == (Ending.RESET, "")
    device.reset()
    assert "NameError" in device.execute("print(open('kept').read()); x")[1]
    assert console == ["1\n", "y\n"]


def test_ctrl_c_from_another_thread():
    started, results = threading.Event(), []
    device = Device(Hardware(console=lambda text: started.set()))
    script = "print()\nwhile True:\n try: pass\n except Exception: pass"
    thread = threading.Thread(target=lambda: results.append(device.execute(script)), daemon=True)
    thread.start()
    started.wait(10)
    device.interrupt()
    thread.join(10)
    assert results[0][1].endswith("KeyboardInterrupt: \n")
    assert device.execute("for _ in range(2): pass")[0] is Ending.FINISHED


@pytest.mark.parametrize("error", [KeyboardInterrupt, BrokenPipeError])
def test_the_script_cannot_catch_the_pcs_own_trouble(error):
    def console(text):
        raise error

    with pytest.raises(error):
        run("while True:\n try: print(1)\n except: pass", console=console)


def test_pins_and_serial_ports_are_recorded():
    result = run("""
        from Maix import GPIO
        from machine import UART
        fm.register(board_info.PIN15, fm.fpioa.UART1_TX)
        UART(UART.UART1, 9600, 8, None, 1, timeout=10, read_buf_len=4096).write("hi")
        GPIO(GPIO.GPIO0, GPIO.OUT).value(GPIO(GPIO.GPIOHS0, GPIO.IN).value())
    """)
    assert [(event.line, event.device, event.action) for event in result.events] == [
        (3, "pin 15", "mapped to UART1_TX"),
        (4, "UART1", "opened at 9600 baud"),
        (4, "UART1", "wrote b'hi'"),
        (5, "GPIO0", "output"),
        (5, "GPIOHS0", "input"),
        (5, "GPIO0", "set to 1"),
    ]


def test_code_that_a_script_executes_is_a_script_too(tmp_path):
    (tmp_path / "labels.txt").write_text("labels = ['cat']")
    (tmp_path / "app.py").write_text("while True:\n try: print(1)\n except: pass")
    assert printed("def f(): exec(open('labels.txt').read())\nf(); print(labels)", card=tmp_path) == ["cat"]
    assert run("execfile('app.py')", card=tmp_path, frames=2).console == "1\n1\n"


def test_timers_call_back_in_simulated_time():
    script = """
        from machine import Timer
        calls = []
        def note(timer): calls.append((timer.callback_arg(), time.ticks_ms()))
        every = Timer(Timer.TIMER0, Timer.CHANNEL0, mode=Timer.MODE_PERIODIC, period=400, callback=note, arg="every")
        Timer(Timer.TIMER0, Timer.CHANNEL1, period=1, unit=Timer.UNIT_S, callback=note, arg="once")
        Timer(Timer.TIMER1, Timer.CHANNEL0, period=1300, callback=lambda timer: 1 / 0)
        time.sleep(1.5); every.stop(); time.sleep(5)
        print(calls)
    """
    assert printed(script) == [("every", 400), ("every", 800), ("once", 1000), ("every", 1200)]
    endless = "machine.Timer(0, 0, mode=1, period=5, unit=2, callback=lambda timer: None)\ntime.sleep(10**6)"
    assert run(endless).ending is Ending.IDLE


def test_lights_and_power_management_are_recorded():
    script = """
        from machine import I2C, PWM, Timer
        from pmu import axp192
        PWM(Timer(Timer.TIMER0, Timer.CHANNEL0, mode=Timer.MODE_PWM), freq=500, duty=50, pin=board_info.LED_R).duty(5)
        bus = I2C(I2C.I2C0, freq=100000, scl=28, sda=29)
        bus.writeto_mem(bus.scan()[0], 0x91, b"p")
        axp192().setScreenBrightness(8)
    """
    assert [f"{event.device}: {event.action}" for event in run(script, board=BOARDS["m5stickv"]).events] == [
        "PWM on pin 6: 500 Hz",
        "PWM on pin 6: duty 50%",
        "PWM on pin 6: on",
        "PWM on pin 6: duty 5%",
        "I2C0: opened at 100000 Hz",
        "I2C0: wrote b'p' to register 0x91 of 0x34",
        "axp192: opened()",
        "axp192: setScreenBrightness(8)",
    ]
