"""The pin matrix and the GPIO lines. They record what the script does, and read the scripted buttons."""

import sys
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

from firmware_sim.board.profiles import BUTTONS, Board
from firmware_sim.maixpy.results import Finding
from firmware_sim.maixpy.session import Session, SessionBound, script_position
from firmware_sim.maixpy.values import integer

_MAIX_PINS = (
    {f"PIN{number}": number for number in range(48)}
    | {"LED_R": 13, "LED_G": 12, "LED_B": 14, "WIFI_TX": 6, "WIFI_RX": 7, "WIFI_EN": 8, "ISP_RX": 4, "ISP_TX": 5}
    | {"MIC0_WS": 19, "MIC0_DATA": 20, "MIC0_BCK": 18, "I2S_WS": 33, "I2S_DA": 34, "I2S_BCK": 35}
    | {"ENTER": 23, "BACK": 16, "NEXT": 20}  # the Amigo's buttons
    | {"JTAG_TCK": 0, "JTAG_TDI": 1, "JTAG_TMS": 2, "JTAG_TDO": 3}
)
_M5STICKV_PINS = (
    {"LED_W": 7, "LED_R": 6, "LED_G": 9, "LED_B": 8, "CONNEXT_A": 35, "CONNEXT_B": 34, "WIFI_TX": 39, "WIFI_RX": 38}
    | {"SPK_LRCLK": 14, "SPK_BCLK": 15, "SPK_DIN": 17, "SPK_SD": 25, "MIC_LRCLK": 10, "MIC_DAT": 12, "MIC_CLK": 13}
    | {"MPU_SDA": 29, "MPU_SCL": 28, "MPU_INT": 23}
)


def _numbered(stem: str, count: int) -> list[str]:
    return [f"{stem}{number}" for number in range(count)]


def _signals(units: str, *signals: str) -> list[str]:
    return [f"{unit}_{signal}" for unit in units.split() for signal in signals]


_LINES = (*_numbered("GPIOHS", 32), *_numbered("GPIO", 8))
_SPI = (*_numbered("D", 8), *_numbered("SS", 4), "ARB", "SCLK")
_MODEM = "CTS DSR DCD RI SIR_IN DTR RTS OUT2 OUT1 SIR_OUT BAUD RE DE RS485_EN"
# What a pin can be mapped to, in the chip's order. Scripts do arithmetic on the numbers.
_FUNCTIONS = (
    *_signals("JTAG", "TCLK", "TDI", "TMS", "TDO"),
    *_signals("SPI0", *_SPI),
    *("UARTHS_RX", "UARTHS_TX", "RESV6", "RESV7", "CLK_SPI1", "CLK_I2C1", *_LINES),
    *_signals("UART1 UART2 UART3", "RX", "TX"),
    *_signals("SPI1", *_SPI),
    *_signals("SPI_SLAVE", "D0", "SS", "SCLK"),
    *_signals("I2S0 I2S1 I2S2", "MCLK", "SCLK", "WS", *_numbered("IN_D", 4), *_numbered("OUT_D", 4)),
    *_numbered("RESV", 6),
    *_signals("I2C0 I2C1 I2C2", "SCLK", "SDA"),
    *_signals("CMOS", "XCLK", "RST", "PWDN", "VSYNC", "HREF", "PCLK", *_numbered("D", 8)),
    *_signals("SCCB", "SCLK", "SDA"),
    *_signals("UART1 UART2 UART3", *_MODEM.split()),
    *_signals("TIMER0 TIMER1 TIMER2", *_numbered("TOGGLE", 5)[1:]),
    *("CLK_SPI2", "CLK_I2C2"),
)
_FIRST_LINE, _UNUSED = _FUNCTIONS.index("GPIOHS0"), _FUNCTIONS.index("RESV0")
_READING_TIME = 20e-6  # an estimate
_OWN_REFERENCES = 2  # our one reference to a handler, and getrefcount's
_UNKEPT_HANDLER = (
    "Nothing keeps this interrupt handler, and the firmware hides its own pointer from the garbage collector. After a "
    "collection, an interrupt can crash the board. Store the handler in a global variable first."
)


class FPIOA(SessionBound):
    def set_function(self, pin: int, func: int, *electrical: int, **ignored: int) -> None:
        if integer(pin) not in range(49):
            raise ValueError("Don't have this Pin")
        if integer(func) not in range(len(_FUNCTIONS)):
            raise ValueError("This function is invalid")
        wiring = self.session.wiring
        wiring.functions = {other: mapped for other, mapped in wiring.functions.items() if mapped != func} | {pin: func}
        self.session.log(f"pin {pin}", "released" if func == _UNUSED else f"mapped to {_FUNCTIONS[func]}")

    def get_Pin_num(self, func: int) -> int | None:
        return self.session.wiring.pin(func)

    def help(self, func: int = 0) -> None:
        self.session.print("\n".join(_FUNCTIONS))


