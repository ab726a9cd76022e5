"""Bringing the documents of earlier format versions up to date."""

from typing import Any

# Version 1 named every step. These needed no explaining.
_PLAIN_KMODEL_STEPS = ("convolution", "dense layer")


def from_version_1(document: dict[str, Any]) -> None:
    """It had every input kind's keys on each input, and the anchors beside the outputs."""
    spec = document["input"] = {key: value for key, value in document["input"].items() if value is not None}
    if anchors := document.pop("anchors", None):
        document["outputs"][0] |= {"anchors": anchors, "channels_first": spec.get("channels_first", False)}
    for compiled in document["compiled"]:
        for step in compiled["layout"]["steps"]:
            # A plain operator of a .tflite had only its name, which is in capitals.
            if step[1] in _PLAIN_KMODEL_STEPS or step[1].isupper():
                step[1] = ""
