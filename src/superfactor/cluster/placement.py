"""Assignment of shards to workers."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from superfactor.parallel import split_range
from superfactor.training.shards import Selection, Shard
from superfactor.training.ubm import FrameSample


@dataclass(eq=False)
class Slot:
    """The shards of one thread. It outlives its worker, so the summation order is fixed."""

    #: Its position in a sum. A worker's slots are adjacent, and are added before any transfer.
    rank: tuple[str, int]
    #: The worker that owns the thread, and the one that runs its tasks: another if the owner died.
    owning_worker: str
    worker: str


@dataclass
class Placement:
    """Assigns each shard to a slot on first use, and keeps it where its statistics are cached."""

    slots: list[Slot] = field(default_factory=list)
    slots_by_key: dict[str, Slot] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.slots)

    def update_workers(self, thread_counts: Mapping[str, int]) -> None:
        """Reassign the slots of dead workers to new `thread_counts`, and add slots for the rest."""
        workers = sorted(thread_counts)
        slot_counts = Counter(slot.owning_worker for slot in self.slots)
        orphans = [slot for slot in self.slots if slot.owning_worker not in thread_counts]
        free_threads = [
            (thread, address)
            for address in workers
            for thread in range(slot_counts[address], thread_counts[address])
        ]
        for _, worker in sorted(free_threads):
            if orphans:
                slot = orphans.pop(0)
                slot.owning_worker = slot.worker = worker
            else:
                self.slots.append(Slot((worker, len(self.slots)), worker, worker))
        for index, slot in enumerate(orphans):
            if slot.worker not in thread_counts:
                slot.worker = workers[index % len(workers)]

    def assign_slot(self, item: object, index: int) -> Slot | None:
        """Return the slot of `item` at `index` in a pass, or None if any worker can run it."""
        shard = item[0] if _is_batch(item) and isinstance(item, tuple) else item
        shard = shard.shard if isinstance(shard, Selection) else shard
        if not isinstance(shard, Shard | FrameSample):
            return None
        return self.slots_by_key.setdefault(shard.key, self.slots[index % len(self)])

    def partition_items(self, items: Sequence[Any]) -> list[tuple[Slot, list[Any]]]:
        """Return the `items` that each slot sums, with the slots in a fixed order."""
        # A batch of selections only saves additions, so its selections can be rebatched by slot.
        batch_size = max(map(len, items)) if all(map(_is_batch, items)) else 0
        terms_by_slot: dict[Slot, list[Any]] = {}
        for index, term in enumerate(
            [selection for batch in items for selection in batch] if batch_size else items
        ):
            slot = self.assign_slot(term, index) or self.slots[index % len(self)]
            terms_by_slot.setdefault(slot, []).append(term)
        return [
            (
                slot,
                [tuple(terms[part]) for part in split_range(len(terms), batch_size)]
                if batch_size
                else terms,
            )
            for slot, terms in sorted(terms_by_slot.items(), key=lambda entry: entry[0].rank)
        ]


def _is_batch(item: object) -> bool:
    return (
        isinstance(item, tuple)
        and bool(item)
        and all(isinstance(selection, Selection) for selection in item)
    )
