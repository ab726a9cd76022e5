"""Exported sources are compiled with gcc and g++, and what the program prints is judged by tflite-micro."""

import json
import re
import subprocess
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner
from tflite_micro import runtime

from edgednn import export
from edgednn.cli import main
from edgednn.deploy.c_export import syntax
from edgednn.deploy.c_export.registration import METHODS
from edgednn.errors import EdgeDNNError
from edgednn.graph import Graph, ops
from edgednn.graph.pixels import feed_pixels
from edgednn.inference.loading import load
from edgednn.inputs.features import FeatureInput
from edgednn.inputs.image import ImageInput
from edgednn.inputs.image.preprocessing import Preprocessing
from edgednn.manifest import CompiledFile, FileRef, Manifest
from edgednn.outputs.values import Values
from edgednn.targets.micro import compiler as micro
from firmware_sim.formats import tflite
from firmware_sim.micro.runtimes import RUNTIMES
from tests.support import converted
from tests.support.micro_graphs import Layers, features_for, quantize_for_micro, random_network
from tests.support.micro_oracle import run_in_tflite_micro

STRICT = ["-Wall", "-Wextra", "-Wconversion", "-pedantic", "-Werror", "-trigraphs"]
LABELS = (
    'a "quote" and a \\',
    "what??/",
    "*/ int x; /* // ??=",
    "\x01abc \xe91 \\x41",
    "猫 🐈",
    "%s %n\r\n#error",
    "{{ 1 + 1 }} {% raw %}",
    "",
)


def write_set(folder, name, graph, compiled, spec, labels=()):
    path = folder / f"{name}.tflite"
    path.write_bytes(compiled.data)
    outputs = tuple(Values(f"*/ out {node.name}", node.shape) for node in graph.outputs)
    listed = CompiledFile("tflite", FileRef.of(path, folder), compiled.layout)
    manifest = Manifest(name, FileRef("absent.h5", "0"), spec, outputs, (listed,), labels)
    (folder / f"{name}.edgednn.json").write_bytes(manifest.to_bytes())
    return folder / f"{name}.edgednn.json"


def image_set(folder, name="pets", overlap=False, labels=LABELS):
    n = Layers()
    source = Graph((n.dense(n.flatten(n.conv(n(ops.Input((6, 8, 3))))), len(LABELS)),))
    graph = feed_pixels(source, (6, 8, 3), np.array(1 / 255), np.array(0))
    quantized = quantize_for_micro(graph, features_for(graph) * 63 + 127)
    spec = ImageInput.of((6, 8, 3), Preprocessing())
    compiled = micro.encode(quantized, overlap, pixels=(1 / 255, 0))
    return write_set(folder, name, source, compiled, spec, labels)


def program_output(result, body, compiler=("gcc", "-std=c99"), preamble=""):
    """Runs `body` as main(), where put(x) prints the bytes of x."""
    folder = result.header.parent
    (folder / "main.c").write_text(
        f'#include <stdio.h>\n#include <string.h>\n#include "{result.header.name}"\n#include "{result.header.name}"\n'
        f"#define put(x) fwrite(&(x), sizeof(x), 1, stdout)\n{preamble}\nint main(void) {{ {body} return 0; }}\n"
    )
    subprocess.run([*compiler, *STRICT, "main.c", result.source.name, "-o", "main"], cwd=folder, check=True)
    return subprocess.run([folder / "main"], capture_output=True, check=True).stdout


@pytest.mark.parametrize("compiler", [("gcc", "-std=c99"), ("g++", "-std=c++11")])
def test_the_array_is_the_file_and_is_aligned(tmp_path, compiler):
    result = export(image_set(tmp_path), tmp_path / "c")
    printed = program_output(result, "if ((uintptr_t)pets_tflite % 16) return 1; put(pets_tflite);", compiler)
    assert printed == (tmp_path / "pets.tflite").read_bytes()


