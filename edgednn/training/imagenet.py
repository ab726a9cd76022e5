"""MobileNetV2's ImageNet weights, in Keras's own cache."""

import os
import sys
from collections.abc import Sequence
from contextlib import redirect_stdout
from pathlib import Path

from edgednn.errors import EdgeDNNError
from edgednn.training.trunks import Trunk

_ADDRESS = "https://storage.googleapis.com/tensorflow/keras-applications/mobilenet_v2/"
_TRAINED_SIDES = (224, 192, 160, 128, 96)


def weights_for(trunks: Sequence[Trunk]) -> tuple[Trunk, Path, tuple[str, ...]]:
    """The first trunk with its weights. Without a network, the first whose weights are at hand, and a note."""
    wanted = _files(trunks[0])[0]
    if wanted.is_file():
        return trunks[0], wanted, ()
    from edgednn.training.backend import keras

    try:
        # Keras reports the download on stdout, which may be carrying JSON.
        with redirect_stdout(sys.stderr):
            keras.utils.get_file(
                wanted.name, _ADDRESS + wanted.name, cache_dir=wanted.parents[1], cache_subdir="models"
            )
        return trunks[0], wanted, ()
    # Keras raises a bare Exception when the download fails.
    except Exception as error:
        way_out = f"go online once, or fetch {_ADDRESS}{wanted.name} and put it in {wanted.parent}"
        for trunk in trunks:
            if found := next(filter(Path.is_file, _files(trunk)), None):
                note = f"Keras could not download the best weights for this device, so {found.name} is used."
                return trunk, found, (f"{note} For better answers, {way_out}.",)
        raise EdgeDNNError(
            f"Keras could not download the ImageNet weights. Either {way_out}. Or train without them, with --base "
            "none, which takes hundreds of images a class."
        ) from error


def _files(trunk: Trunk) -> list[Path]:
    """Weights serve at any size, but best near the one that they were trained at."""
    folder = Path(os.environ.get("KERAS_HOME") or "~/.keras").expanduser() / "models"
    sides = sorted(_TRAINED_SIDES, key=lambda side: abs(side - max(trunk.size)))
    return [
        folder / f"mobilenet_v2_weights_tf_dim_ordering_tf_kernels_{trunk.alpha}_{side}_no_top.h5" for side in sides
    ]
