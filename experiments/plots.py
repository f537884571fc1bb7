"""Pictures of equivariant matrices, in the user's coordinates and in isotypic ones.

The figures are made without pyplot, so its backend, its style and its list of open figures stay as they are.
"""

import math
from collections.abc import Sequence

import numpy as np
import torch
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.image import AxesImage
from matplotlib.patches import Rectangle
from matplotlib.ticker import MaxNLocator
from torch import Tensor

import eqlayers as eq

from .irrep_names import irrep_names

Source = eq.EquivLinear | eq.GroupHomomorphismBasis
MAX_ELEMENTS, _PER_ROW = 16, 8


def plot_weight(source: Source, weight: Tensor | None = None, *, figure: Figure | None = None) -> Figure:
    """A matrix `W` beside `Q_out.T @ W @ Q_in`, in which the blocks that symmetry allows are outlined.

    Args:
        source: A layer or a basis.
        weight: `(out, in)`, equivariant or not. By default, the layer's own.
        figure: An empty figure to draw in, such as `pyplot.figure()`.

    Example:
        >>> import eqlayers as eq
        >>> rep = 2 * eq.groups.dihedral(3).regular_representation
        >>> figure = plot_weight(eq.EquivLinear(rep, rep))
    """
    basis = _basis(source)
    if weight is None and isinstance(source, eq.EquivLinear):
        weight = source.weight
    shape = (basis.out_rep.size, basis.in_rep.size)
    if weight is None or tuple(weight.shape) != shape:
        received = None if weight is None else tuple(weight.shape)
        raise ValueError(f"Expected a weight of shape {shape}, got {received}. Pass one, such as basis(coefficients).")
    matrices = _both_ways(basis, weight)
    figure = _sized(figure, 9.0, 1.0 + 3.4 * _aspect(basis))
    user, isotypic = figure.subplots(1, 2, gridspec_kw={"wspace": 0.06})
    for axes, matrix in zip((user, isotypic), matrices):
        image = _draw(axes, basis, matrix, np.abs(matrices).max())
    user.set(title="Your coordinates: $W$", xlabel="Input coordinate", ylabel="Output coordinate")
    for axis in (user.xaxis, user.yaxis):
        axis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))
    isotypic.set(title=r"Isotypic coordinates: $Q_{out}^\top\,W\,Q_{in}$", xlabel="Input irrep", ylabel="Output irrep")
    _outline_blocks(isotypic, basis)
    names = irrep_names(basis.in_rep, basis.out_rep)
    for axis, side in ((isotypic.xaxis, basis.layout.in_side), (isotypic.yaxis, basis.layout.out_side)):
        spans = side.isotypic_slices()
        axis.set_ticks([(span.start + span.stop - 1) / 2 for span in spans.values()], [names[i] for i in spans])
    isotypic.tick_params(axis="x", labelrotation=90)
    figure.colorbar(image, ax=[user, isotypic], shrink=0.8, label="Entry")
    return figure


def plot_basis(source: Source, elements: Sequence[int] | None = None, *, figure: Figure | None = None) -> Figure:
    """Basis matrices, each in the user's coordinates above its isotypic form, and each on its own colour scale.

    Args:
        source: A layer or a basis.
        elements: Positions in the coefficient vector. By default all, or 16 evenly spaced ones.
        figure: An empty figure to draw in, such as `pyplot.figure()`.

    Example:
        >>> import eqlayers as eq
        >>> rep = eq.groups.cyclic(4).regular_representation
        >>> figure = plot_basis(eq.GroupHomomorphismBasis(rep, rep))
    """
    basis = _basis(source)
    if not basis.dim:
        raise ValueError(f"The basis is empty: {basis.in_rep} and {basis.out_rep} share no irrep.")
    spaced = np.linspace(0, basis.dim - 1, min(basis.dim, MAX_ELEMENTS)).round().astype(int).tolist()
    chosen = spaced if elements is None else list(elements)
    if not chosen or any(k not in range(basis.dim) for k in chosen):
        raise ValueError(f"Expected one or more elements from 0 to {basis.dim - 1}, got {chosen}.")
    names = irrep_names(basis.in_rep, basis.out_rep)
    columns, rows = min(len(chosen), _PER_ROW), 2 * math.ceil(len(chosen) / _PER_ROW)
    figure = _sized(figure, max(0.4 + 1.3 * columns, 4.0), 0.4 + rows * (0.3 + 1.2 * _aspect(basis)))
    grid = figure.add_gridspec(rows, columns)
    for position, k in enumerate(chosen):
        row, column = divmod(position, _PER_ROW)
        user, isotypic = (figure.add_subplot(grid[2 * row + below, column]) for below in (0, 1))
        coefficients = (torch.arange(basis.dim, device="cpu") == k).double()
        for axes, matrix, label in zip((user, isotypic), _both_ways(basis, basis(coefficients)), ("Yours", "Isotypic")):
            _draw(axes, basis, matrix, 1.3 * np.abs(matrix).max())
            axes.set(xticks=[], yticks=[], ylabel="" if column else label)
        irrep = next(i for i, block in basis.iso_blocks.items() if k < block["hom_basis_slice"].stop)
        user.set_title(f"#{k}, {names[irrep]}", fontsize="medium")
        _outline_blocks(isotypic, basis)
    figure.suptitle(f"{len(chosen)} of {basis.dim} basis matrices (red +, blue −)")
    return figure


def _basis(source: Source) -> eq.GroupHomomorphismBasis:
    if not isinstance(source, Source):
        raise TypeError(f"Expected an EquivLinear or a GroupHomomorphismBasis, got {type(source).__name__}.")
    return source.basis if isinstance(source, eq.EquivLinear) else source


def _both_ways(basis: eq.GroupHomomorphismBasis, weight: Tensor) -> np.ndarray:
    matrix = torch.as_tensor(weight).detach().cpu().double().numpy()
    return np.stack([matrix, basis.out_rep.change_of_basis_inv @ matrix @ basis.in_rep.change_of_basis])


def _aspect(basis: eq.GroupHomomorphismBasis) -> float:
    """Height over width of a panel: entries are square unless the matrix is very flat or very tall."""
    return min(max(basis.out_rep.size / basis.in_rep.size, 0.4), 1.6)


def _sized(figure: Figure | None, width: float, height: float) -> Figure:
    figure = Figure(figsize=(width, height)) if figure is None else figure
    figure.set_layout_engine("compressed")
    return figure


def _draw(axes: Axes, basis: eq.GroupHomomorphismBasis, matrix: np.ndarray, limit: float) -> AxesImage:
    axes.set_box_aspect(_aspect(basis))
    axes.grid(False)
    return axes.imshow(
        matrix, cmap="RdBu_r", vmin=-(limit or 1), vmax=limit or 1, aspect="auto", interpolation="nearest"
    )


def _outline_blocks(axes: Axes, basis: eq.GroupHomomorphismBasis) -> None:
    for block in basis.iso_blocks.values():
        rows, columns = block["out_slice"], block["in_slice"]
        corner, size = (columns.start - 0.5, rows.start - 0.5), (columns.stop - columns.start, rows.stop - rows.start)
        axes.add_patch(Rectangle(corner, *size, fill=False, edgecolor="0.2", linewidth=0.8))
