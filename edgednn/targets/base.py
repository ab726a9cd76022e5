"""The interface of a target."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

import firmware_sim
from edgednn.inputs.base import Feed, Input
from edgednn.manifest import Layout
from edgednn.options import Options
from edgednn.outputs.base import Output, Tensor
from firmware_sim.model import Model, Port

if TYPE_CHECKING:
    from edgednn.graph import Graph
    from edgednn.targets.costs import Costs
    from edgednn.targets.verdict import Verdict


@dataclass(frozen=True)
class Compiled:
    data: bytes
    layout: Layout
    # Bytes of working memory beside the file: a kmodel's main memory, TFLite Micro's estimated arena.
    ram: int
    # Choices that the user should hear of, such as why a kmodel is v4.
    notes: tuple[str, ...] = ()


@dataclass(frozen=True)
class Section:
    """A table of supported layers."""

    # A target's name, or "reader".
    topic: str
    title: str
    headings: tuple[str, ...]
    rows: tuple[tuple[str, ...], ...]
    notes: tuple[str, ...] = ()


class Signature(Protocol):
    """What a model takes and gives."""

    @property
    def input(self) -> Input: ...

    @property
    def outputs(self) -> tuple[Output, ...]: ...

    @property
    def labels(self) -> tuple[str, ...]: ...


class Target(ABC):
    """Its methods import the compiler when they need it, so that running a model does not wait for that."""

    name: str
    title: str
    suffix: str
    # The command that takes its files to a device.
    command: str
    # The options that name a device for it to fit, and the others that only its file can meet.
    device_options: tuple[str, ...] = ()
    format_options: tuple[str, ...] = ()
    # What its estimates of time assume.
    clock: str
    # Its firmware holds images as channel planes.
    planar: bool = False
    # Its files are also source models for the other targets.
    is_source: bool = False

    @abstractmethod
    def compile(self, feed: Feed, outputs: tuple[Output, ...], options: Options) -> Compiled: ...

    def rehearse(self, feed: Feed, outputs: tuple[Output, ...], options: Options) -> Compiled:
        """A file of about the size of `compile`'s, or its refusal. It need not compute anything useful."""
        return self.compile(feed, outputs, options)

    @abstractmethod
    def verdict(self, data: bytes, model: Signature, options: Options) -> "Verdict":
        """Whether the file fits the device that the options name."""

    @abstractmethod
    def costs(self, data: bytes, model: Signature, layout: Layout | None, source: "Graph | None") -> "Costs": ...

    def on_device(self, data: bytes, costs: "Costs", options: Options) -> "Costs":
        """The costs, with whatever can be measured on the device that the options name."""
        return costs

    @abstractmethod
    def unpack(self, path: Path, content: bytes) -> bytes | None:
        """The model in a user's file. None if the file is not for this target."""

    def load(self, data: bytes) -> Model:
        return firmware_sim.load(data)

    def tensors(self, firmware: Model, data: bytes) -> list[Tensor]:
        """What someone else's file shows of its results."""
        return [Tensor(f"output {number}", port.shape or (1,)) for number, port in enumerate(firmware.outputs)]

    def first_bytes(self, firmware: Model, data: bytes) -> Port:
        """What someone else's file quantizes a float input to, if that is all it does with it. Otherwise the input."""
        return firmware.input

    def caveats(self, model: Signature) -> Iterable[str]:
        return ()

    def findings(self, data: bytes) -> list[str]:
        """What would make the file unsafe on a device."""
        return []

    def packaging(self, path: Path, data: bytes) -> Iterable[str]:
        """What a device makes of the form in which the file holds the model `data`."""
        return ()

    def objection(self, path: Path, data: bytes) -> str | None:
        """Why a file of its format is only a source, which has yet to be converted."""
        return None

    def support(self) -> tuple[Section, ...]:
        return ()

    def demands(self, options: Options) -> list[str]:
        """The options given that only its file can meet, as the command line spells them."""
        return [
            f"--{name.replace('_', '-')}"
            for name in self.device_options + self.format_options
            if getattr(options, name)
        ]
