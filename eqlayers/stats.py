"""The statistics that data would have if it held every transformed sample too. None of them lists the group.

Samples are `(..., size)`, and all leading axes count. Each function is differentiable.

Examples:
    >>> import torch, eqlayers as eq
    >>> swap = eq.groups.cyclic(2).regular_representation
    >>> eq.stats.var_mean(torch.tensor([[1.0, 5.0]]), swap)
    (tensor([4., 4.]), tensor([3., 3.]))
"""

from functools import lru_cache

import torch
from torch import Tensor

from .basis import GroupHomomorphismBasis
from .functional.matmul import linear
from .functional.precision import at_full_precision
from .symmetry import Representation, RepresentationLike, as_representation

__all__ = ["cov", "lstsq", "mean", "var_mean"]


def mean(x: Tensor, rep: RepresentationLike) -> Tensor:
    """`(size,)`: the invariant part of the samples' mean."""
    rep = _finest(as_representation(rep))
    return _mean(_samples(x, rep), rep).to(x.dtype)


def var_mean(x: Tensor, rep: RepresentationLike, *, correction: int = 0) -> tuple[Tensor, Tensor]:
    """The variance of each coordinate and the mean, each `(size,)`. Sums are divided by `samples - correction`."""
    rep = _finest(as_representation(rep))
    samples = _samples(x, rep)
    centre = _mean(samples, rep)
    centred, sums = samples - centre, torch.zeros_like(centre)
    for field, index in rep.runs:
        coordinates = torch.as_tensor(index, device=x.device)
        values = centred[:, coordinates]  # (samples, copies, field size)
        if field.is_signed_permutation:
            own = values.square().sum(0).mean(1, keepdim=True).expand(index.shape)
        else:
            one = Representation.of_fields(rep.symmetry, [(field, 1)])
            moments = at_full_precision(lambda values: torch.einsum("nca,ncb->cab", values, values), values)
            own = _basis(one, one).orthogonal_projection(moments).diagonal(dim1=1, dim2=2)
        sums = sums.index_put((coordinates,), own)
    return (sums / (len(samples) - correction)).to(x.dtype), centre.to(x.dtype)


def cov(
    x: Tensor,
    y: Tensor,
    x_rep: RepresentationLike,
    y_rep: RepresentationLike,
    *,
    correction: int = 0,
    centre: bool = True,
) -> Tensor:
    """`(y size, x size)`: the covariance of `y` with `x`, an equivariant matrix. `centre=False` keeps the means in."""
    x_rep, y_rep = _finest(as_representation(x_rep)), _finest(as_representation(y_rep))
    inputs, outputs = _samples(x, x_rep), _samples(y, y_rep)
    if x.shape[:-1] != y.shape[:-1]:
        raise ValueError(f"Expected as many samples of x as of y; got shapes {tuple(x.shape)} and {tuple(y.shape)}.")
    if centre:
        inputs, outputs = inputs - _mean(inputs, x_rep), outputs - _mean(outputs, y_rep)
    dtype = torch.promote_types(inputs.dtype, outputs.dtype)
    sums = at_full_precision(lambda inputs: linear(outputs.to(inputs).T, inputs.T, None), inputs.to(dtype))
    matrix = _basis(x_rep, y_rep).orthogonal_projection(sums) / (len(inputs) - correction)
    return matrix.to(torch.promote_types(x.dtype, y.dtype))


def lstsq(x: Tensor, y: Tensor, x_rep: RepresentationLike, y_rep: RepresentationLike) -> Tensor:
    """`(y size, x size)`: the equivariant `W` with the least `|y - x @ W.T|`; of several, a small one."""
    x_rep, y_rep = as_representation(x_rep), as_representation(y_rep)
    _samples(x, x_rep), _samples(y, y_rep)
    inputs, outputs = x.double(), y.double()  # The normal equations square the condition number.
    gram = cov(inputs, inputs, x_rep, x_rep, centre=False)
    # Each field is scaled to one size, or a small one would be taken for the rounding of a large one.
    sizes = _field_sizes(gram.detach().diagonal(), x_rep)
    # What the rounding of `x` explains is no direction of the data.
    least = max(torch.finfo(x.dtype).eps ** 2, torch.finfo(torch.float64).eps) * x_rep.size
    solution = cov(inputs, outputs, x_rep, y_rep, centre=False) / sizes
    solution = solution @ torch.linalg.pinv(gram / sizes.outer(sizes), rtol=least, hermitian=True) / sizes
    return _basis(x_rep, y_rep).orthogonal_projection(solution).to(torch.promote_types(x.dtype, y.dtype))


def _field_sizes(squares: Tensor, rep: Representation) -> Tensor:
    sizes = torch.ones_like(squares)
    for index in (torch.as_tensor(run.index, device=squares.device) for run in rep.runs):
        sizes[index] = squares[index].mean(1, keepdim=True).sqrt().expand(index.shape)
    return sizes.masked_fill(sizes == 0, 1)


def _samples(x: Tensor, rep: Representation) -> Tensor:
    """As `(samples, size)`, in at least float32."""
    if not (rep.checked(x).is_floating_point() and x.numel()):
        raise ValueError(f"Expected one or more samples of a floating-point dtype; got {x.dtype}, {tuple(x.shape)}.")
    return x.reshape(-1, rep.size).to(torch.promote_types(x.dtype, torch.float32))


def _mean(samples: Tensor, rep: Representation) -> Tensor:
    return at_full_precision(_basis(rep, rep).invariants.project, samples.mean(0))


@lru_cache(maxsize=16)
def _basis(in_rep: Representation, out_rep: Representation) -> GroupHomomorphismBasis:
    return GroupHomomorphismBasis(in_rep, out_rep, device="cpu")


@lru_cache(maxsize=16)
def _finest(rep: Representation) -> Representation:
    """`tensor` may leave two orbits in one field, and those have their own means."""
    return rep.pulled_back(rep.symmetry, rep.fields)
