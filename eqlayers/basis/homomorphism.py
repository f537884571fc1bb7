"""`GroupHomomorphismBasis`: the one object that knows what a coefficient means."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..functional.block_product import BlockProduct
from ..functional.constants import Device, ModuleWithConstants
from ..functional.lazy import Lazy
from ..functional.matmul import linear
from ..functional.packing import batch_size, by_samples
from ..functional.precision import at_full_precision, hardware_of
from ..functional.sparse import SparseBasis
from ..functional.synthesis import Synthesis, build_synthesis
from ..plans.blocks import BlockPlan
from ..plans.coefficients import CoefficientLayout, Side
from ..plans.cost import PRICES, Work, block_work, dense_work, saving, stored_work
from ..plans.rows import invariant_vectors
from ..plans.synthesis import choose_way
from ..symmetry import RepresentationLike, as_representation
from ..symmetry.irreps import IrrepId
from ..symmetry.matrices import Array, distance
from ..symmetry.representation import check_same_group
from .initialization import initial_coefficients

MAX_STACK_ENTRIES = 2**27
"""The largest `basis_elements` that `memory_heavy` builds: 512 MiB in float32, and 1 GiB for its master."""

_SAME_IRREP = 1e-8
"""Forms of an irrep that differ by more than this would give a map that is visibly not equivariant in float64."""


class IsotypicTensorCache(NamedTuple):
    """The tensors of `W = Q_out @ block_diag(sum_s kron(theta[..., s], psi[s])) @ Q_in_inv`."""

    Q_out: Tensor
    Q_in_inv: Tensor
    endo_basis_flat: dict[IrrepId, Tensor]
    endo_norm_sq: dict[IrrepId, Tensor]


class Paths(NamedTuple):
    """The two paths that apply coefficients, for one scale."""

    block_product: Lazy[BlockProduct]
    synthesis: Lazy[Synthesis]


class GroupHomomorphismBasis(ModuleWithConstants):
    """An orthogonal basis of the matrices `W` with `out_rep(g) @ W == W @ in_rep(g)` for every `g`.

    In isotypic coordinates such a matrix has one block per shared irrep, `sum_s kron(theta[:, :, s], psi[s])`,
    where `psi` spans the irrep's endomorphisms. A coefficient vector holds the `theta`s one after another.

    Args:
        in_rep: How the input transforms.
        out_rep: How the output transforms.
        basis_expansion: `"isotypic_expansion"` keeps small per-field matrices. `"memory_heavy"` keeps every
            basis element as a dense matrix, and refuses more than 2**27 entries in all.

    Attributes:
        G: The group.
        in_rep: The input representation, with its irreps in isotypic order, the trivial ones first.
        out_rep: The same for the output.
        common_irreps: The sorted ids of the irreps that both sides hold.
        iso_blocks: For each of those, `out_slice` and `in_slice` (isotypic coordinates), `mul_out`, `mul_in`,
            `irrep_dim`, `dim_endo_basis`, `dim_hom_basis` and `hom_basis_slice` (coefficients).
        basis_elements: With `"memory_heavy"`, the stack `(dim, out, in)`; `basis_norm_sq` has its squared norms.

    `endo_basis_flat_<id>` and `endo_basis_norm_sq_<id>` hold each irrep's `psi`, flattened, and its squared norms.

    Raises:
        ValueError: If the groups differ. This error is an `AssertionError` too.

    Examples:
        >>> import torch, eqlayers as eq
        >>> G = eq.groups.cyclic(4)
        >>> basis = eq.GroupHomomorphismBasis(2 * G.regular_representation, 3 * G.regular_representation)
        >>> basis.dim, basis(torch.randn(basis.dim)).shape
        (24, torch.Size([12, 8]))
    """

    def __init__(
        self,
        in_rep: RepresentationLike,
        out_rep: RepresentationLike,
        basis_expansion: str = "isotypic_expansion",
        *,
        device: Device = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__(device, dtype)
        if basis_expansion not in ("isotypic_expansion", "memory_heavy"):
            raise ValueError(f"basis_expansion is 'isotypic_expansion' or 'memory_heavy', got {basis_expansion!r}.")
        self.basis_expansion = basis_expansion
        self.in_rep = as_representation(in_rep).isotypic()
        self.out_rep = self.in_rep if out_rep is in_rep else as_representation(out_rep).isotypic()
        check_same_group(self.in_rep, self.out_rep)
        self.layout = layout = _checked_layout(Side.of(self.in_rep), Side.of(self.out_rep))
        self.common_irreps: list[IrrepId] = list(layout.blocks)
        self.iso_blocks = _describe_blocks(layout)
        self.plan = BlockPlan(layout)
        self._invariant_vectors = invariant_vectors(self.out_rep)
        self.invariants = SparseBasis.of(self._invariant_vectors, self.constant)
        self.paths: dict[float, Paths] = {}
        self._choose_synthesis()
        self.prepare(1.0)
        self._named = {}
        for irrep_id, block in layout.blocks.items():
            psi = block.irrep.endomorphisms.reshape(block.shape[2], -1)
            self._named[f"endo_basis_flat_{irrep_id}"] = self.constant(psi)
            self._named[f"endo_basis_norm_sq_{irrep_id}"] = self.constant(np.square(psi).sum(1))
        if basis_expansion == "memory_heavy":
            stack = self._stack()
            self._named["basis_elements"] = self.constant(stack)
            self._named["basis_norm_sq"] = self.constant(np.einsum("kij,kij->k", stack, stack))

    def _choose_synthesis(self) -> None:
        """The way to form the matrix on this module's device, and what the block product saves over it."""
        way = choose_way(self.layout, self._template.is_cpu)
        if way != vars(self).get("_way"):
            self._way = way
            self.paths = {scale: self._paths_at(scale) for scale in self.paths}
            dense = self.work("dense")
            alone, packed = (block_work(self.plan, is_packed) for is_packed in (False, True))
            self._savings = {
                hardware: [saving(work, dense, price) for work in (alone, packed)] for hardware, price in PRICES.items()
            }

    def prepare(self, scale: float) -> None:
        """Make `affine` ready for this scale. It is folded into the constants of both paths, where it costs nothing."""
        if scale not in self.paths:
            self.paths[scale] = self._paths_at(scale)

    def _paths_at(self, scale: float) -> Paths:
        shape = self.layout.shape
        return Paths(
            Lazy(BlockProduct, self.plan, self._invariant_vectors, self.constant, scale, shape=shape),
            Lazy(build_synthesis, self.layout, self._way, self.constant, scale, shape=shape),
        )

    @property
    def _synthesis(self) -> Synthesis:
        return self.paths[1.0].synthesis.get()

    def follow(self, tensor: Tensor) -> None:
        was_cpu = self._template.is_cpu
        super().follow(tensor)
        if tensor.is_cpu != was_cpu:
            self._choose_synthesis()

    def _stack(self) -> Array:
        shape = (self.dim, self.out_rep.size, self.in_rep.size)
        if shape[0] * shape[1] * shape[2] > MAX_STACK_ENTRIES:
            raise ValueError(
                f"basis_expansion='memory_heavy' would store a stack of shape {shape}, and the limit is "
                f"{MAX_STACK_ENTRIES} entries. Use basis_expansion='isotypic_expansion', which gives the same results."
            )
        return self._synthesis.synthesize(torch.from_numpy(np.eye(self.dim))).numpy()

    def __getattr__(self, name: str) -> Any:
        named = self.__dict__.get("_named", {})
        return named[name].value if name in named else super().__getattr__(name)

    @property
    def G(self) -> Any:
        return self.in_rep.group

    @property
    def dim(self) -> int:
        """The number of independent equivariant maps."""
        return self.layout.dim

    @property
    def Q_out(self) -> Tensor:
        """From isotypic to the user's output coordinates, `(out, out)`. Built on each call."""
        return self._template.new_tensor(self.out_rep.change_of_basis)

    @property
    def Q_in_inv(self) -> Tensor:
        """From the user's input coordinates to isotypic ones, `(in, in)`. Built on each call."""
        return self._template.new_tensor(self.in_rep.change_of_basis_inv)

    @property
    def tensor_cache(self) -> IsotypicTensorCache:
        """`Q_out`, `Q_in_inv` and the endomorphism bases, together."""
        flat, norms = (
            {i: self._named[f"endo_basis_{kind}_{i}"].value for i in self.common_irreps} for kind in ("flat", "norm_sq")
        )
        return IsotypicTensorCache(self.Q_out, self.Q_in_inv, flat, norms)

    def forward(self, w_dof: Tensor) -> Tensor:
        """Coefficients `(..., dim)` to equivariant matrices `(..., out, in)`."""
        _check_shape(w_dof, (self.dim,), "coefficients")
        return at_full_precision(self._matrix, w_dof)

    def projection_coefficients(self, W: Tensor) -> Tensor:
        """Matrices `(..., out, in)` to the coefficients `(..., dim)` of the nearest equivariant ones."""
        _check_shape(W, (self.out_rep.size, self.in_rep.size), "matrices")
        return at_full_precision(self._coefficients, W)

    def orthogonal_projection(self, W: Tensor) -> Tensor:
        """The nearest equivariant matrices in the Frobenius norm, `(..., out, in)`."""
        if self.basis_expansion == "memory_heavy":
            return self(self.projection_coefficients(W))
        _check_shape(W, (self.out_rep.size, self.in_rep.size), "matrices")
        return at_full_precision(self._synthesis.project, W)

    def _matrix(self, w_dof: Tensor) -> Tensor:
        if self.basis_expansion == "memory_heavy":
            return torch.tensordot(w_dof, self._named["basis_elements"].like(w_dof), 1)
        return self._synthesis.synthesize(w_dof)

    def _coefficients(self, W: Tensor) -> Tensor:
        if self.basis_expansion == "memory_heavy":
            products = W.flatten(-2) @ self._named["basis_elements"].like(W).flatten(1).T
            return products / self._named["basis_norm_sq"].like(W)
        return self._synthesis.coefficients(W)

    def initialize_params(
        self,
        scheme: str = "kaiming_uniform",
        return_dense: bool = False,
        leading_shape: int | tuple[int, ...] | None = None,
    ) -> Tensor:
        """Random coefficients `(*leading_shape, dim)`, or with `return_dense` their matrices.

        On white input, each output field that the input reaches gets the mean variance that the scheme of
        that name in `torch.nn.init` gives a dense layer: `kaiming_uniform`, `kaiming_normal`, `xavier_uniform`,
        `xavier_normal` or `orthogonal`. `identity` passes the k-th copy of each irrep to its k-th copy.
        """
        leading = (leading_shape,) if isinstance(leading_shape, int) else tuple(leading_shape or ())
        w_dof = initial_coefficients(self.layout, scheme, leading, self._template)
        return (self(w_dof) if return_dense else w_dof).to(self._template.dtype)

    def choose_path(self, x: Tensor) -> str:
        """`"block"` or `"dense"`: the path that `linear` takes for this input."""
        if isinstance(x, torch.fx.Proxy):
            return "block" if self.block_beats_stored_matrix() else "dense"
        return "block" if self.block_saving(batch_size(x), hardware_of(x)) > 0 else "dense"

    def work(self, path: str) -> Work:
        """What the cost model takes a forward and backward pass by this path to do."""
        return block_work(self.plan) if path == "block" else dense_work(self.layout, self._way)

    def block_saving(self, batch: int, hardware: str, is_packed: bool = False) -> float:
        """How many microseconds the block product is expected to save over forming the matrix, on this hardware."""
        fixed, per_sample = self._savings[hardware][is_packed]
        return fixed + per_sample * batch

    def block_beats_stored_matrix(self) -> bool:
        """Whether the block product is faster at every batch size than a matrix that costs nothing to form."""
        price = PRICES[hardware_of(self._template)]
        return min(saving(block_work(self.plan), stored_work(self.layout), price)) > 0

    def linear(self, x: Tensor, w_dof: Tensor, bias: Tensor | None = None, path: str = "auto") -> Tensor:
        """`F.linear(x, self(w_dof), bias)`, by the block product or by forming the matrix.

        Args:
            path: `"block"`, `"dense"`, or `"auto"` for the faster one. They differ by rounding only.
        """
        _check_shape(x, (self.in_rep.size,), "input")
        _check_shape(w_dof, (self.dim,), "coefficients")
        y = self.affine(x, w_dof, None, path)
        return y if bias is None else y + bias.type_as(y)

    def affine(
        self, x: Tensor, w_dof: Tensor, bias_coefficients: Tensor | None, path: str = "auto", scale: float = 1.0
    ) -> Tensor:
        """`linear` of `scale * w_dof`, for an invariant bias that is given by its coefficients, `(invariants.dim,)`.

        A scale other than one must have been given to `prepare`.
        """
        path = self.choose_path(x) if path == "auto" else path
        if path == "dense":
            bias = None if bias_coefficients is None else self.invariants.expand(bias_coefficients)
            return linear(x, self.scaled_matrix(w_dof, scale), bias)
        if path != "block":
            raise ValueError(f"path is 'auto', 'block' or 'dense', got {path!r}.")
        product = partial(self.paths[scale].block_product.get(), w_dof, bias_coefficients, packs=True, unpacks=True)
        sizes = self.in_rep.size, self.out_rep.size
        return by_samples(product, x, sizes, max(sizes))

    def scaled_matrix(self, w_dof: Tensor, scale: float) -> Tensor:
        """The matrix of `scale * w_dof` as a forward pass needs it: unchecked, and at the precision of its products."""
        return self._matrix(w_dof) if scale == 1 else self.paths[scale].synthesis.get().synthesize(w_dof)

    def extra_repr(self) -> str:
        return f"dim={self.dim}"


