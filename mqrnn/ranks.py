"""Data-parallel training under torchrun. In a lone process nothing here does anything."""

import os
from datetime import timedelta
from typing import TypeVar

import torch
from torch import Tensor, distributed

T = TypeVar("T")
PATIENCE = timedelta(hours=12)  # the other ranks wait while the first forecasts and publishes


def join() -> None:
    """Join the group that torchrun describes, if it started this process."""
    if int(os.environ.get("WORLD_SIZE", "1")) > 1 and not _joined():
        if torch.cuda.is_available():
            torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
        if os.environ["WORLD_SIZE"] == os.environ.get("LOCAL_WORLD_SIZE"):
            os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")
        distributed.init_process_group("cpu:gloo,cuda:nccl" if torch.cuda.is_available() else "gloo", timeout=PATIENCE)


def rank() -> int:
    return distributed.get_rank() if _joined() else 0


def count() -> int:
    return distributed.get_world_size() if _joined() else 1


def agree(value: T) -> T:
    """The first rank's `value`, so that all ranks take the same turn."""
    box = [value]
    if _joined():
        distributed.broadcast_object_list(box, device=torch.device("cpu"))
    return box[0]


def average(tensors: list[Tensor]) -> None:
    """Give each of `tensors` its mean over the ranks, in one exchange."""
    if _joined():
        flat = torch.cat([tensor.flatten() for tensor in tensors]) / count()
        distributed.all_reduce(flat)
        for tensor, mean in zip(tensors, torch.split(flat, [tensor.numel() for tensor in tensors]), strict=True):
            tensor.copy_(mean.view(tensor.shape))


def _joined() -> bool:
    return distributed.is_available() and distributed.is_initialized()
