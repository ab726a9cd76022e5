"""UARTs, buses and timers. They record what the script does, and the UARTs receive the scripted bytes."""

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any, Self

from firmware_sim.maixpy.buffers import Bytes
from firmware_sim.maixpy.pins import pin_classes
from firmware_sim.maixpy.session import Session, SessionBound
from firmware_sim.maixpy.values import buffer, integer

_POWER_CHIP_ADDRESS = 0x34
# A faster timer would keep the PC busy with its callbacks alone.
_SHORTEST_PERIOD = 0.001


class UART(SessionBound):
    UART1, UART2, UART3, UARTHS = 0, 1, 2, 4
    PARITY_ODD, PARITY_EVEN = 1, 2

    def __init__(self, port: int, *args: Any, **keywords: Any) -> None:
        self._name = "UARTHS" if port == self.UARTHS else f"UART{integer(port) + 1}"
        self.init(*args, **keywords)

    @classmethod
    def repl_uart(cls) -> Self:
        return cls(cls.UARTHS)

    @classmethod
    def set_repl_uart(cls, uart: Self | None) -> None:
        cls.session.log("console", f"moved to {uart and uart._name}")

    def init(self, baudrate: int = 115200, *framing: Any, timeout_char: int = 10, **ignored: Any) -> None:
        self._baud, self._timeout = baudrate, timeout_char / 1000
        self.session.log(self._name, f"opened at {baudrate} baud")
        self._unread = self.session.wiring.received.setdefault(self._name, bytearray())
        self.session.wiring.deliver()

    def deinit(self) -> None:
        self.session.wiring.received.pop(self._name, None)
        self.session.log(self._name, "closed")

    def write(self, data: Any, size: int | None = None) -> int:
        sent = buffer(data)[:size]
        self.session.log(self._name, f"wrote {sent!r}")
        self.session.pulse(10 * len(sent) / self._baud)
        return len(sent)

    def read(self, size: int = -1) -> bytes | None:
        if not self.any():
            self.session.pulse(self._timeout)
            return None
        data = Bytes(self._unread if size < 0 else self._unread[:size])
        del self._unread[: len(data)]
        self.session.log(self._name, f"read {data!r}")
        return data

    def readline(self) -> bytes | None:
        return self.read(self._unread.find(b"\n") + 1 or -1) if self.any() else self.read()

    def readchar(self) -> int:
        return (self.read(1) or [-1])[0]

    def readinto(self, target: bytearray, size: int | None = None) -> int | None:
        data = self.read(len(target[:size])) or b""
        target[: len(data)] = data
        return len(data) or None

    def any(self) -> int:
        self.session.pulse()
        if not self._unread:
            self.session.wiring.poll("--uart FRAME:TEXT", self.session.seconds)
        return len(self._unread)


class Timer(SessionBound):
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
        self.session.call_back(self._callback, self)


class PWM(SessionBound):
    def __init__(self, tim: Timer, freq: float, duty: float, pin: int | None = None, enable: bool = True) -> None:
        self.init(tim, freq, duty, pin, enable)

    def init(self, tim: Timer, freq: float, duty: float, pin: int | None = None, enable: bool = True) -> None:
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


class I2C(SessionBound):
    """Every address takes what is written, and reads as zeros."""

    I2C0, I2C1, I2C2, I2C3, I2C4, I2C5 = range(6)
    I2C_SOFT = I2C3
    MODE_MASTER, MODE_SLAVE, MODE_MASTER_SOFT = range(3)

    def __init__(self, id: int, mode: int = MODE_MASTER, *pins: int, **settings: Any) -> None:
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

    def readfrom_into(self, address: int, target: bytearray, stop: bool = True) -> None:
        target[:] = self.readfrom(address, len(target))

    def readfrom_mem_into(self, address: int, register: int, target: bytearray, mem_size: int = 8) -> None:
        target[:] = self.readfrom_mem(address, register, len(target))


def _bus_bytes(data: Any) -> bytes:
    return bytes([data & 0xFF]) if isinstance(data, int) else buffer(data)


class Recorder:
    """Both the class and the object of a part that is not simulated. Any call is recorded, and gives 0."""

    def __init__(self, session: Session, name: str) -> None:
        self._session, self._name = session, name

    def __call__(self, *args: Any, **keywords: Any) -> Self:
        self._record("opened", *args, **keywords)
        return self

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        if name.isupper():
            return name  # a constant stands for itself, as the record should show it
        return lambda *args, **keywords: self._record(name, *args, **keywords)

    def __repr__(self) -> str:
        return self._name

    def _record(self, call: str, /, *args: Any, **keywords: Any) -> int:
        arguments = [*map(repr, args), *(f"{name}={value!r}" for name, value in keywords.items())]
        self._session.log(self._name, f"{call}({', '.join(arguments)})")
        return 0


def peripherals(session: Session) -> SimpleNamespace:
    """The classes and objects that scripts import, wired to this session."""
    return SimpleNamespace(
        **vars(pin_classes(session)),
        **{kind.__name__: kind.bind(session) for kind in (UART, Timer, PWM, I2C)},
        **{name: Recorder(session, name) for name in ("WDT", "Audio", "axp192", "ws2812")},
    )