def _checked_layout(in_side: Side, out_side: Side) -> CoefficientLayout:
    if not (in_side.size and out_side.size):
        raise ValueError(f"Expected representations with coordinates, got sizes {in_side.size} and {out_side.size}.")
    layout = CoefficientLayout(in_side, out_side)
    for irrep, _ in (part for side in (in_side, out_side) for run in side.runs for part in run.parts):
        if (
            irrep.id in layout.blocks
            and (gap := distance(irrep.images, layout.blocks[irrep.id].irrep.images)) > _SAME_IRREP
        ):
            raise ValueError(f"Irrep {irrep.id} has two forms that differ by {gap:.2g}; give the matrices more digits.")
    return layout


def _describe_blocks(layout: CoefficientLayout) -> dict[IrrepId, dict[str, Any]]:
    in_slices, out_slices = layout.in_side.isotypic_slices(), layout.out_side.isotypic_slices()
    return {
        irrep_id: {
            "out_slice": out_slices[irrep_id],
            "in_slice": in_slices[irrep_id],
            "mul_out": block.shape[0],
            "mul_in": block.shape[1],
            "irrep_dim": block.irrep.size,
            "dim_endo_basis": block.shape[2],
            "dim_hom_basis": block.dim,
            "hom_basis_slice": block.span,
        }
        for irrep_id, block in layout.blocks.items()
    }


def _check_shape(x: Tensor, last: tuple[int, ...], what: str) -> None:
    if not isinstance(x, torch.fx.Proxy) and tuple(x.shape[-len(last) :]) != last:
        raise ValueError(f"Expected {what} of shape (..., {', '.join(map(str, last))}), got {tuple(x.shape)}.")
