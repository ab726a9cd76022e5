"""Small generated data sets, and training without the conversion."""

from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from edgednn.training import fitting, networks
from edgednn.training.job import prepare_job
from tests.support.datasets import voc, write

MODELS = Path(__file__).parents[2] / "models"


def arrays(folder, x, y):
    np.savez(folder / "data.npz", x=x, y=y)
    return folder / "data.npz"


def rings(folder, count=300):
    """A disc inside a ring: no straight line parts them."""
    rng = np.random.default_rng(0)
    y, angle = np.arange(count) % 2, rng.uniform(0, 2 * np.pi, count)
    return arrays(folder, np.column_stack([np.cos(angle), np.sin(angle)]) * rng.normal(1 + y, 0.2)[:, None], y)


def stripes(folder, counts=(("across", 20), ("down", 20)), size=16):
    """One folder of images for each class, with stripes that lie or stand."""
    rng = np.random.default_rng(0)
    for number, (name, count) in enumerate(counts):
        (folder / name).mkdir(parents=True)
        for index in range(count):
            wave = np.sin(np.arange(size) * rng.uniform(0.8, 1.5) + rng.uniform(0, 6))[:, None].repeat(size, axis=1)
            pixels = 128 + (wave.T if number % 2 else wave)[..., None] * rng.uniform(50, 100, 3)
            Image.fromarray(pixels.astype(np.uint8)).save(folder / name / f"{index}.png")
    return folder


def shapes(folder, count=40):
    """A VOC folder of 64 x 96 images, each with a red block on the left and a green one on the right."""
    rng = np.random.default_rng(0)
    (folder / "JPEGImages").mkdir(parents=True)
    for index in range(count):
        image, objects = Image.new("RGB", (96, 64), (40, 40, 40)), []
        for name, start in (("red", 0), ("green", 48)):
            left, top, width, height = start + rng.integers(22), rng.integers(36), *rng.integers(14, 26, 2)
            ImageDraw.Draw(image).rectangle((left, top, left + width - 1, top + height - 1), name)
            objects.append((name, left, top, left + width, top + height))
        image.save(folder / "JPEGImages" / f"{index}.png")
        write(folder / "Annotations" / f"{index}.xml", voc(*objects, size=image.size))
    return folder


def job_for(path, **settings):
    return prepare_job(settings, path, path.parent)


def network_for(job):
    return networks.build(job.recipe, job.input, job.split, job.base)


def fit(job, network):
    run = fitting.Run(job.recipe, job.input, job.split, network)
    return run.fit(None, job.data.parent / "checkpoint.npz", lambda epoch: None)
