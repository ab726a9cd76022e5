"""Runs scripts under CPython with their own builtins, imports and files. This is no sandbox."""

import builtins
import posixpath
import sys
import traceback
from contextlib import suppress
from types import CodeType, ModuleType, SimpleNamespace
from typing import Any

from firmware_sim.maixpy import library
from firmware_sim.maixpy.buffers import ByteArray, Bytes
from firmware_sim.maixpy.compiler import BYTES, ENDLESS_PASS, compile_script
from firmware_sim.maixpy.results import Ending, Finding
from firmware_sim.maixpy.session import PULSE, Halt, Interrupt, Session, in_script, script_places
from firmware_sim.maixpy.values import buffer, explained, module, public, record, single_precision, uncovered

_MAIXPY_ONLY = "This is MaixPy's module. CanMV has `from maix import KPU, GPIO, utils`."
_IMPORT_HINTS = {
    "maix": "This is CanMV's module: use --firmware canmv, or MaixPy's `import KPU`.",
    "KPU": _MAIXPY_ONLY,
    "Maix": _MAIXPY_ONLY,
}
_PC_BUILTINS = {"breakpoint", "copyright", "credits", "exit", "help", "license", "quit"}


class Interpreter:
    def __init__(self, session: Session) -> None:
        self.session, self.files = session, session.files
        self._modules = library.modules(session)
        self._last_endless_loop = 0
        self._console = SimpleNamespace(write=self._write, buffer=SimpleNamespace(write=self._write))
        self._modules["sys"] = self._modules["usys"] = module(
            "sys",
            **public(sys, "exit exc_info byteorder maxsize"),
            print_exception=self._print_exception,
            stdout=self._console,
            stderr=self._console,
            modules=self._modules,
            path=["", ".", "/flash"],
            argv=[],
            platform="MaixPy",
            version="3.4.0",
            version_info=(3, 4, 0),
            implementation=record(name="micropython", version=(0, 6, 2)),
        )
        self._builtins = {name: value for name, value in vars(builtins).items() if name not in _PC_BUILTINS} | {
            "__import__": self._import,
            "open": self.files.open,
            "print": self._print,
            "input": lambda prompt="": session.halt(Ending.IDLE),  # nobody will type
            "exec": self._exec,
            "execfile": lambda path, *scopes: self._exec(self.files.read(path), *scopes, name=path),
            "const": lambda value: value,
            "bytes": Bytes,
            "bytearray": ByteArray,
            BYTES: Bytes,
            PULSE: session.pulse,
            ENDLESS_PASS: self._endless_pass,
        }
        # The firmware's own start-up code leaves these names behind, and published scripts rely on it.
        self._globals: dict[str, Any] = {"__name__": "__main__", "__builtins__": self._builtins}
        self._globals |= {name: self._modules[name] for name in ("gc", "machine", "os", "sys", "time", "uos")}
        self._globals |= public(self._modules["fpioa_manager"], "fm board_info")
        if "Maix" in self._modules:
            self._globals |= public(self._modules["Maix"], "FPIOA GPIO")

    def execute(self, source: str | bytes, name: str) -> tuple[Ending, str]:
        """How the code ended, and the traceback if by an exception. Ctrl-C on the PC itself passes through."""
        ending, text = Ending.FINISHED, ""
        try:
            exec(compile_script(source, name, self.session.record), self._globals)
        except (Halt, SystemExit):
            pass
        except BaseException as error:
            if isinstance(error, KeyboardInterrupt) and not isinstance(error, Interrupt):
                raise
            if not self.session.ending:
                ending, text = Ending.EXCEPTION, self._report(error)
        with suppress(Halt):
            self.session.before_frame()
        if self.session.pc_error:
            raise self.session.pc_error
        return self.session.ending or ending, text

    def _exec(self, source: Any, scope: Any = None, local: Any = None, *, name: str = "<string>") -> None:
        """MicroPython's sees no local variables, even when a function calls it."""
        if scope is None:
            scope = next(frame.f_globals for frame, _ in traceback.walk_stack(sys._getframe()) if in_script(frame))
        scope.setdefault("__builtins__", self._builtins)
        exec(
            source if isinstance(source, CodeType) else compile_script(source, name, self.session.record), scope, local
        )

    def _endless_pass(self, line: int) -> None:
        """Without a camera, a pass through an endless loop is what counts as a frame."""
        self.session.pulse()
        if not self.session.camera_started and self._last_endless_loop in (0, line):
            self.session.begin_frame()
        self._last_endless_loop = line

    def _write(self, data: Any) -> int:
        self.session.print(data if isinstance(data, str) else buffer(data).decode(errors="replace"), end="")
        return len(data)

    def _print(self, *values: Any, sep: str = " ", end: str = "\n", file: Any = None) -> None:
        (file or self._console).write(sep.join(str(single_precision(value)) for value in values) + end)

    def _print_exception(self, error: BaseException, file: Any = None) -> None:
        (file or self._console).write(self._report(error))

    def _report(self, error: BaseException) -> str:
        """The traceback as MicroPython prints it. An explanation that the error carries becomes a finding."""
        places = [(file, line, f", in {function}") for file, line, function in script_places(error)]
        # MicroPython has none of CPython's finer exception classes.
        coarse = (OSError, ImportError, NameError, UnicodeError, KeyboardInterrupt)
        kind = next((kind for kind in coarse if isinstance(error, kind)), type(error))
        message = str(error)
        if isinstance(error, SyntaxError):
            places.append((error.filename or "", error.lineno or 0, ""))
            message = error.msg
        for note in _explanations(error) if places else ():
            self.session.record.add(Finding("exception", *places[-1][:2], note))
        lines = [f'  File "{file}", line {line}{function}' for file, line, function in places]
        return "\n".join(["Traceback (most recent call last):", *lines, f"{kind.__name__}: {message}\n"])

    def _import(self, name: str, scope: Any = None, local: Any = None, members: Any = (), level: int = 0) -> ModuleType:
        if level:
            name = ".".join(filter(None, [scope["__package__"].rsplit(".", level - 1)[0], name]))
        found = self._module(name)
        for member in members or ():
            if member == "*" or member in vars(found):
                continue
            if "__path__" not in vars(found):
                raise explained(ImportError(f"cannot import name {member}"), uncovered(f"{name}.{member}"))
            self._module(f"{name}.{member}")
        return found if members else self._modules[name.partition(".")[0]]

    def _module(self, name: str) -> ModuleType:
        if name in self._modules:
            return self._modules[name]
        parent, _, leaf = name.rpartition(".")
        for folder in vars(self._module(parent)).get("__path__", ()) if parent else self._modules["sys"].path:
            stem = posixpath.join(folder, leaf)
            for path, package in (f"{stem}/__init__.py", name), (f"{stem}.py", parent):
                if self.files.is_file(path):
                    made = self._modules[name] = ModuleType(name)
                    vars(made).update(__builtins__=self._builtins, __file__=path, __package__=package)
                    vars(made).update({"__path__": [stem]} if package == name else {})
                    try:
                        exec(compile_script(self.files.read(path), path, self.session.record), vars(made))
                    except BaseException:
                        del self._modules[name]
                        raise
                    if parent:
                        setattr(self._modules[parent], leaf, made)
                    return made
        hint = f"If {name} is a file of yours, put it on the card (--sd FOLDER). {uncovered(name)}"
        raise explained(ImportError(f"no module named '{name}'"), _IMPORT_HINTS.get(name, hint))


def _explanations(error: BaseException) -> list[str]:
    """Its own, unless one of the simulator's objects lacks what the script asked for."""
    if hasattr(error, "__notes__"):
        return error.__notes__
    if isinstance(error, AttributeError) and error.name:
        owner = error.obj if isinstance(error.obj, type) else type(error.obj)
        if owner.__module__.startswith(__package__):
            return [uncovered(f"{owner.__name__}.{error.name}")]
    return []
