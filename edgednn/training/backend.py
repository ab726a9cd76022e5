"""Keras on TensorFlow, without the log noise. The rest of the package takes both from here."""

import logging
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

__all__ = ["keras", "tf"]


@contextmanager
def _stderr_discarded() -> Iterator[None]:
    """While it loads, TensorFlow's C++ writes to the descriptor at any log level."""
    sys.stderr.flush()
    kept = os.dup(2)
    try:
        with Path(os.devnull).open("wb") as nowhere:
            os.dup2(nowhere.fileno(), 2)
        yield
    finally:
        os.dup2(kept, 2)
        os.close(kept)


os.environ["KERAS_BACKEND"] = "tensorflow"
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
with _stderr_discarded():
    import keras
    import tensorflow as tf

    tf.config.list_physical_devices()
for _logger in ("tensorflow", "absl"):
    logging.getLogger(_logger).setLevel(logging.ERROR)
