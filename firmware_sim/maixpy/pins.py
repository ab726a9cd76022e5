"""Pins, buses and timers, with nothing connected: they record what the script does."""

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any, ClassVar, Self

from firmware_sim.maixpy.session import Session
from firmware_sim.maixpy.values import buffer, integer

_MAIX_PINS = (
    {f"PIN{number}": number for number in range(48)}
    | {"BOOT_KEY": 16, "LED_R": 13, "LED_G": 12, "LED_B": 14}
    | {"WIFI_TX": 6, "WIFI_RX": 7, "WIFI_EN": 8}
)
_M5STICKV_PINS = (
    {"LED_W": 7, "LED_R": 6, "LED_G": 9, "LED_B": 8, "BUTTON_A": 36, "BUTTON_B": 37, "CONNEXT_A": 35, "CONNEXT_B": 34}
    | {"SPK_LRCLK": 14, "SPK_BCLK": 15, "SPK_DIN": 17, "SPK_SD": 25, "MIC_LRCLK": 10, "MIC_DAT": 12, "MIC_CLK": 13}
    | {"MPU_SDA": 29, "MPU_SCL": 28, "MPU_INT": 23}
)
_POWER_CHIP_ADDRESS = 0x34
# A faster timer would keep the PC busy with its callbacks alone.
_SHORTEST_PERIOD = 0.001


class Constants:
    """Constants, such as what a pin can be mapped to. Each stands for itself by name, as the record should show it."""

    def __getattr__(self, name: str) -> str:
        if not name.isupper():
            raise AttributeError(name)
        return name


class Peripheral:
    session: ClassVar[Session]


class FPIOA(Peripheral, Constants):
    def set_function(self, pin: int, function: str, **ignored: Any) -> None:
        self.session.log(f"pin {pin}", f"mapped to {function}")


class PinManager(Peripheral):
    def __init__(self) -> None:
        self.fpioa = Constants()
        self._functions: dict[int, str] = {}

    def register(self, pin: int, function: str, force: bool = True) -> None:
        self._functions[pin] = function
        self.session.log(f"pin {pin}", f"mapped to {function}")

    def unregister(self, pin: int, function: str | None = None) -> None:
        self._functions.pop(pin, None)
        self.session.log(f"pin {pin}", "released")

    def get_pin_by_function(self, function: str) -> int | None:
        return next((pin for pin, mapped in self._functions.items() if mapped == function), None)


class GPIO(Peripheral):
    IN, OUT = 0, 3
    PULL_NONE, PULL_DOWN, PULL_UP = -1, 1, 2
    IRQ_NONE, IRQ_FALLING, IRQ_RISING, IRQ_BOTH = range(4)
    WAKEUP_NOT_SUPPORT = 0

    def __init__(self, line: str, mode: int = IN, pull: int = PULL_NONE, value: int | None = None) -> None:
        self._name = line
        # Buttons pull their line low, so an input that nothing touches reads high.
        self._level = int(mode == self.IN and pull != self.PULL_DOWN)
        self.mode(mode)
        self.value(value)

    def mode(self, mode: int) -> None:
        self.session.log(self._name, "input" if mode == self.IN else "output")

    def value(self, level: int | None = None) -> int | None:
        if level is None:
            return self._level
        self._level = int(bool(level))
        self.session.log(self._name, f"set to {self._level}")
        return None

    def irq(self, handler: Any = None, *args: Any, **keywords: Any) -> None:
        self.session.log(self._name, "interrupt handler set")

    def disirq(self) -> None:
        self.session.log(self._name, "interrupt handler removed")


