"""What a representation does with tensors. This is the one file of the package that uses torch."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .irreps import IrrepId
from .matrices import Array
from .named_parts import NamedParts


def widest_dtype(like: Tensor) -> torch.dtype:
    """The most precise one on that tensor's device."""
    return torch.float32 if like.device.type == "mps" else torch.float64


class OnTensors(NamedParts):
    """The base of `Representation`. Each method takes `(..., size)`, is differentiable, and forms no full matrix."""

    symmetry: Any
    runs: Sequence[Any]

    def act(self, g: Any, x: Tensor) -> Tensor:
        """`x @ rep(g).T`.

        Examples:
            >>> import torch, eqlayers as eq
            >>> G = eq.groups.cyclic(4)
            >>> G.standard_representation.act(G.generators[0], torch.tensor([2.0, 1.0]))
            tensor([-1.,  2.])
        """
        element = self.symmetry.element(g)
        return self._by_run([run.field(element) for run in self.runs], self.checked(x))

    def orbit(self, x: Tensor) -> Tensor:
        """`(order, ..., size)`: `x` under each of a finite group's `elements`, in their order."""
        return torch.stack([self._by_run(matrices, self.checked(x)) for matrices in self._at_elements])

    def split(self, x: Tensor) -> dict[str, Tensor]:
        """A view of each named part. Name them with `direct_sum({"name": rep, ...})`."""
        if not self.names:
            raise ValueError(f"{self} has no named parts. Build it with direct_sum({{'name': rep, ...}}).")
        return {name: self.checked(x)[..., span] for name, span in self.names.items()}

    def isotypic_components(self, x: Tensor) -> dict[IrrepId, Tensor]:
        """For each irrep, the part of `x` that lies in its copies. They have the shape of `x`, and sum to it.

        Examples:
            >>> import torch, eqlayers as eq
            >>> swap = eq.groups.cyclic(2).regular_representation
            >>> sorted(part.tolist() for part in swap.isotypic_components(torch.tensor([3.0, 1.0])).values())
            [[1.0, -1.0], [2.0, 2.0]]
        """
        projectors: dict[IrrepId, list[Array | None]] = {}
        for number, run in enumerate(self.runs):
            for irrep, copies in run.field.parts:
                basis = copies.reshape(run.field.size, -1)
                projectors.setdefault(irrep.id, [None] * len(self.runs))[number] = basis @ basis.T
        return {irrep: self._by_run(own, self.checked(x)) for irrep, own in sorted(projectors.items())}

    @cached_property
    def _at_elements(self) -> list[list[Array]]:
        if (elements := self.symmetry.public.elements) is None:
            raise self.symmetry._not_finite("an orbit that can be listed")
        return [[run.field(g) for run in self.runs] for g in map(self.symmetry.element, elements)]

    def checked(self, x: Tensor) -> Tensor:
        if not isinstance(x, Tensor):
            raise TypeError(f"Expected a torch.Tensor, got {type(x).__name__}. Convert it with torch.as_tensor.")
        if x.shape[-1:] != (self.size,):
            raise ValueError(f"Expected {self.size} values on the last axis, for {self}; got shape {tuple(x.shape)}.")
        return x

    def _by_run(self, matrices: Sequence[Array | None], x: Tensor) -> Tensor:
        """Apply one matrix to each run, where None is zero. Signed permutations are looked up, and so are exact."""
        sources, signs, products = np.arange(self.size), np.zeros(self.size), []
        for (_, index), matrix in zip(self.runs, matrices):
            if matrix is None:
                continue
            if np.array_equal(np.abs(matrix).sum(1), np.ones(len(matrix))) and np.isin(matrix, (-1, 0, 1)).all():
                sources[index], signs[index] = index[:, np.abs(matrix).argmax(1)], matrix.sum(1)
            elif x.is_floating_point():
                products.append((torch.as_tensor(index, device=x.device), matrix.T))
            else:
                raise TypeError(f"{self} turns numbers into fractions, and got {x.dtype}. Convert it with `.float()`.")
        y = x.gather(-1, torch.as_tensor(sources, device=x.device).expand_as(x))
        if (signs != 1).any():
            if not x.dtype.is_signed:
                raise TypeError(f"{self} changes signs, and got {x.dtype}. Convert it with `.float()`.")
            y = y * x.new_tensor(signs)
        wide = widest_dtype(x)  # Which autocast and TF32 leave alone.
        for index, matrix in products:
            moved = x[..., index].to(wide) @ torch.tensor(matrix, dtype=wide, device=x.device)
            y = y.index_copy(-1, index.flatten(), moved.flatten(-2).to(x.dtype))
        return y
