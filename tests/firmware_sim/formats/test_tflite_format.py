"""The .tflite records, against the generated schema package and the runtimes."""

import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import tflite as generated
from ai_edge_litert.interpreter import Interpreter, OpResolverType

from firmware_sim import FirmwareError
from firmware_sim.formats import tflite
from firmware_sim.formats.tflite import schema
from tests.support.micro_cases import BUILDERS, Case, random_model


def contents(model):
    def listed(quantization):
        return quantization and (quantization.scales.tolist(), quantization.zero_points.tolist())

    tensors = [
        (t.name, t.shape, t.type, listed(t.quantization), None if t.data is None else t.data.tolist())
        for t in model.tensors
    ]
    return tensors, model.operators, model.inputs, model.outputs, model.metadata, model.signature, model.description


def with_operator(kind, **options):
    case = Case(0)
    case.add(kind, [case.tensor((1, 4), type="float32")], (1, 4), type="float32", **options)
    return case.model()


@pytest.mark.parametrize("kind", BUILDERS)
def test_records_survive_writing_and_litert_takes_the_version(kind):
    for seed in range(5):
        model = random_model(kind, seed)
        data = tflite.dumps(model)

        assert contents(tflite.loads(data)) == contents(model)
        Interpreter(model_content=data, experimental_op_resolver_type=OpResolverType.BUILTIN_REF)


def test_names_and_option_tables_are_those_of_the_schema():
    for name, number in vars(generated.BuiltinOperator).items():
        assert name.startswith("_") or schema.OPERATORS[number] == name
    for name, number in vars(generated.TensorType).items():
        assert name.startswith("_") or schema.TYPES[number] == name.lower()
    tables = {number: name for name, number in vars(generated.BuiltinOptions).items()}
    for kind, (number, _) in schema.OPTION_LAYOUTS.items():
        table = tables[number].removesuffix("Options").upper()
        assert table in kind.replace("_", "") or table == "REDUCER"


@pytest.mark.parametrize(
    ("kind", "options", "table", "fields"),
    [
        ("GATHER", {"axis": 2, "batch_dims": 1}, "GatherOptions", {"Axis": 2, "BatchDims": 1}),
        ("UNPACK", {"count": 3, "axis": -1}, "UnpackOptions", {"Num": 3, "Axis": -1}),
        ("BATCH_MATMUL", {"adj_y": True}, "BatchMatMulOptions", {"AdjX": False, "AdjY": True}),
        ("MIRROR_PAD", {"mirror_mode": "SYMMETRIC"}, "MirrorPadOptions", {"Mode": 1}),
        ("GELU", {"approximate": True}, "GeluOptions", {"Approximate": True}),
        ("DIV", {"activation": "RELU6"}, "DivOptions", {"FusedActivationFunction": 3}),
    ],
)
def test_options_that_only_float_files_have(kind, options, table, fields):
    data = tflite.dumps(with_operator(kind, **options))
    stored, view = (
        generated.Model.GetRootAs(data).Subgraphs(0).Operators(0).BuiltinOptions(),
        getattr(generated, table)(),
    )
    view.Init(stored.Bytes, stored.Pos)

    assert {name: getattr(view, name)() for name in fields} == fields
    assert tflite.loads(data).operators[0].options == tflite.Options(**options)


@pytest.mark.parametrize("kind", ["CUSTOM:TFLite_Detection_PostProcess", "BUILTIN:999", "BROADCAST_TO"])
def test_any_operator_loads_by_name(kind):
    assert tflite.loads(tflite.dumps(with_operator(kind))).operators[0].kind == kind


def test_signature_and_metadata_are_kept():
    model = random_model("CONCATENATION", 0)
    signature = tflite.Signature({"image": model.inputs[0]}, {"z": model.outputs[0], "a": model.inputs[0]})
    data = tflite.dumps(replace(model, signature=signature, metadata={"größe": b"\0\1\2"}, description="ours"))

    loaded = tflite.loads(data)

    assert list(loaded.signature.outputs.items()) == list(signature.outputs.items())
    assert (loaded.metadata, loaded.description) == ({"größe": b"\0\1\2"}, "ours")
    assert Interpreter(model_content=data).get_signature_list()["serving_default"]["inputs"] == ["image"]


def test_constants_are_aligned_to_16_bytes():
    for seed in range(10):
        data = tflite.dumps(random_model("CONV_2D", seed))
        start = np.frombuffer(data, np.uint8).ctypes.data
        offsets = [t.data.ctypes.data - start for t in tflite.loads(data).tensors if t.data is not None]

        assert offsets and all(offset % 16 == 0 for offset in offsets)


@pytest.mark.parametrize(
    ("tensor", "cause"),
    [
        (tflite.Tensor("t", (4, 4), "int8", data=np.ones(3)), "needs 16 bytes and has 3"),
        (tflite.Tensor("t", (2**20, 2**20), "int8"), "the limit is"),
        (tflite.Tensor("t", (-1, 4), "int8"), "negative size"),
        (tflite.Tensor("t", (4, 4), "int8", tflite.Quantization.of(np.ones(3))), "3 scales along axis 0"),
    ],
)
def test_an_impossible_tensor_is_refused(tensor, cause):
    with pytest.raises(FirmwareError, match=cause):
        tflite.loads(tflite.dumps(tflite.Model((tensor,), (), (0,), (0,))))


def test_a_file_cut_short_is_refused():
    data = tflite.dumps(random_model("CONV_2D", 0))
    for length in range(0, len(data) - 8, 7):
        with pytest.raises(FirmwareError, match=r"damaged|not a \.tflite"):
            tflite.loads(data[:length])


def test_running_a_model_imports_no_flatbuffer_package():
    code = "import sys, firmware_sim.micro; print({'flatbuffers', 'tflite'} & set(sys.modules))"

    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "set()\n"


def test_corpus_files_survive_writing(corpus):
    for path in sorted(corpus.glob("tflite/*.tflite")):
        model = tflite.loads(path.read_bytes())
        data = tflite.dumps(model)

        assert contents(tflite.loads(data)) == contents(model)
        Interpreter(model_content=data).allocate_tensors()