class UART(Peripheral):
    UART1, UART2, UART3, UARTHS = "UART1", "UART2", "UART3", "UARTHS"
    PARITY_ODD, PARITY_EVEN = 1, 2

    def __init__(self, port: str | int, *args: Any, **keywords: Any) -> None:
        self._name = port if isinstance(port, str) else f"UART{port + 1}"
        self.init(*args, **keywords)

    def init(self, baudrate: int = 115200, *framing: Any, timeout: int = 1000, **ignored: Any) -> None:
        self._baud, self._timeout = baudrate, timeout / 1000
        self.session.log(self._name, f"opened at {baudrate} baud")

    def deinit(self) -> None:
        self.session.log(self._name, "closed")

    def write(self, data: Any) -> int:
        sent = buffer(data)
        self.session.log(self._name, f"wrote {sent!r}")
        self.session.pulse(10 * len(sent) / self._baud)
        return len(sent)

    def read(self, size: int | None = None) -> None:
        self.session.pulse(0 if size is None else self._timeout)

    readline = read

    def any(self) -> int:
        return 0


class Timer(Peripheral):
    TIMER0, TIMER1, TIMER2 = range(3)
    CHANNEL0, CHANNEL1, CHANNEL2, CHANNEL3 = range(4)
    MODE_ONE_SHOT, MODE_PERIODIC, MODE_PWM = range(3)
    UNIT_NS, UNIT_US, UNIT_MS, UNIT_S = range(4)

    def __init__(self, timer: int, channel: int, **settings: Any) -> None:
        if integer(timer) not in range(3) or integer(channel) not in range(4):
            raise ValueError("[MAIXPY]Timer:Invalid timer")
        self.name = f"timer {timer}.{channel}"
        self.init(**settings)

    def init(
        self,
        *,
        mode: int = MODE_ONE_SHOT,
        period: int = 1000,
        unit: int = UNIT_MS,
        callback: Any = None,
        arg: Any = None,
        start: bool = True,
        priority: int = 1,
        div: int = 0,
    ) -> None:
        if mode != self.MODE_PWM and not callable(callback):
            raise ValueError("[MAIXPY]Timer:Invalid callback")
        self._mode, self._period, self._unit, self._callback, self._arg = mode, integer(period), unit, callback, arg
        if start and mode != self.MODE_PWM:
            self.start()

    def callback(self, function: Callable[[Self], object]) -> None:
        self._callback = function

    def callback_arg(self) -> Any:
        return self._arg

    def period(self, period: int | None = None, unit: int | None = None) -> int:
        if period is not None:
            self._period, self._unit = integer(period), self._unit if unit is None else unit
        return self._period

    def start(self) -> None:
        self.session.log(self.name, f"started for {self._seconds:g} s{' at a time' * self._repeats}")
        self._set_alarm()

    def stop(self) -> None:
        self.session.log(self.name, "stopped")
        self.session.alarms.pop(self._ring, None)

    restart, deinit = start, stop

    @property
    def _seconds(self) -> float:
        return float(self._period * 1000**self._unit / 1e9)

    @property
    def _repeats(self) -> bool:
        return self._mode == self.MODE_PERIODIC

    def _set_alarm(self) -> None:
        self.session.alarms[self._ring] = self.session.seconds + max(self._seconds, _SHORTEST_PERIOD)

    def _ring(self) -> None:
        if self._repeats:
            self._set_alarm()
        try:
            self._callback(self)
        # The board prints it, and the script goes on.
        except Exception as error:
            self.session.print(f"{type(error).__name__}: {error}")


class PWM(Peripheral):
    def __init__(self, tim: Timer, freq: float, duty: float, pin: int | None = None, enable: bool = True) -> None:
        self._name = f"PWM on {tim.name if pin is None else f'pin {pin}'}"
        self.freq(freq)
        self.duty(duty)
        if enable:
            self.enable()

    def freq(self, hertz: float | None = None) -> float:
        if hertz is not None:
            self._hertz = hertz
            self.session.log(self._name, f"{hertz:g} Hz")
        return self._hertz

    def duty(self, percent: float | None = None) -> float:
        if percent is not None:
            self._percent = percent
            self.session.log(self._name, f"duty {percent:g}%")
        return self._percent

    def enable(self) -> None:
        self.session.log(self._name, "on")

    def disable(self) -> None:
        self.session.log(self._name, "off")

    deinit = disable


