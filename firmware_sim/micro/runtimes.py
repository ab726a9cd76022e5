"""The builds of TFLite Micro that users have: what each computes rightly, and whose scratch it needs."""

from dataclasses import dataclass
from typing import NamedTuple

from firmware_sim.formats.tflite import Model
from firmware_sim.micro import scratch
from firmware_sim.micro.arena import Arena, arena
from firmware_sim.micro.forms import Form, exposes_options, form_of

_METADATA = "edgednn_runtime"


class Kernels(NamedTuple):
    title: str
    scratch: scratch.Scratch
    # A condition for C's preprocessor, which holds on chips that run either these kernels or the reference ones.
    chips: str = ""


_REFERENCE = Kernels("the reference kernels", scratch.reference)
_CMSIS_NN = Kernels("CMSIS-NN", scratch.cmsis_nn, "defined(__arm__) && !defined(__ARM_FEATURE_MVE)")
_HELIUM = Kernels("Helium (Cortex-M55, M85)", scratch.helium, "defined(__ARM_FEATURE_MVE)")
_ESP_NN = Kernels(
    "ESP-NN",
    scratch.esp_nn,
    "defined(CONFIG_IDF_TARGET) && !defined(CONFIG_IDF_TARGET_ESP32S3) && !defined(CONFIG_IDF_TARGET_ESP32P4)",
)
_ESP32_S3 = Kernels("an ESP32-S3", scratch.esp32_s3)


@dataclass(frozen=True)
class Runtime:
    name: str
    # Those that every release of it gets right, since users seldom know their release.
    forms: frozenset[Form]
    # Its arena is the largest that one of these needs.
    kernels: tuple[Kernels, ...]
    # These need so much more on a few chips that their figures are given apart.
    hungrier: tuple[Kernels, ...] = ()
    # Vela keeps a plan that it finds although it renumbers the tensors, and the runtime then refuses the file.
    takes_offline_plan: bool = True

    def arena(self, model: Model) -> Arena:
        return max((arena(model, scratch=each.scratch) for each in self.kernels), key=lambda each: each.total)

    def misread(self, model: Model) -> list[Form]:
        """The model's forms that it may get wrong."""
        found = {form_of(model.tensors, operator) for operator in model.operators}
        found |= {Form.EXPOSED_OPTIONS} if exposes_options(model.operators) else set()
        return [form for form in Form if form in found and form not in self.forms]

    @property
    def metadata(self) -> dict[str, bytes]:
        return {} if self is ANY else {_METADATA: self.name.encode()}


_WRONG_ONLY_ON_ESP = frozenset({Form.LONG_INNER_SOFTMAX, Form.EXPOSED_OPTIONS})
ANY = Runtime("any", frozenset(), (_REFERENCE, _CMSIS_NN, _ESP_NN), (_HELIUM, _ESP32_S3))
# The current release.
REFERENCE = Runtime("reference", frozenset(Form), (_REFERENCE,))
RUNTIMES = {
    runtime.name: runtime
    for runtime in (
        ANY,
        REFERENCE,
        Runtime("cmsis-nn", _WRONG_ONLY_ON_ESP, (_CMSIS_NN,), (_HELIUM,)),
        Runtime("esp32", frozenset({Form.FIVE_AXIS_TRANSPOSE}), (_ESP_NN,)),
        Runtime("esp32-s3", frozenset({Form.FIVE_AXIS_TRANSPOSE}), (_ESP32_S3,)),
        Runtime("ethos-u", _WRONG_ONLY_ON_ESP | {Form.MEAN}, (_HELIUM,), takes_offline_plan=False),
    )
}


def written_for(model: Model) -> Runtime:
    return RUNTIMES.get(model.metadata.get(_METADATA, b"").decode(errors="replace"), ANY)
