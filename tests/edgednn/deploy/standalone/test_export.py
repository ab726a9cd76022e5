"""`export --standalone` as users meet it: names, labels, two models in one program, packages and estimates."""

import json
import re
import zipfile
from dataclasses import replace

import numpy as np
import pytest

import edgednn
from edgednn.errors import EdgeDNNError
from firmware_sim.formats import tflite
from tests.support.c_programs import HAS_CROSS_COMPILER, CortexM, call, run_on_host
from tests.support.converted import cli, line
from tests.support.micro_cases import residual_model, samples_for
from tests.support.micro_networks import Network

needs_cross_compiler = pytest.mark.skipif(not HAS_CROSS_COMPILER, reason="needs arm-none-eabi-gcc")
AWKWARD = ['*/ #error "', "??/", "né\\", "%s\n", "e", "f", "g", "h"]


def saved(model, path):
    path.write_bytes(tflite.dumps(model))
    return path


@pytest.fixture
def classifier(tmp_path):
    model = residual_model()
    for tensor in model.tensors:
        object.__setattr__(tensor, "name", '*/ #error "\\\n??/')
    return saved(model, tmp_path / "my model.tflite")


def test_two_models_share_a_program_and_users_text_stays_text(tmp_path, classifier):
    first = edgednn.export(classifier, tmp_path, "Pets", AWKWARD, standalone=True)
    second = edgednn.export(manifest := line(tmp_path), tmp_path, "time", standalone=True)
    main = """#include <stdio.h>
    #include "Pets.h"
    #include "time_model.h"
    int main(void) {
        const float x[] = {-1e30f, 4.2f, 1e30f};
        for (int i = 0; i < 3; ++i) {
            time_model_set_values(x + i);
            time_model_run();
            if (!Pets_self_test()) return 1;
            printf("%f|", time_model_value(0, 0));
        }
        for (int i = -1; i <= PETS_LABEL_COUNT; ++i) printf("%s|", Pets_label(i));
        return Pets_output(1) != NULL;
    }"""

    fields = run_on_host(tmp_path, main, first.source, second.source).decode().split("|")

    (expected,) = edgednn.load(manifest, "tflite").predict(np.array([[-1e30], [4.2], [1e30]], np.float32))
    np.testing.assert_allclose(list(map(float, fields[:3])), expected.ravel(), atol=1e-4)
    assert fields[3:] == ["", *AWKWARD, "", ""]


def test_no_name_makes_a_function_clash_with_a_private_one(tmp_path, classifier):
    result = edgednn.export(classifier, tmp_path, "net", standalone=True)
    endings = tuple(set(re.findall(r"\bnet(_\w+)\(", result.header.read_text())))
    functions = re.findall(
        r"^(?:static|HELPER|ON_DEMAND|LAYER) [^=(]*?(\w+)\(", result.source.read_text(), re.MULTILINE
    )

    assert "_value" in endings
    assert functions
    assert not [name for name in functions if name.endswith(endings)]


@pytest.mark.parametrize("real", [False, True])
def test_the_self_test_notices_a_wrong_kernel(tmp_path, classifier, real):
    shape = edgednn.load(classifier).firmware.input.shape
    data = np.random.default_rng(0).integers(0, 256, (6, *shape), np.uint8) if real else None
    source = edgednn.export(classifier, tmp_path, "net", standalone=True, data=data).source
    main = '#include <stdio.h>\n#include "net.h"\nint main(void) { return printf("%d", net_self_test()) < 0; }'
    assert run_on_host(tmp_path, main, source, flags=[]) == b"1"

    source.write_text(source.read_text().replace("weights += 4", "weights += 0"))

    assert run_on_host(tmp_path, main, source, flags=[]) == b"0"


def test_samples_stand_in_the_source_only_on_request(tmp_path):
    manifest, data = line(tmp_path), np.array([[0.0], [20.0]], np.float32)
    codes = ", ".join(map(str, edgednn.load(manifest, "tflite").firmware_input(data).ravel()))

    plain, real = (
        edgednn.export(manifest, tmp_path, name, standalone=True, data=data if name == "b" else None) for name in "ab"
    )

    assert codes in real.source.read_text()
    assert codes not in plain.source.read_text()
    assert real.flash_bytes == plain.flash_bytes + 2


@pytest.mark.parametrize(("kind", "hint"), [("ABS", "without --standalone"), ("TILE", "no kernel for TILE")])
def test_an_operator_beyond_the_simulator_is_refused_with_a_way_out(tmp_path, kind, hint):
    n = Network(0)
    n.pointwise("RELU", n.tensor((1, 4), n.lively("NONE")))
    model = n.model()
    path = saved(replace(model, operators=(replace(model.operators[0], kind=kind),)), tmp_path / "net.tflite")

    with pytest.raises(EdgeDNNError, match=hint):
        edgednn.export(path, tmp_path, standalone=True)


ARDUINO = """#include <cstdint>
#include <iostream>
struct {
    void begin(int) {}
    explicit operator bool() { return true; }
    void print(const char *text) { std::cout << text; }
    void println(const char *text) { std::cout << text << "\\n"; }
    void println(float number, int) { std::cout << number << "\\n"; }
} Serial;
unsigned long micros() { return 0; }
unsigned long millis() { return 0; }
void delay(int) {}
#include "net/examples/net_example/net_example.ino"
int main() { setup(); loop(); }
"""


