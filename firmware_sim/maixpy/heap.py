"""The board's two heaps, as ledgers of who holds how much. Fragmentation is not modelled."""

import gc
from collections import Counter
from collections.abc import Callable

from firmware_sim.board.budget import Budget


class HeapBlock:
    """Held memory. It goes back to its heap when the last reference to it goes."""

    def __init__(self, ledger: Counter[str], purpose: str, size: int) -> None:
        self._ledger, self._purpose, self.size = ledger, purpose, size
        ledger[purpose] += size

    def __del__(self) -> None:
        self.free()

    def free(self) -> None:
        self._ledger[self._purpose] -= self.size
        self.size = 0


class Heap:
    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self._ledger: Counter[str] = Counter()
        self.peak = self.use

    @property
    def use(self) -> Budget:
        return Budget(self.capacity, dict(+self._ledger))

    @property
    def free(self) -> int:
        return self.capacity - self._ledger.total()

    def take(self, purpose: str, size: int) -> HeapBlock | None:
        if size > self.free:
            return None
        block = HeapBlock(self._ledger, purpose, size)
        if self._ledger.total() > self.peak.used:
            self.peak = self.use
        return block


class CollectedHeap(Heap):
    """Python's heap. Finalisers run as late as on the board: when garbage has filled it, or on request."""

    def __init__(self, capacity: int) -> None:
        super().__init__(capacity)
        self.finalisers: list[Callable[[], None]] = []
        self._untouched = capacity

    def take(self, purpose: str, size: int) -> HeapBlock | None:
        if size > self.free:
            gc.collect()  # blocks held only by reference cycles
        if size > self._untouched:
            self.collect()
        block = super().take(purpose, size)
        self._untouched -= block.size if block else 0
        return block

    def collect(self) -> None:
        for finalise in self.finalisers:
            finalise()
        self._untouched = self.free
