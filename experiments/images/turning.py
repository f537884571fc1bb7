"""Moving square images about their centres."""

import hashlib

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from ..numbering import numbered

_CHUNK = 1024


def rotations(angles: Tensor) -> Tensor:
    """`(count,)` to `(count, 2, 2)`."""
    cos, sin = angles.cos(), angles.sin()
    return torch.stack([cos, -sin, sin, cos], dim=1).view(-1, 2, 2)


def moved(images: Tensor, matrices: Tensor) -> Tensor:
    """Each image under its own orthogonal matrix on (right, up). Corners that come into view repeat the edge."""
    downwards = torch.tensor([[1.0, -1.0], [-1.0, 1.0]])  # torch's second coordinate runs down.
    sources = F.pad(matrices.mT * downwards, (0, 1)).to(images)
    results = []
    for chunk, own in zip(images.split(_CHUNK), sources.split(_CHUNK)):
        points = F.affine_grid(own, list(chunk.shape), align_corners=False)
        results.append(F.grid_sample(chunk, points, mode="bicubic", padding_mode="border", align_corners=False))
    return torch.cat(results)


def orbit_numbers(images: np.ndarray) -> np.ndarray:
    """A number for each image, which its copies share, also those that are turned by right angles or mirrored."""

    def key(image: np.ndarray) -> bytes:
        turns = (np.rot90(side, turn, (1, 2)) for side in (image, image[:, ::-1]) for turn in range(4))
        return hashlib.sha256(min(turn.tobytes() for turn in turns)).digest()

    return numbered(map(key, images))
