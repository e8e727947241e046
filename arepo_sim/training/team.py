"""The processes of one training run, as `torchrun` starts them. Without it, a team is one."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import torch
from torch import Tensor, distributed

from arepo_sim.plant import check_device


def leads() -> bool:
    """Whether this process is the one that keeps the run's folder and reports."""
    return os.environ.get("RANK", "0") == "0" or not distributed.is_torchelastic_launched()


@dataclass(frozen=True)
class Team:
    """Lets `size` processes learn as one. The leader, of rank 0, keeps the run's folder."""

    device: str
    rank: int = 0
    size: int = 1

    def share(self, content: bytes) -> bytes:
        """The leader's `content`, in every process."""
        if self.size == 1:
            return content
        length = torch.tensor(len(content), device=self.device)
        distributed.broadcast(length, 0)
        buffer = bytearray(content if self.rank == 0 else int(length))
        shared = torch.frombuffer(buffer, dtype=torch.uint8).to(self.device)
        distributed.broadcast(shared, 0)
        return shared.numpy(force=True).tobytes()

    @torch.no_grad()
    def average(self, tensors: Iterable[Tensor]) -> None:
        """Replace each of `tensors` by its mean over the processes, in one exchange."""
        if self.size == 1:
            return
        tensors = list(tensors)
        flat = torch.cat([tensor.flatten() for tensor in tensors]) / self.size
        distributed.all_reduce(flat)
        for tensor, mean in zip(tensors, flat.split([t.numel() for t in tensors]), strict=True):
            tensor.copy_(mean.view_as(tensor))


@contextmanager
def join_team(device: str) -> Iterator[Team]:
    """With the device "cuda", each process on a host takes the GPU of its own number."""
    launched = distributed.is_torchelastic_launched()
    if launched and device == "cuda":
        device = f"cuda:{os.environ['LOCAL_RANK']}"
    check_device(device)
    if not launched:
        yield Team(device)
        return
    if device != "cpu":
        torch.cuda.set_device(device)
    distributed.init_process_group("gloo" if device == "cpu" else "nccl")
    try:
        yield Team(device, distributed.get_rank(), distributed.get_world_size())
    finally:
        distributed.destroy_process_group()
