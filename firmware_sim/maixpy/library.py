"""What a script can import. Standard modules are cut down to what the firmware's old MicroPython has."""

import array
import binascii
import cmath
import collections
import errno
import hashlib
import heapq
import io
import json
import math
import random
import re
import struct
from types import ModuleType
from typing import Any

from firmware_sim.maixpy import buffers, canmv, system
from firmware_sim.maixpy.files import Files
from firmware_sim.maixpy.i2s import I2S
from firmware_sim.maixpy.image import image_module
from firmware_sim.maixpy.kpu import KpuModule
from firmware_sim.maixpy.lcd import Lcd
from firmware_sim.maixpy.peripherals import peripherals
from firmware_sim.maixpy.results import Ending
from firmware_sim.maixpy.sensor import Sensor
from firmware_sim.maixpy.session import Session
from firmware_sim.maixpy.values import buffer, module, public, record

_REAL_FUNCTIONS = (
    "e pi sqrt pow exp expm1 log log2 log10 cosh sinh tanh acosh asinh atanh cos sin tan acos asin atan atan2 ceil "
    "copysign fabs floor fmod frexp ldexp modf isfinite isinf isnan trunc radians degrees erf erfc gamma lgamma"
)


class Sha256:
    def __init__(self, data: Any = b"") -> None:
        self._hash = hashlib.sha256(buffer(data))

    def update(self, data: Any) -> None:
        self._hash.update(buffer(data))

    def digest(self) -> bytes:
        return self._hash.digest()


def _unchecked(function: Any) -> Any:
    """The board's maths gives NaN and infinity where CPython raises an error."""

    def call(*args: Any) -> Any:
        try:
            return function(*args)
        except OverflowError:
            return math.inf
        except ValueError:
            return -math.inf if args[0] == 0 else math.nan

    return call if callable(function) else function


def _exp(x: float) -> float:
    """Overflows where float32 does."""
    return math.exp(x) if x < 88.72284 else x * math.inf


def _hexlify(data: Any, separator: Any = b"") -> bytes:
    return binascii.hexlify(buffer(data), separator) if separator else binascii.hexlify(buffer(data))


def _dumps(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, default=bytes.decode)


def _standard_modules(files: Files) -> list[ModuleType]:
    """Each goes by its name with and without the leading u."""
    generator = random.Random(0)
    system_name = record(
        sysname="MaixPy", nodename="MaixPy", release="0.6.2", version="v0.6.2", machine="Sipeed_M1 with kendryte-k210"
    )
    return [
        files.module(uname=lambda: system_name, urandom=generator.randbytes),
        module("uarray", array=array.array),
        module(
            "ubinascii",
            **public(binascii, "unhexlify a2b_base64"),
            hexlify=_hexlify,
            b2a_base64=lambda data: binascii.b2a_base64(buffer(data)),
            crc32=lambda data, start=0: binascii.crc32(buffer(data), start),
        ),
        module("ucollections", **public(collections, "namedtuple OrderedDict deque")),
        module("uerrno", errno),
        module("uhashlib", sha256=Sha256),
        module("uheapq", **public(heapq, "heappush heappop heapify")),
        module("uio", **public(io, "StringIO BytesIO"), open=files.open),
        module("ujson", **public(json, "load loads"), dumps=_dumps, dump=lambda value, file: file.write(_dumps(value))),
        module("urandom", **public(generator, "getrandbits seed randrange randint choice random uniform")),
        module("ure", **public(re, "compile match search sub")),
        module("ustruct", **public(struct, "calcsize pack_into unpack_from"), **public(buffers, "pack unpack")),
    ]


def modules(session: Session) -> dict[str, ModuleType]:
    image, pins = image_module(session), peripherals(session)
    maix = {
        "utils": module("utils", system.Utils(session)),
        "freq": module("freq", system.Frequencies(session)),
        "I2S": I2S(session),
        **public(pins, "GPIO FPIOA"),
    }
    if session.hardware.firmware.family == "CanMV":
        family = [module("maix", **maix, KPU=canmv.KPU.bind(session, models=[]))]
    else:
        family = [module("Maix", **maix), module("KPU", KpuModule(session, image.Image))]
    own = [
        *family,
        image,
        module("sensor", Sensor(session, image.Image), __write_reg=system.ignore, __read_reg=lambda address: 0),
        module("lcd", Lcd(session)),
        module(
            "machine",
            **public(pins, "UART Timer PWM I2C WDT"),
            reset=lambda: session.halt(Ending.RESET),
            reset_cause=lambda: 0,
            **{f"{cause}_RESET": number for number, cause in enumerate(("PWRON", "HARD", "WDT", "WDT1", "SOFT"))},
            unique_id=lambda: bytes(32),
        ),
        module("fpioa_manager", **public(pins, "fm board_info FPIOA")),
        module("pmu", axp192=pins.axp192),
        module("audio", Audio=pins.Audio),
        module("modules", ws2812=pins.ws2812),
        module("board", board_info=pins.board_info),
        module(
            "micropython",
            const=lambda value: value,
            alloc_emergency_exception_buf=system.ignore,
            kbd_intr=system.ignore,
            opt_level=system.ignore,
            heap_lock=system.ignore,
            heap_unlock=system.ignore,
            mem_info=lambda *args: session.print(f"GC: {session.python_heap.use}"),
            schedule=session.call_back,
        ),
        module("math", **{name: _unchecked(getattr(math, name)) for name in _REAL_FUNCTIONS.split()} | {"exp": _exp}),
        module("cmath", cmath),
        system.gc_module(session),
    ]
    standard = [*_standard_modules(session.files), module("utime", system.TimeModule(session))]
    return {made.__name__: made for made in own + standard} | {made.__name__[1:]: made for made in standard}