def test_labels_stay_text(tmp_path):
    result = export(image_set(tmp_path), tmp_path / "c")
    body = "for (int i = 0; i < PETS_LABEL_COUNT; i++) fwrite(pets_labels[i], strlen(pets_labels[i]) + 1, 1, stdout);"
    printed = program_output(result, body + "fputs(PETS_OUTPUT_NAME, stdout);")
    assert printed.decode().split("\0") == [*LABELS, "*/ out dense_3"]
    assert result.header.read_bytes().isascii() and result.source.read_bytes().isascii()


def test_pixels_and_outputs_convert_as_in_python(tmp_path):
    manifest = image_set(tmp_path)
    result = export(manifest, tmp_path / "c")
    body = """
        for (int i = 0; i < PETS_INPUT_SIZE; i++)
            if (pets_encode_pixel((uint8_t)(pets_test_input[i] + 128)) != pets_test_input[i]) return 1;
        put(pets_test_input);
        for (int i = 0; i < PETS_OUTPUT_SIZE; i++) { float x = pets_decode_output(pets_test_output[i]); put(x); }
    """
    printed = program_output(result, body)
    pixels = (np.frombuffer(printed[:144], np.uint8) ^ 128).reshape(1, 6, 8, 3)
    expected = load(manifest).predict(pixels)[0][0]
    np.testing.assert_array_equal(np.frombuffer(printed[144:], np.float32), expected)


def test_a_detector_brings_its_anchors(tmp_path):
    result = export(converted.cell_detector(tmp_path), tmp_path / "c")
    assert np.frombuffer(program_output(result, "put(model_anchors);"), np.float32).tolist() == [1, 1]


@pytest.mark.parametrize(
    ("mean", "std", "call"),
    [([21, 101_300], [4, 900], "encode_feature(raw[i], i % 2)"), ([0, 0], [1, 1], "encode_input(raw[i])")],
)
def test_features_encode_as_in_python(tmp_path, mean, std, call):
    n = Layers()
    mean, std = np.float32(mean), np.float32(std)
    graph = Graph((n.dense(n(ops.Affine(1 / std, -mean / std), n(ops.Input((2,))))),))
    samples = features_for(graph) * std + mean
    compiled = micro.encode(quantize_for_micro(graph, samples))
    manifest = write_set(tmp_path, "air", graph, compiled, FeatureInput((2,)))
    raw = np.concatenate([samples, [mean + 50 * std, mean - 50 * std]])
    body = f"for (int i = 0; i < {raw.size}; i++) {{ int8_t code = air_{call}; put(code); }}"
    printed = program_output(export(manifest, tmp_path), body, preamble=f"float raw[] = {{{syntax.numbers(raw)}}};")
    assert printed == load(manifest).firmware_input(raw).tobytes()


def test_the_test_vectors_are_what_tflite_micro_gives_for_every_output(tmp_path):
    n = Layers()
    hidden = n.conv(n(ops.Input((5, 5, 2))))
    graph = Graph((n(ops.Softmax(), n.dense(n.average(hidden))), hidden))
    data = micro.encode(quantize_for_micro(graph, features_for(graph))).data
    (tmp_path / "two.tflite").write_bytes(data)
    result = export(tmp_path / "two.tflite", tmp_path)
    printed = program_output(result, "put(two_test_inputs); put(two_test_outputs_0); put(two_test_outputs_1);")
    inputs = np.frombuffer(printed[:200], np.int8).reshape(4, 50)
    assert len(np.unique(inputs, axis=0)) == result.test_vectors == 4
    assert printed[200:] == b"".join(output.tobytes() for output in run_in_tflite_micro(data, inputs, 2))


def test_samples_reach_the_sources_only_on_request(tmp_path):
    manifest, images = image_set(tmp_path), np.random.default_rng(0).integers(0, 256, (9, 6, 8, 3), np.uint8)

    def samples_in(result):
        pixels = np.frombuffer(program_output(result, "put(pets_test_inputs);"), np.uint8) ^ 128
        return sum(image.tobytes() in pixels.tobytes() for image in images)

    assert (samples_in(export(manifest, tmp_path)), samples_in(export(manifest, tmp_path, data=images))) == (0, 4)