class PinManager(SessionBound):
    """`fm`, accepting what any release did."""

    def __init__(self, fpioa: FPIOA) -> None:
        self.fpioa, self.get_pin_by_function, self.help = fpioa, fpioa.get_Pin_num, fpioa.help

    def register(self, pin: int | None = None, function: int | None = None, force: bool = True) -> None:
        if pin is None or function is None:
            message = "fm.register() needs a pin and a function. Firmware since 2021 raises a TypeError without them."
            self.session.note("pins", message)
            self.session.print("Please enter Pin and function")
        else:
            self.fpioa.set_function(pin, function)

    def unregister(self, pin: int | None = None, function: int | None = None) -> None:
        pin = self.get_pin_by_function(function) if pin is None and function is not None else pin
        if pin is not None:
            self.fpioa.set_function(pin, _UNUSED)

    def str_function(self, function: int) -> str:
        return f"fm.fpioa.{_FUNCTIONS[function]}" if _FUNCTIONS[function] in _LINES else "unknown"

    def get_gpio_used(self) -> list[tuple[str, int | None]]:
        functions = range(_FIRST_LINE, _FIRST_LINE + len(_LINES))
        return [(self.str_function(function), self.get_pin_by_function(function)) for function in functions]


class GPIO(SessionBound):
    IN, OUT = 0, 3
    PULL_NONE, PULL_DOWN, PULL_UP = -1, 1, 2
    IRQ_NONE, IRQ_FALLING, IRQ_RISING, IRQ_BOTH = range(4)
    WAKEUP_NOT_SUPPORT = 0

    def __init__(self, line: int, *args: Any, **keywords: Any) -> None:
        if integer(line) not in range(len(_LINES)):
            raise ValueError("invalid pin")
        self._line, self._name, self._function = line, _LINES[line], _FIRST_LINE + line
        self._mode, self._output = self.IN, 0
        self.init(*args, **keywords)

    def __repr__(self) -> str:
        return f"Pin({self._line % 32})"

    def init(self, mode: int | None = None, pull: int | None = None, *, value: int | None = None) -> None:
        pulled = pull not in (None, self.PULL_NONE)
        if mode == self.OUT and pulled:
            raise ValueError("When this pin is in output mode, it is not allowed to pull up and down.")
        if mode is not None:
            self.mode(integer(pull if pulled else mode))
        if value is not None:
            self.value(value)

    def mode(self, mode: int = -1) -> int | None:
        if mode == -1:
            return self._mode
        self._mode = mode
        self.session.log(self._name, "output" if mode == self.OUT else "input")
        return None

    def value(self, level: int | None = None) -> int | None:
        if level is not None:
            self._output = int(bool(level))
            self.session.log(self._name, f"set to {self._output}")
            return None
        if self._mode != self.OUT:
            self._poll()
        return self._level

    __call__ = value

    def irq(self, handler: Callable[..., object] | None = None, trigger: int = IRQ_BOTH, *args: Any, **_: Any) -> None:
        self.session.log(self._name, "interrupt handler set" if handler else "interrupt handler removed")
        level, place = self._level, script_position()

        def watch() -> None:
            nonlocal level
            before, level = level, self._level
            if handler and level != before and trigger & (self.IRQ_RISING if level else self.IRQ_FALLING):
                if sys.getrefcount(handler) <= _OWN_REFERENCES:
                    self.session.record.add(Finding("handler", *place, _UNKEPT_HANDLER))
                self.session.call_back(handler, self)

        if self._name.startswith("GPIOHS"):  # the others have no interrupt
            self.session.wiring.watchers[self._function] = watch
            self._poll()

    def disirq(self) -> None:
        self.irq(None)

    @property
    def _level(self) -> int:
        if self._mode == self.OUT:
            return self._output
        # A button pulls its line away from where it rests, which is high unless it is pulled down.
        return int(self.session.wiring.is_pressed(self._function) == (self._mode == self.PULL_DOWN))

    def _poll(self) -> None:
        self.session.pulse(_READING_TIME)
        if (pin := self.session.wiring.pin(self._function)) is not None:
            self.session.wiring.poll(f"--press FRAME:{pin}", self.session.seconds)


class BoardInfo(SimpleNamespace):
    """On a board, its config.json supplies the names."""

    def set(self, key: str, value: int | None = None) -> None:
        vars(self)[key] = value

    def load(self, pins: dict[str, int]) -> None:
        vars(self).update(pins)


def pin_names(board: Board) -> dict[str, int]:
    """Every name exists on every board, so that a script runs without --board. The board's own numbers come first."""
    return BUTTONS | (_MAIX_PINS | _M5STICKV_PINS if board.firmware == "m5stickv" else _M5STICKV_PINS | _MAIX_PINS)


def pin_classes(session: Session) -> SimpleNamespace:
    """What scripts import, wired to this session."""
    # At reset, pins 8 to 15 are GPIO0 to GPIO7, and those from 16 on GPIOHS0 to GPIOHS31.
    session.wiring.functions = {pin: _FIRST_LINE + (pin - 16) % len(_LINES) for pin in range(8, 48)}
    fpioa = FPIOA.bind(session, **{name: number for number, name in enumerate(_FUNCTIONS)})
    names = list(_M5STICKV_PINS if session.hardware.firmware.name == "m5stickv" else _MAIX_PINS)
    return SimpleNamespace(
        GPIO=GPIO.bind(session, **{name: number for number, name in enumerate(_LINES)}),
        FPIOA=fpioa,
        fm=PinManager.bind(session)(fpioa()),
        board_info=BoardInfo(**pin_names(session.hardware.board), pin_name=names, pin_num=48),
    )
