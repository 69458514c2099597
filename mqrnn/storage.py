"""A model on disk: one safetensors file, with its JSON description in the header. Nothing in it is code."""

import json
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from mqrnn.errors import InputError
from mqrnn.files import write_atomically

FORMAT = 1


def write_model(path: Path, description: dict[str, Any], tensors: dict[str, Tensor]) -> None:
    header = {"mqrnn": json.dumps({"format": FORMAT, **description})}
    plain = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    path.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(path, lambda draft: save_file(plain, draft, header))


def read_model(path: Path) -> tuple[dict[str, Any], dict[str, Tensor]]:
    try:
        with safe_open(path, "pt") as file:
            description = json.loads((file.metadata() or {})["mqrnn"])
            tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
    except (OSError, SafetensorError, KeyError) as error:
        raise InputError(f"{path} is not a saved mqrnn model: {error}") from None
    if description["format"] > FORMAT:
        raise InputError(f"{path} has model format {description['format']}, from a newer mqrnn; upgrade to load it")
    return description, tensors
