"""Invariant features of any representation."""

import torch
from torch import Tensor

from ..functional.constants import Device
from ..functional.grouping import Grouping
from ..symmetry import RepresentationLike, as_representation
from ..symmetry.irreps import stacked
from .along_axis import AlongAxis


class InvariantPool(AlongAxis):
    """Each field's invariant components, then the norm of each of its other isotypic parts.

    Scalars pass through, a vector gives its length, and a permutation field gives its mean and one norm per
    further irrep. A norm is `sqrt(|x| ** 2 + eps ** 2) - eps`, which is smooth at zero. Fields keep their
    order, and `out_rep` is that many trivial fields. `dim` is the axis of the features.

    Examples:
        >>> import torch, eqlayers as eq
        >>> G = eq.groups.orthogonal(2)
        >>> pool = eq.InvariantPool(G.standard_representation + G.trivial_representation)
        >>> pool(torch.tensor([3.0, 4.0, -1.0])).round(decimals=2)
        tensor([ 5., -1.])
    """

    def __init__(
        self,
        rep: RepresentationLike,
        eps: float = 1e-4,
        *,
        dim: int = -1,
        device: Device = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        rep = as_representation(rep)
        moving = [[part for part in field.parts if not part.irrep.is_trivial] for field in rep.fields]
        widths = [field.invariants.shape[1] + len(parts) for field, parts in zip(rep.fields, moving)]
        outputs = rep.slots(widths)
        scalars = sum(output.size for output in outputs) * rep.symmetry.trivial_representation
        super().__init__(rep, scalars, dim, device, dtype)
        self.eps = eps
        self._shapes = [run.index.shape for run in rep.runs]
        self._runs = Grouping([run.index for run in rep.runs], self.constant)
        self._outputs = Grouping(outputs, self.constant)
        self._means = [self.constant(f.invariants / f.size) if f.invariants.size else None for f in rep.fields]
        self._bases = [self.constant(stacked(parts)) if parts else None for parts in moving]
        self._sizes = [[part.size for part in parts] for parts in moving]

    def forward(self, input: Tensor) -> Tensor:
        self.check_input(input)
        return self._on_last_axis(self._pool, input)

    def _pool(self, x: Tensor) -> Tensor:
        results = []
        runs = [run.unflatten(-1, shape) for run, shape in zip(self._runs.split(x), self._shapes)]
        for run, means, basis, sizes in zip(runs, self._means, self._bases, self._sizes):
            features = [] if means is None else [run @ means.like(run)]
            if basis is not None:
                parts = (run @ basis.like(run)).split(sizes, -1)
                features += [_smooth_norm(parts[k], self.eps) for k in range(len(sizes))]
            results.append(torch.cat(features, -1).flatten(-2))
        return self._outputs.merge(results)


class InvariantMaxPool(AlongAxis):
    """One scalar for each field: the maximum of a permutation field, and the smooth norm of any other.

    The arguments are those of `InvariantPool`. Fields keep their order.

    Examples:
        >>> import torch, eqlayers as eq
        >>> G = eq.groups.cyclic(3)
        >>> pool = eq.InvariantMaxPool(G.regular_representation + G.standard_representation)
        >>> pool(torch.tensor([-1.0, 2.0, -7.0, 3.0, 4.0])).round(decimals=2)
        tensor([2., 5.])
    """

    def __init__(
        self,
        rep: RepresentationLike,
        eps: float = 1e-4,
        *,
        dim: int = -1,
        device: Device = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        rep = as_representation(rep)
        scalars = sum(run.copies for run in rep.runs) * rep.symmetry.trivial_representation
        super().__init__(rep, scalars, dim, device, dtype)
        self.eps = eps
        self._kinds = [(run.index.shape, run.field.is_permutation) for run in rep.runs]
        self._runs = Grouping([run.index for run in rep.runs], self.constant)
        self._outputs = Grouping(rep.slots([1] * len(rep.runs)), self.constant)

    def forward(self, input: Tensor) -> Tensor:
        self.check_input(input)
        return self._on_last_axis(self._pool, input)

    def _pool(self, x: Tensor) -> Tensor:
        results = []
        for run, (shape, is_permutation) in zip(self._runs.split(x), self._kinds):
            fields = run.unflatten(-1, shape)
            results.append(fields.amax(-1) if is_permutation else _smooth_norm(fields, self.eps).squeeze(-1))
        return self._outputs.merge(results)


def _smooth_norm(x: Tensor, eps: float) -> Tensor:
    """Of the last axis, which it keeps. A norm of concatenated values neither overflows nor has a kink."""
    padded = torch.cat([x, torch.full_like(x[..., :1], eps)], -1)
    return torch.linalg.vector_norm(padded, dim=-1, keepdim=True) - eps
