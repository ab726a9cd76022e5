"""Memory planning: sizes and lifetimes in, offsets out. It knows no graph and no target."""

from edgednn.memory.blocks import Block, Group, Overlap, Peak, covered, peak
from edgednn.memory.placement import Plan, plan

__all__ = ["Block", "Group", "Overlap", "Peak", "Plan", "covered", "peak", "plan"]
