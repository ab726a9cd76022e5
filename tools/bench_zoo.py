"""Other people's detectors, pose and segmentation models: their size, the accuracy that is kept, and estimated time.

Each is converted with no option but those listed, and calibrated on the corpus's COCO training images.
"""

import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import edgednn
from edgednn.analysis.figures import time_range
from edgednn.data import open_dataset
from edgednn.data.images import WHOLE
from edgednn.graph.evaluation import evaluate
from edgednn.inference.resolving import resolve
from edgednn.outputs.answers import DETECTION_THRESHOLD
from edgednn.outputs.mean_ap import overlaps
from edgednn.outputs.scoring import Truth
from edgednn.pipeline.conversion import Build
from firmware_sim.units import byte_size
from tools.benchmarking import parser, table

IMAGENET = {"mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)}


class Model(NamedTuple):
    file: str
    # What it is judged on: "coco" by mAP, and "faces", "hands" or "people" against the float model's own answers.
    images: str
    options: dict[str, Any] = {}  # noqa: RUF012


MODELS = (
    Model("yolov8n_224.onnx", "coco"),
    Model("yolov8n_int8.tflite", "coco"),
    Model("yolov5n.onnx", "coco", {"input_size": (224, 320)}),
    Model("fastestdet.onnx", "coco"),
    Model("yolo11n_int8.tflite", "coco", {"input_size": (224, 224)}),
    Model("picodet_s_320.onnx", "coco", IMAGENET),
    Model("ssd_mbv1_pp.tflite", "coco"),
    Model("ulfd_rfb320.onnx", "faces"),
    Model("yunet_n_320.onnx", "faces"),
    Model("mp_face_detection_front.tflite", "faces"),
    Model("omv_fomo_face_detection.tflite", "faces"),
    Model("omv_palm_detection_full_192.tflite", "hands"),
    Model("movenet_lightning_int8.tflite", "people"),
    Model("selfie_seg.tflite", "people", {"input_range": (0, 1)}),
    Model("deeplab_dm05.tflite", "people", {"input_size": (257, 257)}),
)
PEOPLE = 24
COUNTED = ("faces", "hands")


def kept(build: Build, kind: str, data: Path) -> list[str]:
    """A figure for the float model, and one for each compiled file."""
    found = resolve(build, need="source")
    models = [found.load(file) for file in found.files]
    spec, output, labels = models[0].input, models[0].outputs[0], models[0].labels
    classes = labels if kind == "coco" else ()
    dataset = open_dataset(data / "faces") if kind == "faces" else open_dataset(data / "coco", classes).split("val")
    if kind in ("people", "hands"):
        areas = [
            np.prod(np.diff(each.corners[each.labels == 0].reshape(-1, 2, 2), axis=1), 2) for each in dataset.boxes
        ]
        dataset = dataset.subset(np.argsort([-each.max(initial=0) for each in areas])[:PEOPLE])
    figures: list[list[float]] = [[] for _ in range(1 + len(models))]
    scorers = [output.scorer(Truth(dataset, labels, spec.source_inputs)) for _ in figures if kind == "coco"]
    for batch in dataset.batches(spec):
        exact = evaluate(found.source.graph, spec.to_source(batch.x))
        for at, (own, results) in enumerate(zip(figures, [exact, *(m.run(batch.x) for m in models)], strict=True)):
            if kind == "coco":
                scorers[at].add(batch, results)
            elif kind in COUNTED:
                own += found_again(output, exact, results)
            else:
                ((unit, values),) = output.compare(exact, results).items()
                own += values
    if kind == "coco":
        whole, *others = (scorer.result().mean_average_precision for scorer in scorers)
        return [f"mAP {whole:.3f}", *(f"{each:.3f} ({each / whole:.0%})" for each in others)]
    if kind in COUNTED:
        return [f"{len(figures[0])} found", *(f"{sum(own)} of them" for own in figures[1:])]
    form = "IoU {:.3f}" if unit == "mask_iou" else "{:.1f} px off"
    return ["", *(form.format(np.mean(own)) for own in figures[1:])]


def found_again(output: Any, exact: Sequence[np.ndarray], results: Sequence[np.ndarray]) -> list[bool]:
    before, after = (output.decode(x, (), [WHOLE] * len(x[0]), DETECTION_THRESHOLD) for x in (exact, results))
    return [
        any(overlaps(np.array([wanted.box]), np.array([other.box])).item() > 0.3 for other in answer.objects)
        for reference, answer in zip(before, after, strict=True)
        for wanted in reference.objects
    ]


def row(model: Model, corpus: Path, folder: Path, calibrate: bool) -> list[str]:
    images = corpus / "data/coco/images/train" if calibrate else None
    build = edgednn.convert(corpus / "zoo" / model.file, images, folder, **model.options)
    if len(build.files) < 2:
        raise edgednn.EdgeDNNError(" ".join(build.notes))
    kmodel, tflite = build.files
    time = time_range(edgednn.inspect(build, target=kmodel.target).files[0].milliseconds)
    size = "x".join(map(str, build.manifest.input.shape[:2]))
    sizes = f"{byte_size(kmodel.file_bytes)} ({kmodel.format[-2:]})", byte_size(tflite.file_bytes)
    return [model.file, size, *sizes, *kept(build, model.images, corpus / "data"), f"{time} ms"]


def main() -> None:
    options = parser(__doc__)
    options.add_argument("names", nargs="*", help="only the models whose files start with one of these")
    options.add_argument("--no-data", action="store_true", help="calibrate on generated images, as without --data")
    options.add_argument("--keep", type=Path, help="a folder for the converted models")
    arguments = options.parse_args()
    header = ("Model", "Input", "kmodel", ".tflite", "Float", "kmodel keeps", ".tflite keeps", "K210, estimated")
    print(table(header, []), end="")
    with tempfile.TemporaryDirectory() as scratch:
        for model in MODELS:
            if model.file.startswith(tuple(arguments.names) or ""):
                folder = (arguments.keep or Path(scratch)) / Path(model.file).stem
                try:
                    cells = row(model, arguments.corpus, folder, not arguments.no_data)
                except edgednn.EdgeDNNError as error:
                    cells = [model.file, " ".join(str(error).split())]
                print(table(cells, []).splitlines()[0], flush=True)


if __name__ == "__main__":
    main()