class I2C(Peripheral):
    """Every address takes what is written, and reads as zeros."""

    I2C0, I2C1, I2C2, I2C3, I2C4, I2C5 = range(6)
    I2C_SOFT = I2C3
    MODE_MASTER, MODE_SLAVE = range(2)

    def __init__(self, id: int, **settings: Any) -> None:
        self._name = f"I2C{id}"
        self.init(**settings)

    def init(self, freq: int = 400_000, **ignored: Any) -> None:
        self.session.log(self._name, f"opened at {freq} Hz")

    def deinit(self) -> None:
        self.session.log(self._name, "closed")

    def scan(self) -> list[int]:
        return [_POWER_CHIP_ADDRESS] if self.session.hardware.board.name == "m5stickv" else []

    def writeto(self, address: int, data: Any, stop: bool = True) -> int:
        self.session.log(self._name, f"wrote {_bus_bytes(data)!r} to {address:#x}")
        return len(_bus_bytes(data))

    def writeto_mem(self, address: int, register: int, data: Any, mem_size: int = 8) -> None:
        self.session.log(self._name, f"wrote {_bus_bytes(data)!r} to register {register:#x} of {address:#x}")

    def readfrom(self, address: int, size: int, stop: bool = True) -> bytes:
        self.session.log(self._name, f"read {size} byte(s) from {address:#x}")
        return bytes(size)

    def readfrom_mem(self, address: int, register: int, size: int, mem_size: int = 8) -> bytes:
        self.session.log(self._name, f"read {size} byte(s) from register {register:#x} of {address:#x}")
        return bytes(size)


def _bus_bytes(data: Any) -> bytes:
    return bytes([data & 0xFF]) if isinstance(data, int) else buffer(data)


class Recorder(Constants):
    """Both the class and the object of a part that is not simulated. Any call is recorded, and gives 0."""

    def __init__(self, session: Session, name: str) -> None:
        self._session, self._name = session, name

    def __call__(self, *args: Any, **keywords: Any) -> Self:
        self._record("opened", *args, **keywords)
        return self

    def __getattr__(self, name: str) -> Any:
        if name.isupper() or name.startswith("_"):
            return super().__getattr__(name)
        return lambda *args, **keywords: self._record(name, *args, **keywords)

    def __repr__(self) -> str:
        return self._name

    def _record(self, call: str, /, *args: Any, **keywords: Any) -> int:
        arguments = [*map(repr, args), *(f"{name}={value!r}" for name, value in keywords.items())]
        self._session.log(self._name, f"{call}({', '.join(arguments)})")
        return 0


def peripherals(session: Session) -> SimpleNamespace:
    """The classes and objects that scripts import, wired to this session."""

    def wired(kind: type[Peripheral], **constants: str) -> type[Peripheral]:
        return type(kind.__name__, (kind,), {"session": session, **constants})

    names = [f"GPIO{number}" for number in range(8)] + [f"GPIOHS{number}" for number in range(32)]
    lines = {name: name for name in names}
    # Every name exists on every board, so that a script runs without --board. The board's own numbers come first.
    m5 = session.hardware.board.firmware == "m5stickv"
    return SimpleNamespace(
        **{kind.__name__: wired(kind) for kind in (UART, Timer, PWM, I2C)},
        **{name: Recorder(session, name) for name in ("WDT", "I2S", "Audio", "axp192", "ws2812")},
        GPIO=wired(GPIO, **lines),
        FPIOA=wired(FPIOA, **lines),
        fm=wired(PinManager)(),
        board_info=SimpleNamespace(**(_MAIX_PINS | _M5STICKV_PINS if m5 else _M5STICKV_PINS | _MAIX_PINS)),
    )
