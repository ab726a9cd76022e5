"""The options that give a simulated board its button presses and UART bytes."""

import re

import click

from edgednn.cli.options import together
from firmware_sim.board.profiles import BUTTONS
from firmware_sim.maixpy.stimuli import Message, Press

_ESCAPE = re.compile(rb"\\(x[0-9a-fA-F]{2}|[nrt0\\])")


def _presses(context: click.Context, option: click.Parameter, texts: list[str]) -> list[Press]:
    pins = BUTTONS | {str(pin): pin for pin in range(48)}
    presses = []
    for text in texts:
        found = re.fullmatch(r"(\d{1,9})(?:-(\d{1,9}))?:(\w+)", text.strip().upper())
        if not found or found[3] not in pins or int(found[2] or found[1]) < int(found[1]):
            raise click.BadParameter(
                f"cannot read {text!r}; write it as in 3:16 or 3-5:BUTTON_A. A pin is 0 to 47, or {', '.join(BUTTONS)}."
            )
        presses.append(Press(pins[found[3]], int(found[1]), int(found[2] or found[1])))
    return presses


def _messages(context: click.Context, option: click.Parameter, texts: list[str]) -> list[Message]:
    messages = []
    for text in texts:
        if not (found := re.fullmatch(r"(\d{1,9}):(.+)", text, re.DOTALL)):
            raise click.BadParameter(f"cannot read {text!r}; write it as in '3:go\\n' or '3:\\xaa\\x01'.")
        typed = found[2].encode(errors="surrogateescape")
        data = _ESCAPE.sub(lambda escape: escape[0].decode("unicode_escape").encode("latin-1"), typed)
        messages.append(Message(int(found[1]), data))
    return messages


stimulus_options = together(
    click.option(
        "--press",
        "presses",
        metavar="FRAME:PIN",
        multiple=True,
        callback=_presses,
        help="Hold a button down during this frame, or these: 3:16 or 3-5:BUTTON_A.",
    ),
    click.option(
        "--uart",
        "messages",
        metavar="FRAME:TEXT",
        multiple=True,
        callback=_messages,
        help=r"Send bytes to the script's UARTs at this frame: '3:go\n' or '3:\xaa\x01'.",
    ),
)