def test_the_self_test_notices_one_wrong_byte_and_a_failed_run(tmp_path):
    interpreter = """
        struct Tensor { struct { char raw[PETS_INPUT_SIZE]; } data; };
        struct Interpreter {
            int spoiled, status; Tensor x, y;
            Tensor *input(int) { return &x; }
            Tensor *output(int) { return &y; }
            int Invoke() {
                for (int i = 0; i < PETS_TEST_COUNT; i++) {
                    if (memcmp(x.data.raw, pets_test_inputs[i], PETS_INPUT_SIZE)) continue;
                    memcpy(y.data.raw, pets_test_outputs[i], PETS_OUTPUT_SIZE);
                    if (i == spoiled) y.data.raw[PETS_OUTPUT_SIZE - 1] ^= 1;
                }
                return status;
            }
        } right = {-1, 0, {}, {}}, wrong = {3, 0, {}, {}}, failing = {-1, 1, {}, {}};
    """
    body = 'printf("%d%d%d", pets_self_test(right), pets_self_test(wrong), pets_self_test(failing));'
    assert program_output(export(image_set(tmp_path), tmp_path), body, ("g++", "-std=c++11"), interpreter) == b"100"


def preprocessed(result, text, *flags):
    command = ["gcc", "-E", "-P", *flags, "-include", result.header, "-"]
    return subprocess.run(command, input=text, capture_output=True, text=True, check=False)


def test_a_recent_library_registers_int8_kernels(tmp_path):
    marker = tmp_path / "tensorflow/lite/micro/tflite_bridge/micro_error_reporter.h"
    marker.parent.mkdir(parents=True)
    marker.touch()
    text = preprocessed(export(image_set(tmp_path), tmp_path), "PETS_REGISTER_OPERATORS(r)", f"-I{tmp_path}").stdout
    assert "AddConv2D(tflite::Register_CONV_2D_INT8())" in text
    assert "AddFullyConnected(tflite::Register_FULLY_CONNECTED_INT8())" in text


@pytest.mark.parametrize(
    ("flags", "compiles"),
    [
        ("", True),
        ("-DCMSIS_NN", False),
        ("-DESP_NN -DPETS_REFERENCE_KERNELS", False),
        ("-DESP_PLATFORM", False),
        ("-DARDUINO", False),
        ("-DARDUINO -DPETS_REFERENCE_KERNELS", True),
    ],
)
def test_an_overlapping_plan_does_not_compile_with_vendor_kernels(tmp_path, flags, compiles):
    outcome = preprocessed(export(image_set(tmp_path, overlap=True), tmp_path), "", *flags.split())
    assert (outcome.returncode == 0, "reference kernels only" in outcome.stderr) == (compiles, not compiles)


def test_the_arena_suits_the_chip_that_the_compiler_shows(tmp_path):
    n = Layers()
    graph = Graph((n.conv(n(ops.Input((12, 12, 32))), 32),))
    (tmp_path / "net.tflite").write_bytes(micro.encode(quantize_for_micro(graph, features_for(graph, 4))).data)
    named = {name: export(tmp_path / "net.tflite", tmp_path, runtime=name).arena_bytes for name in RUNTIMES}
    result = export(tmp_path / "net.tflite", tmp_path)
    chips = {
        "-D__arm__": "cmsis-nn",
        "-DCONFIG_IDF_TARGET": "esp32",
        "-DCONFIG_IDF_TARGET -DCONFIG_IDF_TARGET_ESP32S3": "esp32-s3",
        "": "esp32-s3",
    }
    for flags, name in chips.items():
        assert int(preprocessed(result, "NET_ARENA_BYTES", *flags.split()).stdout.split()[-1]) == named[name]
    assert named["reference"] == named["esp32"] < named["cmsis-nn"] < named["esp32-s3"] / 2


