"""How the processes of one trainer agree. Rank 0 alone talks to the coordinator."""

import sys
from datetime import timedelta
from typing import Any, Protocol


class Ranks(Protocol):
    """Every rank makes the same calls in the same order, and each call may take as long as a checkpoint does."""

    @property
    def rank(self) -> int: ...

    def broadcast(self, value: Any) -> Any:
        """Returns rank 0's value, which can be pickled."""

    def any(self, flag: bool) -> bool:
        """Waits for every rank, and returns whether any gave True."""


class OneRank:
    rank = 0

    def broadcast(self, value: Any) -> Any:
        return value

    def any(self, flag: bool) -> bool:
        return flag


class TorchRanks:
    """All of torch.distributed's ranks, in a Gloo group of our own: a wait in NCCL would spin a GPU, and time out."""

    def __init__(self) -> None:
        self._torch = sys.modules["torch"]
        self._group = self._torch.distributed.new_group(backend="gloo", timeout=timedelta(days=7))
        self.rank: int = self._torch.distributed.get_rank()

    def broadcast(self, value: Any) -> Any:
        values = [value]
        self._torch.distributed.broadcast_object_list(values, src=0, group=self._group)
        return values[0]

    def any(self, flag: bool) -> bool:
        count = self._torch.tensor([int(flag)], device="cpu")
        self._torch.distributed.all_reduce(count, group=self._group)
        return bool(count.item())


def find_ranks() -> Ranks:
    distributed = sys.modules.get("torch.distributed")
    is_distributed = distributed and distributed.is_available() and distributed.is_initialized()
    return TorchRanks() if distributed and is_distributed and distributed.get_world_size() > 1 else OneRank()
