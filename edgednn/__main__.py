"""The process around the command line. It takes charge of Ctrl-C before anything slow is imported."""

import _thread
import signal
import sys
import time

# Further presses within this time would only cut short the putting back of files.
_CLEAN_UP_SECONDS = 2.0


class _CtrlC:
    """Raises KeyboardInterrupt, and remembers that it did."""

    def __init__(self) -> None:
        self.pressed_at: float | None = None

    def handle(self, *_: object) -> None:
        if self.pressed_at is None or time.monotonic() > self.pressed_at + _CLEAN_UP_SECONDS:
            self.pressed_at = time.monotonic()
            raise KeyboardInterrupt

    def dropped(self, unraisable: "sys.UnraisableHookArgs") -> None:
        """Python drops what a finalizer or a callback raises, so another thread presses again."""
        if isinstance(unraisable.exc_value, KeyboardInterrupt):
            _thread.start_new_thread(self._press_again, ())
        # An interrupt leaves half-made objects, whose finalizers may fail.
        elif self.pressed_at is None:
            sys.__unraisablehook__(unraisable)

    def _press_again(self) -> None:
        time.sleep(0.001)
        self.pressed_at = None
        _thread.interrupt_main()


def main() -> None:
    ctrl_c = _CtrlC()
    try:
        try:
            # A shell has its background jobs ignore Ctrl-C.
            if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
                signal.signal(signal.SIGINT, ctrl_c.handle)
            sys.unraisablehook = ctrl_c.dropped
            from edgednn import cli

            cli.main(prog_name="edgednn")
        finally:
            # What is left is to remove temporary files.
            signal.signal(signal.SIGINT, signal.SIG_IGN)
    except (KeyboardInterrupt, Exception) as error:
        # Libraries turn an interrupt into errors of their own, above all while they are imported.
        if ctrl_c.pressed_at is None and not isinstance(error, KeyboardInterrupt):
            raise
        from edgednn.errors import INTERRUPTED

        sys.exit(f"Error: {INTERRUPTED}")


if __name__ == "__main__":
    main()
