"""Whether the user's boot.py is in the way of a deployed script."""

import re
from collections.abc import Collection

BOOT_SET_ASIDE = "boot.py is set aside, because it may never end, and main.py starts only after it."


def may_never_end(boot_script: bytes, neighbours: Collection[str]) -> bool:
    """Whether a boot.py could keep main.py from starting: it has a loop without a count, or runs other code."""
    words = set(re.findall(r"\w+", re.sub(r"(?m)^\s*#.*", "", boot_script.decode(errors="replace"))))
    modules = {name.partition(".")[0] for name in neighbours if name.endswith((".py", ".mpy")) or "." not in name}
    return bool(words & {"while", "exec", "execfile", "input"} or ("import" in words and words & modules - {"boot"}))
