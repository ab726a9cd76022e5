"""What a user should know about files that converted well enough to be written."""

from collections.abc import Iterator, Sequence
from typing import get_args

from edgednn.manifest import Target
from edgednn.pipeline.compilation import Checked
from edgednn.pipeline.options import Options
from edgednn.pipeline.preparation import Prepared
from firmware_sim.board.profiles import QVGA
from firmware_sim.maixpy.yolo import FIRMWARE_ANCHORS

# Here the error is a sixth of the signal.
_DOUBTFUL_DB = 15.0


def caveats(prepared: Prepared, results: Sequence[Checked], options: Options) -> Iterator[str]:
    for result in results:
        if min(output.sqnr_db for output in result.fidelity) < _DOUBTFUL_DB:
            yield (
                f"The {result.compiled.layout.format} follows the float model only loosely. Before you rely on it, "
                "run edgednn verify on real samples: it gives the accuracy, and the layer where the error enters."
            )
    written = {result.target for result in results}
    for target in get_args(Target):
        if target not in written and (unmet := options.demands_on(target)):
            yield f"Not checked: {', '.join(unmet)}. That is for the {target} target, which --target leaves out."
    if "k210" in written:
        yield from maixpy_caveats(prepared)


def maixpy_caveats(prepared: Prepared) -> Iterator[str]:
    if prepared.input.image_shape:
        (height, width, _), (frame_width, frame_height) = prepared.input.image_shape, QVGA
        if height > frame_height or width > frame_width:
            yield (
                f"A K210 board's camera gives images {frame_height} high and {frame_width} wide. The script of "
                "edgednn deploy enlarges them for this model, which costs memory and adds no detail."
            )
    if len(prepared.anchors) not in (0, FIRMWARE_ANCHORS):
        yield (
            f"MaixPy's run_yolo2 works only with {FIRMWARE_ANCHORS} anchors, and this detector has "
            f"{len(prepared.anchors)}. Use the script of edgednn deploy, which decodes any number."
        )
