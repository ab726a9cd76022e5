import json
from pathlib import Path

from tests.support.converted import cli

PAGE = Path(__file__).parents[3] / "docs/layers.md"


def test_the_manuals_page_is_current():
    assert PAGE.read_text("utf-8") == cli("ops", "--markdown").stdout, "Run: edgednn ops --markdown > docs/layers.md"


def test_the_terminal_shows_readers_and_targets_within_100_columns():
    shown = cli("ops").stdout
    assert all(name in shown for name in ("SeparableConv2D", "ConvTranspose", "TRANSPOSE_CONV", "KPU", "CONV_2D"))
    assert max(map(len, shown.splitlines())) <= 100


def test_json_for_one_target():
    (section,) = json.loads(cli("ops", "--target", "k210", "--json").stdout)["sections"]
    assert {len(row) for row in section["rows"]} == {len(section["headings"])}
