"""Which of the user's files are in the way, and the names under which they are kept."""

import itertools
import re
from collections.abc import Collection

BOOT_SET_ASIDE = "boot.py is set aside, because it may never end, and main.py starts only after it."


def backup_name(name: str, taken: Collection[str]) -> str:
    """Earlier backups stay too. On a card, the case of a name makes no difference."""
    known = {other.lower() for other in taken}
    return next(free for number in itertools.count(1) if (free := f"{name}.{number}.bak").lower() not in known)


def may_never_end(boot_script: bytes, neighbours: Collection[str]) -> bool:
    """Whether a boot.py could keep main.py from starting: it has a loop without a count, or runs other code."""
    words = set(re.findall(r"\w+", re.sub(r"(?m)^\s*#.*", "", boot_script.decode(errors="replace"))))
    modules = {name.partition(".")[0] for name in neighbours if name.endswith((".py", ".mpy")) or "." not in name}
    return bool(words & {"while", "exec", "execfile", "input"} or ("import" in words and words & modules - {"boot"}))
