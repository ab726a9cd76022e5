from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from edgednn import limits
from edgednn.data import open_dataset
from edgednn.errors import EdgeDNNError
from edgednn.inputs.image import ImageInput
from edgednn.inputs.image.preprocessing import Preprocessing
from tests.support.damage import survivors
from tests.support.datasets import image_spec, plain_image, write

NOISE = np.random.default_rng(0).integers(0, 256, (6, 10, 3), np.uint8)


def fitted(path, shape, **preprocessing):
    return ImageInput.of(shape, Preprocessing(**preprocessing)).from_file(path)[0]


@pytest.mark.parametrize("suffix", ["png", "bmp", "tiff", "ppm", "tga"])
def test_an_image_of_the_right_size_is_unchanged(tmp_path, suffix):
    Image.fromarray(NOISE).save(path := tmp_path / f"a.{suffix}")
    np.testing.assert_array_equal(fitted(path, NOISE.shape), NOISE, strict=True)


@pytest.mark.parametrize("mode", ["L", "LA", "P", "RGB", "RGBA", "CMYK"])
@pytest.mark.parametrize("channels", [1, 3])
def test_every_mode_gives_the_same_grey(tmp_path, mode, channels):
    Image.new("L", (9, 5), 100).convert(mode).save(path := tmp_path / "a.tiff")
    np.testing.assert_array_equal(fitted(path, (4, 4, channels)), np.full((4, 4, channels), 100))


@pytest.mark.parametrize(
    ("name", "level"), [("a.png", np.uint16(25700)), ("a.pgm", np.uint16(25700)), ("a.tiff", np.float32(100 / 255))]
)
def test_deep_grey_is_scaled_not_clipped(tmp_path, name, level):
    Image.fromarray(np.full((4, 4), level)).save(tmp_path / name)
    assert (fitted(tmp_path / name, (4, 4, 1)) == 100).all()


@pytest.mark.parametrize("bits", [8, 10, 12, 16])
def test_a_dark_frame_has_the_bit_depth_of_the_others(tmp_path, bits):
    for name, level in (("a.png", 10), ("b.png", 200)):
        Image.fromarray(np.full((4, 4), round(level * (2**bits - 1) / 255), np.uint16)).save(tmp_path / name)
    spec = image_spec(1, 1, 1)
    assert open_dataset(tmp_path).load(spec).ravel().tolist() == [10, 200]
    assert fitted(tmp_path / "b.png", (1, 1, 1)) == 200
    assert replace(spec, bit_depth=bits).from_file(tmp_path / "a.png")[0] == 10


def test_pillow_images_of_any_size_are_resized_like_files(tmp_path):
    images = [Image.fromarray(NOISE), Image.fromarray(NOISE).resize((33, 20)).convert("LA")]
    for number, image in enumerate(images):
        image.save(tmp_path / f"{number}.png")
    spec = image_spec(4, 4, 3, fit="crop")
    expected = open_dataset(tmp_path).load(spec)
    np.testing.assert_array_equal(open_dataset(images[1]).load(spec), expected[1:])
    for unlabelled in (images, tuple(images), iter(images)):
        np.testing.assert_array_equal(open_dataset(unlabelled).load(spec), expected)
    for labelled in ((images, ["b", "a"]), zip(images, "ba", strict=True), tuple(zip(images, "ba", strict=True))):
        dataset = open_dataset(labelled)
        assert dataset.labels.tolist() == [1, 0] and (dataset.load(spec) == expected).all()


def test_the_background_shows_through_alpha_and_a_transparent_palette_entry(tmp_path):
    Image.new("RGBA", (4, 4), (200, 0, 0, 0)).save(tmp_path / "alpha.png")
    Image.new("P", (4, 4), 0).save(tmp_path / "palette.gif", transparency=0)
    for name in ("alpha.png", "palette.gif"):
        assert (fitted(tmp_path / name, (4, 4, 3)) == 255).all()
        assert (fitted(tmp_path / name, (4, 4, 3), background=(1, 2, 3)) == (1, 2, 3)).all()


def test_exif_rotation_is_applied(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(NOISE)).save(path := tmp_path / "a.png", exif=exif)
    np.testing.assert_array_equal(fitted(path, NOISE.shape), NOISE)


def test_crop_keeps_the_centre(tmp_path):
    Image.fromarray(NOISE).save(path := tmp_path / "a.png")
    pixels, region = ImageInput.of((6, 6, 3), Preprocessing(fit="crop")).from_file(path)
    np.testing.assert_array_equal(pixels, NOISE[:, 2:8])
    assert region == pytest.approx((0.2, 0, 0.8, 1))


def test_a_large_jpeg_comes_out_as_if_fully_decoded(tmp_path):
    Image.fromarray(NOISE).resize((1600, 1200), Image.Resampling.BICUBIC).save(path := tmp_path / "a.jpg")
    with Image.open(path) as image:
        full = np.asarray(image.resize((48, 48), Image.Resampling.BILINEAR), int)
    assert np.abs(fitted(path, (48, 48, 3)) - full).max() <= 2


def test_postscript_is_refused_without_being_run(tmp_path):
    path = write(tmp_path / "a.png", "%!PS-Adobe-3.0 EPSF-3.0\n%%BoundingBox: 0 0 8 8\n%%EndComments\n%%EOF\n")
    with pytest.raises(EdgeDNNError, match=r"a\.png: EPS files can hold a program"):
        fitted(path, (4, 4, 3))


def test_too_many_pixels_are_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "IMAGE_PIXELS", 63)
    with pytest.raises(EdgeDNNError, match="more than 63 pixels"):
        fitted(plain_image(tmp_path / "a.png"), (4, 4, 3))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("suffix", ["png", "jpg"])
def test_damaged_images_are_explained(tmp_path, suffix):
    Image.fromarray(NOISE).save(path := tmp_path / f"a.{suffix}")
    assert survivors(path, lambda: fitted(path, (4, 4, 3)), 100) < 100
