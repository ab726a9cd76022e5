"""Memory planning: sizes and lifetimes in, offsets out. It knows no graph and no target."""

from edgednn.memory.blocks import Group, LiveBlock, Overlap, Peak, covered, peak
from edgednn.memory.placement import Plan, plan

__all__ = ["Group", "LiveBlock", "Overlap", "Peak", "Plan", "covered", "peak", "plan"]
