"""Compilers. Each target has `lower(graph)`, `rules(graph)` and `encode(quantized)`; the pipeline joins them."""

from dataclasses import dataclass

from edgednn.manifest import Layout


@dataclass(frozen=True)
class Compiled:
    data: bytes
    layout: Layout
    # Bytes of working memory beside the file: a kmodel's main memory, TFLite Micro's estimated arena.
    ram: int
    # Choices that the user should hear of, such as why a kmodel is v4.
    notes: tuple[str, ...] = ()
