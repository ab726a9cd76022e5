"""Generated models and data of any size, for the benchmark of the commands."""

import json
import shutil
from pathlib import Path

import numpy as np
from PIL import Image

from tests.support import families, recordings
from tests.support.onnx_models import Builder

SIDE, CLASSES = 32, 4
FEATURES, LOG_WINDOW = 20, 100
_BOXES_AN_IMAGE = 7


def network(folder: Path, layers: int, width: int) -> Path:
    """A strided first layer, a pool, then 3x3 layers of one width."""
    model = Builder([1, 3, SIDE, SIDE])
    x = model.Relu(model.Conv("x", model.weights(width, 3, 3, 3), pads=[1] * 4, strides=[2, 2]))
    x = model.MaxPool(x, kernel_shape=[4, 4], strides=[4, 4])
    for _ in range(layers - 1):
        # Close to the identity, so that a deep stack neither explodes nor dies.
        weights = 0.2 * model.weights(width, width, 3, 3)
        weights[:, :, 1, 1] += np.eye(width) - weights.sum(axis=(2, 3))
        x = model.Relu(model.Conv(x, weights, pads=[1] * 4))
    logits = model.Gemm(model.Flatten(model.GlobalAveragePool(x)), model.weights(CLASSES, width), transB=1)
    folder.mkdir()
    return model.save(folder, model.Softmax(logits))


def pixels(count: int) -> np.ndarray:
    return np.random.default_rng(0).integers(0, 256, (count, SIDE, SIDE, 3), np.uint8)


def images(folder: Path, count: int) -> Path:
    for index, image in enumerate(pixels(count)):
        path = folder / str(index % CLASSES) / f"{index}.png"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(path)
    return folder


def detector(folder: Path) -> Path:
    model = families.Detector()
    folder.mkdir()
    return model.write(folder, families.yolov8(model))


def perceptron(folder: Path, inputs: int) -> Path:
    model = Builder([1, inputs])
    hidden = model.Relu(model.Gemm("x", model.weights(32, inputs), transB=1))
    folder.mkdir()
    return model.save(folder, model.Softmax(model.Gemm(hidden, model.weights(CLASSES, 32), transB=1)))


def large_keras_models(folder: Path) -> dict[str, Path]:
    """Of 200 MB each: one that is nearly all one dense layer, and one of convolutions with batch normalisation."""
    import keras
    from keras import layers

    keras.utils.set_random_seed(0)
    dense = [layers.Conv2D(49, 3, padding="same", activation="relu"), layers.Flatten(), layers.Dense(1000, "relu")]
    convolutions = []
    for width, stride in [(64, 2), (256, 2), (1024, 2), *[(1024, 1)] * 5]:
        convolution = layers.Conv2D(width, 3, stride, "same", use_bias=False, kernel_initializer="he_normal")
        convolutions += [convolution, layers.BatchNormalization(), layers.ReLU()]
    paths = {}
    for name, trunk in {"dense": dense, "convolutional": [*convolutions, layers.GlobalAveragePooling2D()]}.items():
        model = keras.Sequential([keras.Input((SIDE, SIDE, 3)), *trunk, layers.Dense(CLASSES, "softmax")])
        for suffix in (".h5", ".keras"):
            paths[name + suffix] = folder / (name + suffix)
            model.save(paths[name + suffix])
    return paths


def coco(folder: Path, count: int) -> Path:
    """JPEG files, and one JSON file with their boxes and outlines."""
    random, photos = np.random.default_rng(0), families.images(16)
    height, width = photos[0].shape[:2]
    folder.mkdir()
    entries, annotations = [], []
    for number in range(count):
        Image.fromarray(np.roll(photos[number % len(photos)], number, axis=1)).save(folder / f"{number}.jpg")
        entries.append({"id": number, "file_name": f"{number}.jpg", "width": width, "height": height})
        for box in random.uniform(4, min(height, width) / 2, (_BOXES_AN_IMAGE, 4)).round(2).tolist():
            known = {"image_id": number, "category_id": int(random.integers(families.CLASSES)), "bbox": box}
            outline = random.uniform(0, height, 48).round(2).tolist()
            annotations.append({"id": len(annotations), **known, "segmentation": [outline]})
    categories = [{"id": number, "name": str(number)} for number in range(families.CLASSES)]
    document = {"images": entries, "annotations": annotations, "categories": categories}
    (folder / "annotations.json").write_text(json.dumps(document))
    return folder


def zipped(folder: Path) -> Path:
    return Path(shutil.make_archive(str(folder), "zip", folder))


def recording(path: Path, seconds: int) -> Path:
    """A beep every two seconds, at twice the rate of `recordings.beep_listener`."""
    rate = 2 * recordings.RATE
    period = np.pad(recordings.beep(400, rate=rate), (0, rate * 7 // 4)).astype(np.float32)
    return recordings.write_sound(path, np.resize(period, seconds * rate), rate)


def clips(folder: Path, count: int) -> Path:
    for number in range(count):
        name, hertz = list(recordings.PITCHES.items())[number % 2]
        recordings.write_sound(folder / name / f"{number}.wav", recordings.beep(hertz + number % 100))
    return folder


def log(path: Path, rows: int) -> Path:
    return recordings.write_log(path, recordings.vibration(np.random.default_rng(0), 0.07, rows))


def table(path: Path, rows: int) -> Path:
    values = np.random.default_rng(0).normal(size=(rows, FEATURES))
    header = ",".join([*(f"f{number}" for number in range(FEATURES)), "label"])
    formats = ["%.4f"] * FEATURES + ["%d"]
    np.savetxt(path, np.column_stack([values, np.arange(rows) % CLASSES]), formats, ",", header=header, comments="")
    return path
