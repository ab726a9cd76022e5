"""The families of detectors, as data.

A layout has an entry for each of a level's tensors, in any order. That lists the parts of one anchor, each with a
pattern for what the model's own tail does with its channels: see `tail.Tail.fates`.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from edgednn.inputs.image.input_range.conventions import BYTES, SIGNED, UNIT
from edgednn.inputs.image.preprocessing import Preprocessing
from edgednn.outputs.boxes import Head, Shift
from edgednn.outputs.boxes.head import DARKNET

Layout = tuple[Mapping[str, str], ...]


@dataclass(frozen=True)
class Family:
    name: str
    # All but the levels and the counts of classes, bins and points, which the model tells.
    head: Head
    layouts: tuple[Layout, ...]
    # The anchors' sizes: those that the model's own tail uses, which then has to give the same boxes as `head`; those
    # that the user gives; one stride, one pixel or the whole image; or the sides of squares for each level.
    sizes: Literal["tail", "given", "stride", "pixel", "image"] | tuple[tuple[float, ...], ...] = "tail"
    # Without a tail to prove it, a model also has to have one of these numbers of levels, and of anchors on each.
    levels: range = range(1, 8)
    anchors: range = range(1, 10)
    # ... and of outputs.
    outputs: range = range(1, 100)
    # What its own training code feeds it, where that is the same for all its models.
    preprocessing: Preprocessing | None = None
    fit: Literal["stretch", "letterbox"] = "letterbox"
    # It has one more head, with the prototypes of instance masks. That is left out.
    prototypes: bool = False
    # The name of its only class.
    subject: str = ""


_ONE, _TWO, _SEVERAL = range(1, 2), range(2, 3), range(3, 6)
_BGR_UNIT, _BGR_BYTES = replace(UNIT, bgr=True), replace(BYTES, bgr=True)

_YOLOV5 = Head(centre=Shift(-0.5, 2, "sigmoid"), size="squared")
_FROM_CORNER = Head(centre=Shift(0), size="exp", point=Shift(0))
_PRIOR = Shift(0.5, 0.1, unit="anchor")
SSD = Head(centre=_PRIOR, size="exp", size_gain=0.2, point=_PRIOR, softmax=True, background=True)
_PIXELS = Shift(unit="anchor")

_YOLO: Layout = ({"box": "....", "objectness": ".", "scores": "[drs]+"},)
_YOLOX: Layout = ({"box": "...."}, {"objectness": "[ds]"}, {"scores": "[ds]+"})
_DISTANCES = {"box": "(dddd)+"}
_BINS = {"box": "r{32}|r{68}"}
_SCORES = {"scores": "[ds]+"}
# Coefficients of instance masks, which are not decoded.
_MASKS = {"unused": "r{32}"}
_YOLOV5_SEG = {"box": "....", "objectness": "s", "scores": "s+"} | _MASKS
_GFL = (({"scores": "s+"} | _BINS,), ({"scores": "s+"}, _BINS))


def _blaze(name: str, points: int, subject: str, preprocessing: Preprocessing | None = None) -> Family:
    head = Head(centre=_PIXELS, size="linear", point=_PIXELS, overlap=0.3)
    layout = {"box": "rrrr", "points": "rr" * points}, {"scores": "r"}
    return Family(name, head, (layout,), "pixel", outputs=range(2, 5), preprocessing=preprocessing, subject=subject)


def _poses(name: str, point: Shift) -> Iterator[Family]:
    for scored, fates in ((True, "(dds)+"), (False, "(dd)+")):
        layout = _DISTANCES, _SCORES, {"points": fates}
        yield Family(name, Head(point=point, point_scores=scored), (layout,), anchors=_ONE, preprocessing=UNIT)


# The first that suits is taken.
FAMILIES = (
    Family("YOLOv5", _YOLOV5, (_YOLO,), preprocessing=UNIT),
    Family("YOLOv3", DARKNET, (_YOLO,), preprocessing=UNIT),
    Family("YOLOv2", replace(DARKNET, softmax=True), (({"box": "....", "objectness": ".", "scores": "m+"},),)),
    Family("YOLOv8", Head(), (({"box": "d{64}"}, _SCORES), ({"box": "d{64}", "scores": "s+"},)), preprocessing=UNIT),
    Family(
        "FCOS-style",
        Head(),
        (
            (_DISTANCES, _SCORES),
            (_DISTANCES | {"scores": "s+"},),
            ({"scores": "s+"} | _DISTANCES,),
        ),
    ),
    *_poses("YOLOv8-pose", Shift(0, 2)),
    *_poses("YOLO26-pose", Shift()),
    Family("YOLOv8-seg", Head(), ((_DISTANCES, _SCORES, _MASKS),), preprocessing=UNIT, prototypes=True),
    Family("YOLOv5-seg", _YOLOV5, ((_YOLOV5_SEG,),), preprocessing=UNIT, prototypes=True),
    Family("YOLOX", _FROM_CORNER, (_YOLOX,), anchors=_ONE),
    Family("SSD", SSD, (({"box": "...."}, {"scores": "mm+"}),), fit="stretch"),
    Family("SSD", replace(SSD, y_first=True), (({"box": "...."}, {"scores": "mm+"}),), fit="stretch"),
    # From here on, the models end without decoding.
    Family("YOLOv8", Head(), (({"box": "r{64}"}, {"scores": "r+|s+"}),), "stride", _SEVERAL, _ONE, preprocessing=UNIT),
    Family(
        "YOLOX", _FROM_CORNER, (({"box": "rrrr"}, {"objectness": "s"}, {"scores": "s+"}),), "stride", _SEVERAL, _ONE
    ),
    Family("NanoDet-Plus", Head(centre=Shift(0)), _GFL, "stride", _SEVERAL, _ONE, outputs=_ONE, fit="stretch"),
    Family("PicoDet", Head(), _GFL, "stride", _SEVERAL, _ONE, fit="stretch"),
    Family(
        "FastestDet",
        Head(centre=Shift(0, 1, "tanh"), size="sigmoid", softmax=True, powers=(0.6, 0.4)),
        (({"objectness": "s"}, {"box": "rrrr"}, {"scores": "m+"}),),
        sizes="image",
        levels=_ONE,
        anchors=_ONE,
        preprocessing=_BGR_UNIT,
        fit="stretch",
    ),
    Family(
        "YuNet",
        replace(_FROM_CORNER, powers=(0.5, 0.5), overlap=0.3),
        (({"scores": "s"}, {"objectness": "s"}, {"box": "rrrr"}, {"points": "r{10}"}),),
        sizes="stride",
        anchors=_ONE,
        preprocessing=_BGR_BYTES,
        subject="face",
    ),
    Family(
        "SCRFD",
        Head(centre=Shift(0), point=Shift(0), overlap=0.4),
        (({"scores": "s"}, {"box": "rrrr"}), ({"scores": "s"}, {"box": "rrrr"}, {"points": "r{10}"})),
        sizes="stride",
        levels=_SEVERAL,
        anchors=_TWO,
        preprocessing=SIGNED,
        subject="face",
    ),
    _blaze("BlazeFace", 6, "face", SIGNED),
    _blaze("BlazePalm", 7, "palm"),
    _blaze("BlazePose", 4, "person"),
    Family(
        "ULFD",
        replace(SSD, overlap=0.3),
        (({"box": "rrrr"}, {"scores": "mm"}),),
        sizes=((10, 16, 24), (32, 48), (64, 96), (128, 192, 256)),
        preprocessing=SIGNED,
        fit="stretch",
        subject="face",
    ),
    Family(
        "RetinaFace",
        replace(SSD, overlap=0.4),
        (({"box": "rrrr"}, {"scores": "mm"}, {"points": "r{10}"}),),
        sizes=((16, 32), (64, 128), (256, 512)),
        subject="face",
    ),
)

# Their raw heads look alike, and the anchors are the user's to give.
RAW_YOLOV5 = Family("YOLOv5", _YOLOV5, (_YOLO,), "given", range(2, 6), preprocessing=UNIT)
RAW_YOLOV3 = replace(RAW_YOLOV5, name="YOLOv3", head=DARKNET)


def narrowed(family: Family, head: Head) -> Family:
    """A tail shows only the formula, which families share. Their own anchors tell them apart."""
    sides = [anchor.size[0] for level in head.levels for anchor in level.anchors]
    known = ((each, np.concatenate(each.sizes)) for each in FAMILIES if isinstance(each.sizes, tuple))
    return next((each for each, own in known if len(own) == len(sides) and np.allclose(own, sides, 0.02)), family)