def foreign(folder, *kinds):
    """A chain of operators, whose first takes two inputs."""
    tensors = tuple(
        tflite.Tensor(f"t{n}", (1, 40, 50), "int8", tflite.Quantization.of(0.5)) for n in range(len(kinds) + 2)
    )
    operators = tuple(tflite.Operator(kind, (n + 1,) if n else (0, 1), (n + 2,)) for n, kind in enumerate(kinds))
    (folder / "net.tflite").write_bytes(tflite.dumps(tflite.Model(tensors, operators, (0, 1), (len(kinds) + 1,))))
    return folder / "net.tflite"


def test_a_file_that_only_tflite_micro_runs_is_exported_without_a_self_test(tmp_path):
    path = foreign(tmp_path, "SQUARED_DIFFERENCE", "ABS")
    result = export(path, tmp_path, labels=["a", "b"])
    runtime.Interpreter.from_bytes(path.read_bytes(), arena_size=result.arena_bytes).invoke()
    assert result.operators == ("ABS", "SQUARED_DIFFERENCE") and "no self-test" in result.notes[0]
    body = 'printf("%d %d %d %s", NET_INPUT_1_SIZE, net_encode_input_0(2), NET_TEST_COUNT, net_label(1));'
    assert program_output(result, body) == b"2000 4 0 b"


def test_an_operator_that_tflite_micro_lacks_is_refused(tmp_path):
    with pytest.raises(EdgeDNNError, match="no kernel for SIGN"):
        export(foreign(tmp_path, "ADD", "SIGN"), tmp_path / "c")
    assert not (tmp_path / "c").exists()


def test_each_operator_is_registered_once(tmp_path):
    resolver = 'struct Resolver { void AddConv2D() { puts("conv"); } void AddFullyConnected() { puts("dense"); } };'
    body = 'Resolver resolver; PETS_REGISTER_OPERATORS(resolver); printf("%d", PETS_OPERATOR_COUNT);'
    printed = program_output(export(image_set(tmp_path), tmp_path), body, ("g++", "-std=c++11"), resolver)
    assert printed.split() == [b"conv", b"dense", b"2"]


@pytest.mark.parametrize("kind", ["labelled", "unlabelled", "no manifest"])
def test_the_manual_s_example_compiles_against_the_header(tmp_path, kind):
    """Stand-ins declare what the example uses of TFLite Micro, with the signatures of the real headers."""
    manifest = image_set(tmp_path, labels=LABELS * (kind == "labelled"))
    if kind == "no manifest":
        manifest.unlink()
    result = export(tmp_path / "pets.tflite", tmp_path)
    (example,) = re.findall("```cpp(.*?)```", (Path(__file__).parents[3] / "docs/tflite.md").read_text(), re.DOTALL)
    stand_ins = """
        enum TfLiteStatus { kTfLiteOk };
        struct TfLiteTensor { union { int8_t *int8; char *raw; } data; };
        namespace tflite {
        struct Model;
        struct MicroOpResolver {};
        const Model *GetModel(const void *);
        template <unsigned> struct MicroMutableOpResolver : MicroOpResolver {
            TfLiteStatus AddConv2D(), AddFullyConnected();
        };
        struct MicroInterpreter {
            MicroInterpreter(const Model *, const MicroOpResolver &, uint8_t *, size_t);
            TfLiteStatus AllocateTensors(), Invoke();
            TfLiteTensor *input(size_t), *output(size_t);
        };
        }
    """
    source = "#include <stddef.h>\n#include <stdint.h>\n" + stand_ins + re.sub('#include "tensorflow.*', "", example)
    command = ["g++", "-std=c++17", "-Wall", "-Werror", "-fsyntax-only", "-xc++", "-"]
    subprocess.run(command, input=source.encode(), cwd=result.header.parent, check=True)


@pytest.mark.parametrize(("stored", "codes"), [("uint8", [0, 14, 255]), ("int8", [-128, 14, 127])])
def test_someone_else_s_input_is_encoded_in_its_own_type(tmp_path, stored, codes):
    grid = tflite.Quantization.of(0.5, 10)
    tensors = tflite.Tensor("x", (1, 3), stored, grid), tflite.Tensor("y", (1, 3), "int8", grid)
    model = tflite.Model(tensors, (tflite.Operator("QUANTIZE", (0,), (1,), tflite.Options()),), (0,), (1,))
    (tmp_path / "net.tflite").write_bytes(tflite.dumps(model))
    body = 'printf("%d %d %d", net_encode_input(-999), net_encode_input(2), net_encode_input(999));'
    assert list(map(int, program_output(export(tmp_path / "net.tflite", tmp_path), body).split())) == codes


