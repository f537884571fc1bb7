"""The one entry that each module adds to a `state_dict`: compressed JSON in a byte tensor.

A tensor passes through `weights_only=True`, safetensors and loops over a `state_dict`, as a dict would not.
"""

import json
import zlib
from typing import Any

import numpy as np
from torch import Tensor

from ..symmetry import Representation
from ..symmetry.matrices import Array, gaussian

FORMAT_VERSION = 1
KEY = "_extra_state"

Record = dict[str, Any]


def fingerprint(rep: Representation) -> list[float]:
    """The size, and `u @ rep(g) @ v` for each generator `g` and fixed generic vectors `u` and `v`."""
    u, v = gaussian(2, rep.size) / max(rep.size, 1) ** 0.25
    generators = range(len(rep.symmetry.generators))
    return [rep.size] + [float(u @ rep.transform([f.images[k] for f in rep.fields], v)) for k in generators]


def same_symmetry(first: list[float], second: list[float]) -> bool:
    return len(first) == len(second) and np.allclose(first, second, rtol=0, atol=1e-4)


def pack(record: Record) -> Array:
    return np.frombuffer(zlib.compress(json.dumps(record).encode()), np.uint8)


def read(state: dict[str, Tensor], prefix: str) -> Record | None:
    """The record of the module at this prefix, if the `state_dict` has one."""
    if (packed := state.get(prefix + KEY)) is None:
        return None
    where = f"The checkpoint's entry {prefix + KEY!r}"
    try:
        # Rounded, because averaging state dicts, as for a target network, turns the bytes into floats.
        record = json.loads(zlib.decompress(packed.cpu().double().round().byte().numpy().tobytes()))
    except zlib.error:
        raise RuntimeError(f"{where} is damaged. Pass integer tensors through unchanged.") from None
    if record["version"] > FORMAT_VERSION:
        raise RuntimeError(f"{where} has format {record['version']}; this eqlayers reads up to {FORMAT_VERSION}.")
    return record