def test_an_arduino_library_runs_its_example(tmp_path, classifier):
    for labels in AWKWARD[::-1], list("abcdefgh"):
        result = edgednn.export(classifier, tmp_path / "out", "net", labels, package="arduino")
    assert list((tmp_path / "out").iterdir()) == list(result.files) == [tmp_path / "out/net.zip"]
    zipfile.ZipFile(result.files[0]).extractall(tmp_path)
    (tmp_path / "main.cpp").write_text(ARDUINO)

    call("gcc", "-c", tmp_path / "net/src/net.c", "-o", tmp_path / "net.o")
    sources = tmp_path / "main.cpp", tmp_path / "net.o"
    call("g++", "-Wall", "-Wextra", "-Werror", "-I", tmp_path / "net/src", *sources, "-o", tmp_path / "main")

    passed, _, best, label = call(tmp_path / "main").decode().splitlines()
    assert passed == "self-test passed"
    assert label.startswith(labels[int(best.removeprefix("class: "))] + ": 0.")
    assert "name=net\n" in (tmp_path / "net/library.properties").read_text()


def test_an_esp_idf_component_runs_its_example(tmp_path):
    printed = cli("export", line(tmp_path), "--package", "esp-idf", "--name", "net", "-o", tmp_path, "--json").output
    sources = json.loads(printed)["source"], tmp_path / "net/examples/run/main/main.c"
    (tmp_path / "freertos").mkdir()
    (tmp_path / "esp_timer.h").write_text("#define esp_timer_get_time() 0\n")
    (tmp_path / "freertos/FreeRTOS.h").write_text("#include <stdlib.h>\n")
    (tmp_path / "freertos/task.h").write_text("#define vTaskDelay(ticks) exit(0)\n")
    main = "void app_main(void);\nint main(void) { app_main(); }"

    lines = run_on_host(tmp_path, main, *sources, flags=["-I", tmp_path, "-I", tmp_path / "net/include"])

    passed, _, value = lines.decode().splitlines()
    assert passed == "self-test passed"
    assert float(value.removeprefix("output 0: ")) == pytest.approx(10, abs=0.5)
    assert 'SRCS "net.c" INCLUDE_DIRS "include"' in (tmp_path / "net/CMakeLists.txt").read_text()


def test_an_edited_source_is_kept(tmp_path, classifier):
    (tmp_path / "my_model.c").write_text("mine")

    output = cli("export", classifier, "--standalone", "-o", tmp_path).output

    assert (tmp_path / "my_model.c.1.bak").read_text() == "mine"
    assert "my_model.c.1.bak" in output
    assert "one static buffer" in output


@pytest.mark.parametrize(
    ("options", "message"), [({"package": "mbed"}, "Choose arduino or esp-idf"), ({"anchors": (1, 1)}, "--standalone")]
)
def test_options_that_cannot_be_met(tmp_path, classifier, options, message):
    with pytest.raises(EdgeDNNError, match=message):
        edgednn.export(classifier, tmp_path, **options)


def small_resnet():
    n = Network(7, extreme=False)
    x = n.conv(n.tensor((1, 24, 24, 3), n.lively("RELU")), 16)
    x = n.pointwise("ADD", x, n.conv(n.conv(x, 16), 16, activation="NONE"), activation="RELU")
    x = n.conv(n.conv(n.pad(x, (0, 1), (0, 1)), stride=2, padding="VALID"), 24, (1, 1))
    n.dense(n.pool(x, "MAX_POOL_2D", (2, 2), 2), 10)
    return n.model()


def test_a_verdict_says_when_only_stand_alone_c_fits(tmp_path):
    path = saved(small_resnet(), tmp_path / "net.tflite")
    needed = edgednn.export(path, tmp_path, standalone=True).ram_bytes

    enough, short = (edgednn.inspect(path, target="tflite", ram=ram).files[0].verdict for ram in (needed, needed - 1))

    assert not enough.fits
    assert "--standalone" in enough.summary
    assert "--standalone" not in short.summary


@needs_cross_compiler
def test_estimates_hold_on_a_cortex_m4(tmp_path):
    path = saved(model := small_resnet(), tmp_path / "net.tflite")
    result = edgednn.export(path, tmp_path, standalone=True)
    chip = CortexM(result.source)

    instructions, stack = chip.profile(samples_for(model)[-1])

    assert result.instructions == pytest.approx(instructions.total(), rel=0.15)
    assert result.flash_bytes == pytest.approx(chip.flash_bytes, rel=0.15)
    assert result.buffer_bytes <= chip.static_bytes + stack <= result.ram_bytes
    (file,) = edgednn.inspect(path, target="tflite").files
    assert (file.standalone.instructions, file.milliseconds) == (result.instructions, result.milliseconds)
    assert sum(layer.milliseconds.typical for layer in file.layers) == pytest.approx(file.milliseconds.typical)
    assert 0 < result.flash_bytes - sum(layer.flash_bytes for layer in file.layers) < 4096
    assert max(layer.live_bytes["C buffer"] for layer in file.layers) <= result.buffer_bytes