def test_resolver_methods_are_spelled_as_in_tflite_micro():
    kinds = "DEPTHWISE_CONV_2D AVERAGE_POOL_2D L2_NORMALIZATION PADV2 RELU6 PRELU RESIZE_NEAREST_NEIGHBOR"
    methods = "DepthwiseConv2D AveragePool2D L2Normalization PadV2 Relu6 Prelu ResizeNearestNeighbor"
    assert [METHODS[kind] for kind in kinds.split()] == [f"Add{method}" for method in methods.split()]


@pytest.mark.parametrize("seed", range(8))
def test_the_arena_is_large_enough(tmp_path, seed):
    graph = random_network(seed)
    data = micro.encode(quantize_for_micro(graph, features_for(graph, 8)), overlap=bool(seed % 2)).data
    (tmp_path / "net.tflite").write_bytes(data)
    result = export(tmp_path / "net.tflite", tmp_path)
    runtime.Interpreter.from_bytes(data, arena_size=result.arena_bytes).invoke()


def test_published_models_export_with_an_arena_that_is_enough_and_not_lavish(corpus, tmp_path):
    for path in sorted(set((corpus / "tflite").glob("*.tflite")) - {corpus / "tflite" / "kws_float32.tflite"}):
        result = export(path, tmp_path, runtime="reference")
        runtime.Interpreter.from_bytes(path.read_bytes(), arena_size=result.arena_bytes).invoke()
        with pytest.raises(RuntimeError):
            runtime.Interpreter.from_bytes(path.read_bytes(), arena_size=int(result.arena_bytes * 0.9) - 2048)


@pytest.mark.parametrize(
    ("name", "prefix"),
    [
        ("3 cats (v0.25)", "model_3_cats_v0_25"),
        ("Café-Crème", "cafe_creme"),
        ("猫狗", "u732b_u72d7"),
        ("???", "model"),
        ("stdint", "stdint"),
        ("int", "int"),
    ],
)
def test_any_name_gives_valid_c(tmp_path, name, prefix):
    result = export(image_set(tmp_path, name), tmp_path / "c")
    assert result.prefix == prefix
    assert program_output(result, f"put({prefix}_tflite[4]);", ("gcc", "-std=c11", "-I.")) == b"T"


def test_the_command_finds_the_manifest_and_warns_of_overlap(tmp_path, monkeypatch):
    image_set(tmp_path, overlap=True)
    monkeypatch.chdir(tmp_path)
    result = CliRunner().invoke(main, ["export", "-o", "c", "--name", "cam", "--json"])
    assert json.loads(result.stdout)["operators"] == ["CONV_2D", "FULLY_CONNECTED"]
    assert "reference kernels only" in result.stderr
    assert "reference kernels only" in (tmp_path / "c" / "cam_model.h").read_text()
    assert "Arena" in CliRunner().invoke(main, ["export", "pets.tflite"]).stdout


def test_a_damaged_file_is_explained_and_nothing_is_written(tmp_path):
    (tmp_path / "bad.tflite").write_bytes(b"\xff\xff\xff\x7fTFL3" + bytes(40))
    result = CliRunner().invoke(main, ["export", str(tmp_path / "bad.tflite"), "-o", str(tmp_path / "c")])
    assert result.exit_code == 1
    assert "bad.tflite" in result.stderr
    assert not (tmp_path / "c").exists()


def test_a_kmodel_is_pointed_to_deploy(tmp_path):
    kmodel = converted.line(tmp_path).with_name("model.kmodel")
    refusal = CliRunner().invoke(main, ["export", str(kmodel)]).stderr
    assert "edgednn deploy" in refusal and "leave out" not in refusal
