"""Pins and serial ports, with nothing connected: they record what the script does."""

from types import SimpleNamespace
from typing import Any, ClassVar

from firmware_sim.maixpy.session import Session
from firmware_sim.maixpy.values import buffer

# The common wiring of the Maix boards, and M5StickV's names.
PIN_NUMBERS = (
    {f"PIN{number}": number for number in range(48)}
    | {"BOOT_KEY": 16, "LED_R": 13, "LED_G": 12, "LED_B": 14, "WIFI_TX": 6, "WIFI_RX": 7, "WIFI_EN": 8}
    | {"LED_W": 7, "BUTTON_A": 36, "BUTTON_B": 37, "CONNEXT_A": 35, "CONNEXT_B": 34}
)


class Functions:
    """What a pin can be mapped to. Each stands for itself by name, which is what the record should show."""

    def __getattr__(self, name: str) -> str:
        if not name.isupper():
            raise AttributeError(name)
        return name


class Peripheral:
    session: ClassVar[Session]


class FPIOA(Peripheral, Functions):
    def set_function(self, pin: int, function: str, **ignored: Any) -> None:
        self.session.log(f"pin {pin}", f"mapped to {function}")


class PinManager(Peripheral):
    def __init__(self) -> None:
        self.fpioa = Functions()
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


def peripherals(session: Session) -> SimpleNamespace:
    """The classes and objects that scripts import, wired to this session."""
    lines = [f"GPIO{number}" for number in range(8)] + [f"GPIOHS{number}" for number in range(32)]
    return SimpleNamespace(
        GPIO=type("GPIO", (GPIO,), {"session": session} | {line: line for line in lines}),
        UART=type("UART", (UART,), {"session": session}),
        FPIOA=type("FPIOA", (FPIOA,), {"session": session} | {line: line for line in lines}),
        fm=type("fm", (PinManager,), {"session": session})(),
        board_info=SimpleNamespace(**PIN_NUMBERS),
    )
