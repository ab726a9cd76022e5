"""Writing results so that no file of the user's is lost, and a failure leaves earlier results whole."""

import hashlib
import itertools
import os
from collections.abc import Collection, Mapping
from contextlib import suppress
from pathlib import Path

from edgednn.errors import EdgeDNNError

# A signed file ends in its own checksum, so it needs no record elsewhere, and is known after any move or copy.
# Text has it in a comment, and images and arrays after their data, where readers do not look.
_SIGNATURES = {
    **dict.fromkeys((".c", ".h", ".cc", ".cpp"), "/* edgednn checksum {} */\n"),
    **dict.fromkeys((".html", ".htm"), "<!-- edgednn checksum {} -->\n"),
    **dict.fromkeys((".png", ".jpg", ".jpeg", ".gif", ".bmp", ".tif", ".tiff", ".webp", ".npy"), "edgednn {}"),
    ".zip": "edgednn checksum {}",
}


def write_keeping(contents: Mapping[Path, bytes], ours: Collection[Path] = ()) -> list[str]:
    """Like `write_together`, but keeps as NAME.N.bak each file that edgednn did not write, or that was edited since.

    The result has a note for each. `ours` are files that carry no signature, but which a manifest shows to be intact.
    """
    backups, notes = {}, []
    for path, content in contents.items():
        if path.is_file() and path not in ours and (old := _read(path)) != content and not _is_signed(path, old):
            backup = backup_name(path.name, [other.name for other in path.parent.iterdir()])
            backups[path.with_name(backup)] = old
            notes.append(f"{path} was not written by edgednn, or was edited, so it is kept as {backup}.")
    write_together(backups | {path: content + _signature(path, content) for path, content in contents.items()})
    return notes


def is_ours(path: Path) -> bool:
    """Whether the file is signed, and as edgednn wrote it."""
    return path.is_file() and _is_signed(path, _read(path))


def unsigned(path: Path) -> bytes:
    """The content that was given to `write_keeping`."""
    stored = _read(path)
    return stored[: -len(_signature(path, b""))] if _is_signed(path, stored) else stored


def signature_bytes(suffix: str) -> int:
    """How much `write_keeping` appends to such a file."""
    return len(_signature(Path(f"file{suffix}"), b""))


def _signature(path: Path, content: bytes) -> bytes:
    return _SIGNATURES.get(path.suffix.lower(), "").format(hashlib.sha256(content).hexdigest()[:16]).encode()


def _is_signed(path: Path, stored: bytes) -> bool:
    length = len(_signature(path, b""))
    return stored[-length:] == _signature(path, stored[:-length]) != b""


def _read(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise EdgeDNNError(f"Cannot read {path}: {error.strerror}.") from error


def write_together(contents: Mapping[Path, bytes]) -> None:
    """Write all the files or, after an error or Ctrl-C, leave all as they were.

    Each is written in full beside its destination before any is moved into place. Moving the last one commits them.
    """
    for path in contents:
        if path.exists() and not path.is_file():
            kind = "folder" if path.is_dir() else "device"
            raise EdgeDNNError(f"Cannot write {path}: a {kind} has that name. Choose another place.")
    drafts, set_aside = ({path: _spare_name(path, suffix) for path in contents} for suffix in ("part", "old"))
    last, moving = next(reversed(drafts), None), False
    try:
        for path, draft in drafts.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            draft.write_bytes(contents[path])
        moving = True
        for path, draft in drafts.items():
            if path != last and path.exists():
                path.replace(set_aside[path])
            draft.replace(path)
    except OSError as error:
        raise EdgeDNNError(f"Cannot write {path}: {error.strerror}.") from error
    finally:
        # Ctrl-C can fall between any two lines, so the disk is asked how far the moves got.
        if moving and last and drafts[last].exists():
            _put_back(drafts, set_aside)
        for spare in (*drafts.values(), *set_aside.values()):
            with suppress(OSError):
                spare.unlink()


def backup_name(name: str, taken: Collection[str]) -> str:
    """Earlier backups stay too. On a card, the case of a name makes no difference."""
    known = {other.lower() for other in taken}
    return next(free for number in itertools.count(1) if (free := f"{name}.{number}.bak").lower() not in known)


def _spare_name(path: Path, suffix: str) -> Path:
    return path.with_name(f".{path.name:.50}.{os.urandom(4).hex()}.{suffix}")


def _put_back(drafts: Mapping[Path, Path], set_aside: Mapping[Path, Path]) -> None:
    # In reverse, so that a backup outlasts the file that it stands in for.
    for path in reversed(list(drafts)):
        if set_aside[path].exists():
            set_aside[path].replace(path)
        elif not drafts[path].exists():
            path.unlink()
