"""Seeded damage to files, for testing that every parser ends in a result or an explained error."""

import random
from contextlib import suppress

from edgednn.errors import EdgeDNNError

SPLICES = (b"", b"0", b"-1", b"1e999", b"null", b"nan", b'"', b",", b";", b"\n", b"[]", b"\0", b"\xff", b"9" * 30)


def damaged(content, count, seed=0):
    rng = random.Random(seed)
    for _ in range(count):
        data = bytearray(content)
        for _ in range(rng.choice((1, 1, 2, 5))):
            start = rng.randrange(len(data) or 1)
            splice = rng.choice(SPLICES) if rng.random() < 0.6 else rng.randbytes(1)
            data[start : start + rng.choice((0, 1, len(splice), len(splice), 8))] = splice
        yield bytes(data[: rng.randrange(len(data) + 1)] if rng.random() < 0.05 else data)


def survivors(path, read, count=300):
    """How many damaged copies of the file `read` accepts. Any error but an explained one fails the test."""
    accepted = 0
    for content in damaged(path.read_bytes(), count):
        path.write_bytes(content)
        with suppress(EdgeDNNError):
            read()
            accepted += 1
    return accepted
