import base64
import io
import json
from html.parser import HTMLParser

import numpy as np
import pytest
from PIL import Image

import edgednn
from edgednn.analysis.report import charts, report
from edgednn.outputs.scoring import Scores
from tests.support.converted import cell_detector, cli, colour_classifier, line, lit_cell, tinted
from tests.support.datasets import voc, write
from tests.support.onnx_models import Builder

MARKUP = '<script>alert("x")</script>'


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(path.read_text("utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data

    def all(self, name, kind=""):
        return [found for tag, found in self.tags if tag == name and kind in found.get("class", "")]


def page_of(model, data, folder, **options):
    result = report(model, data, folder / "page.html", native=False, **options)
    page = Page(result.path)
    assert not {"script", "link", "iframe", "object"} & {tag for tag, _ in page.tags}
    assert all(found.get(key, "data:").startswith("data:") for _, found in page.tags for key in ("src", "href"))
    assert "url(" not in page.text
    return result, page


def near_ties(folder, shape, classes):
    """Classes so alike that rounding changes answers."""
    model, random = Builder([1, *shape]), np.random.default_rng(0)
    size = int(np.prod(shape))
    weights = random.normal(size=(size, 1)) + 0.01 * random.normal(size=(size, classes))
    weights[:, 0] = weights[:, 1:].mean(axis=1)
    return model.save(folder, model.Gemm(model.Flatten("x"), weights, name=MARKUP))


def test_changed_images_are_shown_and_names_stay_text(tmp_path):
    x, y = tinted(40)
    labels = [MARKUP, '"><img src=x>', "猫 & {{ 1 }}"]
    build = edgednn.convert(near_ties(tmp_path, (3, 8, 8), 3), x, tmp_path, input_range=(0, 1), labels=labels)
    result, page = page_of(build.manifest_path, (x, y), tmp_path, target="tflite")
    assert all(label in page.text for label in labels)
    (file,) = result.verification.files
    changed, wrong = ({x[each.index].tobytes() for each in listed} for listed in (file.changed, file.wrong))
    images = [Image.open(io.BytesIO(base64.b64decode(tag["src"].partition(",")[2]))) for tag in page.all("img")]
    shown = {image.tobytes() for image in images}
    assert shown <= changed | wrong
    assert len(shown & changed) == min(len(changed), 24) > 0
    assert len(shown & wrong) == min(len(wrong), 24) > 0
    cells = page.all("td", "right") + page.all("td", "wrong")
    assert len(cells) == len(result.verification.files[0].scores.confusion)


@pytest.mark.parametrize(("shape", "tag"), [((12,), "svg"), ((4, 30), "img")])
def test_features_of_a_thousand_classes(tmp_path, shape, tag):
    x = np.random.default_rng(0).normal(size=(60, *shape)).astype(np.float32)
    build = edgednn.convert(near_ties(tmp_path, shape, 1000), x, tmp_path, target="tflite")
    result, page = page_of(build.manifest_path, (x, np.arange(60) * 16), tmp_path)
    assert "Commonest confusions" in page.text
    assert page.all(tag)
    assert result.path.stat().st_size < 100_000


def test_a_regression_gets_a_scatter_plot(tmp_path):
    x = np.linspace(0, 20, 50, dtype=np.float32)[:, None]
    _, page = page_of(line(tmp_path), (x, 3 * x + 10.5), tmp_path)
    assert "RMS error" in page.text
    points = np.array([(float(tag["cx"]), float(tag["cy"])) for tag in page.all("circle")])
    np.testing.assert_allclose(points.sum(axis=1), np.full(100, 100), atol=3)


def test_a_detector_gets_its_boxes(tmp_path):
    (photos := tmp_path / "photos").mkdir()
    for row in range(3):
        lit_cell(row, 3).save(photos / f"{row}.png")
        write(photos / f"{row}.xml", voc(("lamp", 24, 8 * row, 32, 8 * row + 8), size=(48, 32)))
    write(photos / "broken.png", "")
    _, page = page_of(cell_detector(tmp_path), photos, tmp_path, target="k210")
    assert all(text in page.text for text in ("mAP@0.5", "changed in 0 of 3", "broken.png"))
    assert [tag["style"][:7] in ("left:50", "left:49") for tag in page.all("i", "compiled")] == [True] * 3


def test_the_command_names_the_page_and_spares_other_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    path = colour_classifier(tmp_path)
    np.save("x.npy", tinted(6)[0])
    done = cli("report", "model.onnx", "--data", "x.npy", "--ram", "1k", "--json")
    assert json.loads(done.stdout)["path"] == "model.html"
    assert all(text in Page(tmp_path / "model.html").text for text in ("fits the full firmware", "does not fit"))
    before = path.read_bytes()
    assert (cli("report", path, "--data", "x.npy", "-o", path).exit_code, path.read_bytes()) == (1, before)


def test_the_memory_map_covers_exactly_the_live_bytes(tmp_path):
    result = report(colour_classifier(tmp_path), tinted(3), tmp_path, native=False)
    for file in result.inspection.files:
        for chart in charts.memory_maps(file):
            drawn = sum(block.width * block.height for block in chart.blocks) / 100**2
            live = sum(stop - start for step in file.steps for start, stop in step.live[chart.name])
            assert drawn == pytest.approx(live / chart.size / len(file.steps))


def test_a_few_classes_of_many_still_get_a_grid():
    scores = Scores(confusion=((3, 3, 5), (700, 3, 1)))
    chart = charts.confusion(scores, scores, [f"class {number}" for number in range(1000)])
    assert (chart.labels, chart.grid) == (("class 3", "class 700"), ((5, 0), (1, 0)))
