"""A target or an output kind is one module and one row of a table."""

import ast
import json
import subprocess
import sys
from pathlib import Path

import keras
import numpy as np

from edgednn.inputs import INPUTS
from edgednn.outputs import OUTPUTS
from edgednn.targets import TARGETS

ROOT = Path(__file__).parents[2]
WITH_TOYS = f"""
import sys
sys.path.insert(0, {str(ROOT)!r})
from edgednn.outputs import OUTPUTS
from edgednn.targets import TARGETS
TARGETS.rows["toy"] = "tests.support.toy_target:TOY"
OUTPUTS.rows["heading"] = "tests.support.toy_output:Heading"
from edgednn.cli import main
main()
"""


def test_toys_go_through_convert_run_verify_and_inspect(tmp_path):
    def edgednn(command):
        return subprocess.check_output([sys.executable, "-c", WITH_TOYS, *command.split()], cwd=tmp_path, text=True)

    x = keras.Input((2,))
    picks = {"sine": [[1], [0]], "cosine": [[0], [1]]}
    layers = [
        keras.layers.Dense(1, kernel_initializer=keras.initializers.Constant(np.array(w)), name=n)
        for n, w in picks.items()
    ]
    model = keras.Model(x, [layer(x) for layer in layers])
    for layer in layers:
        layer.kernel_initializer = keras.initializers.Zeros()
    model.save(tmp_path / "compass.keras")
    angles = np.radians(np.arange(-150, 180, 30))
    np.save(tmp_path / "x.npy", np.column_stack([np.sin(angles), np.cos(angles)]).astype(np.float32))

    built = json.loads(edgednn("convert compass.keras --data x.npy --json"))
    assert [file["path"] for file in built["files"]] == ["compass.kmodel", "compass.tflite", "compass.toy"]
    assert [(output["kind"], output.get("full_turn")) for output in built["outputs"]] == [
        ("heading", 360),
        ("part", None),
    ]
    for model in ("--target toy", "-m compass.toy", "--target tflite"):
        assert "x.npy[8]: heading 90\n" in edgednn(f"run x.npy {model}")
    verified = json.loads(edgednn("verify --data x.npy --no-native --json"))["files"]
    assert (verified[-1]["target"], verified[-1]["outputs"][0]["largest_error"]) == ("toy", 0)
    for model in ("compass.keras", "compass.toy", "--target toy"):
        assert "Anything fits a toy." in edgednn(f"inspect {model}")


def test_nothing_outside_an_implementation_compares_a_name():
    names = {*TARGETS.rows, *INPUTS.rows, *OUTPUTS.rows}
    # To the readers, "tflite" is a source's format.
    files = (path for path in (ROOT / "edgednn").rglob("*.py") if "readers" not in path.parts)
    comparisons = [
        f"{path.name}:{node.lineno}"
        for path in files
        for node in ast.walk(ast.parse(path.read_bytes()))
        if isinstance(node, ast.Compare | ast.MatchValue)
        and any(isinstance(part, ast.Constant) and part.value in names for part in ast.walk(node))
    ]
    assert not comparisons
