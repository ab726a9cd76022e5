"""The Kendryte K210 under MaixPy."""

import math
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, cast

from edgednn.inputs.base import Feed
from edgednn.manifest import Layout
from edgednn.options import Options
from edgednn.outputs.base import Ending, Output, Tensor
from edgednn.targets.base import Compiled, Section, Signature, Target
from firmware_sim import FirmwareError, k210
from firmware_sim.board.profiles import QVGA
from firmware_sim.formats import files
from firmware_sim.k210.timing import CLOCK_HZ
from firmware_sim.model import Model

if TYPE_CHECKING:
    from edgednn.graph import Graph
    from edgednn.targets.costs import Costs
    from edgednn.targets.verdict import Verdict


class K210Target(Target):
    name, title, suffix, command = "k210", "K210", ".kmodel", "deploy"
    device_options, format_options = ("board", "firmware"), ("kmodel_version",)
    clock = f"at {CLOCK_HZ / 1e6:.0f} MHz"
    planar = True

    def compile(self, feed: Feed, outputs: tuple[Output, ...], options: Options) -> Compiled:
        from edgednn.targets.k210.compiler import compile_kmodel

        return compile_kmodel(feed, outputs, options.kmodel_version)

    def rehearse(self, feed: Feed, outputs: tuple[Output, ...], options: Options) -> Compiled:
        from edgednn.targets.k210.compiler import lower_feed, rehearse

        return rehearse(lower_feed(feed, outputs), options.kmodel_version)

    def verdict(self, data: bytes, model: Signature, options: Options) -> "Verdict":
        from edgednn.targets.k210.footprint import Footprint, board_and_firmware

        board, firmware = board_and_firmware(options.board, options.firmware)
        return Footprint.of(data, model, board).verdict(firmware)

    def costs(self, data: bytes, model: Signature, layout: Layout | None, source: "Graph | None") -> "Costs":
        from edgednn.targets.k210.costs import kmodel_costs

        return kmodel_costs(data, layout, source)

    def on_device(self, data: bytes, costs: "Costs", options: Options) -> "Costs":
        from edgednn.targets.k210.costs import counted_in
        from edgednn.targets.k210.footprint import board_and_firmware

        firmware = board_and_firmware(options.board, options.firmware)[1]
        return counted_in(firmware.image, data, costs) if firmware.image and costs.format in firmware.formats else costs

    def unpack(self, path: Path, content: bytes) -> bytes | None:
        """Content decides. A file that is no kmodel is left to others, unless it claims to be one."""
        try:
            return bytes(files.find_kmodel(content)[1])
        except FirmwareError:
            if files.is_kmodel(content) or (
                path.suffix.lower() in files.KMODEL_SUFFIXES and not files.is_tflite(content)
            ):
                raise
        return None

    def tensors(self, firmware: Model, data: bytes) -> list[Tensor]:
        """A kmodel's outputs are flat. One as large as the last KPU map has that map's shape, as MaixPy assumes."""
        kmodel = cast(k210.K210Model, firmware)
        last = kmodel.last_kpu_map
        grid = (last.channels, last.height, last.width) if last and last.height * last.width > 1 else ()
        softmax = len(kmodel.outputs) == 1 and type(kmodel.file.layers[-1]).__name__ == "Softmax"
        ending: Ending | None = "softmax" if softmax else None
        shapes = (grid if grid and math.prod(grid) == math.prod(port.shape) else port.shape for port in kmodel.outputs)
        return [Tensor(f"output {number}", shape, ending) for number, shape in enumerate(shapes)]

    def caveats(self, model: Signature) -> Iterator[str]:
        (height, width, _), (frame_width, frame_height) = model.input.image_shape or (0, 0, 0), QVGA
        if height > frame_height or width > frame_width:
            yield (
                f"A K210 board's camera gives images {frame_height} high and {frame_width} wide. The script of "
                "edgednn deploy enlarges them for this model, which costs memory and adds no detail."
            )
        for output in model.outputs:
            yield from output.maixpy_caveats

    def findings(self, data: bytes) -> list[str]:
        return list(map(str, k210.check(data, strict=True)))

    def packaging(self, path: Path, data: bytes) -> Iterable[str]:
        from edgednn.targets.k210.packaging import remarks

        return remarks(path, data)

    def support(self) -> tuple[Section, ...]:
        from edgednn.targets.k210.support import table

        return (table(self.name, self.title),)


K210 = K210Target()
