"""From an image to the tokens of a vision transformer."""

import math
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from .._torch import traceable_assert
from ..functional.constants import Device
from ..functional.sparse import SparseBasis
from ..plans.placement import Placement
from ..plans.rows import invariant_vectors
from ..plans.windows import GridSizeError, Sizes, Window, per_axis
from ..symmetry import RepresentationLike, as_representation
from ..symmetry.grids import Grid
from ..symmetry.matrices import read_count
from .convolution import EquivConv1d, EquivConv2d, EquivConv3d
from .module import EquivModule
from .positions import INITIAL_SIZE
from .stored_kernel import StoredKernel


class EquivGridPositions(StoredKernel):
    """Adds a learned vector to each token of a grid, such that moving the grid transforms the vectors.

    The input is `(..., leading_tokens + points, rep.size)`, with the grid's points row by row.

    Args:
        rep: How a token transforms.
        shape: Of the grid.
        leading_tokens: So many tokens before the grid's, such as a class token, stay as they are.

    `grid` and `axes` are those of `EquivConv2d`, and `storage` that of `EquivLinear`.

    Examples:
        >>> import eqlayers as eq
        >>> eq.assert_equivariant(eq.EquivGridPositions(2 * eq.groups.dihedral(4).regular_representation, (7, 7)))
    """

    def __init__(
        self,
        rep: RepresentationLike,
        shape: Sizes,
        leading_tokens: int = 0,
        *,
        grid: RepresentationLike | None = None,
        axes: str = "image",
        storage: str = "coefficients",
        device: Device = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        rep = as_representation(rep)
        action = Grid.of([rep], None, grid, axes)
        window = Window.read(action, per_axis("shape", shape, action), 1, 0, 1)
        # The table is the kernel that takes a scalar on the whole grid to one token.
        kernel = rep.symmetry.trivial_representation, action, window, None
        gain = INITIAL_SIZE * math.sqrt(math.prod(window.size) / 2)
        options: dict[str, Any] = {"storage": storage, "gain": gain, "device": device, "dtype": dtype}
        super().__init__(rep, rep, *kernel, bias=False, init="kaiming_normal", **options)
        self.leading_tokens = read_count(leading_tokens, "leading_tokens", minimum=0)
        self.tokens = self.leading_tokens + math.prod(window.size)
        self.placements = (Placement(-1, action, window.size),) * 2

    def forward(self, input: Tensor) -> Tensor:
        self.check_input(input)
        if isinstance(input, torch.fx.Proxy):
            traceable_assert(input.shape[-2] == self.tokens, f"EquivGridPositions expects {self.tokens} tokens.")
        elif input.shape[-2:-1] != (self.tokens,):
            raise GridSizeError(
                f"EquivGridPositions expects (..., {self.tokens}, width), for {self.leading_tokens} leading tokens and "
                f"a grid of {self.window.size}; got {tuple(input.shape)}."
            )
        table = self.weight_and_bias()[0].flatten(1).T.contiguous()  # (points, size)
        return input + F.pad(table, (0, 0, self.leading_tokens, 0))

    def extra_repr(self) -> str:
        return f"{self.in_rep}, shape={self.window.size}, leading_tokens={self.leading_tokens}"


class EquivPatchEmbedding(EquivModule):
    """Images `(batch, in_rep.size, *image_size)` to tokens `(batch, patches, out_rep.size)`, row by row.

    Moving the image permutes the tokens and transforms each, which attention respects.

    Args:
        image_size: A multiple of `patch_size`, and the same on axes that the group exchanges.
        class_token: Whether a learned invariant token comes first.
        positions: Whether to add `EquivGridPositions`. Those of a sequence would break the symmetry here.

    `grid` and `axes` are those of `EquivConv2d`, and `storage` that of `EquivLinear`.

    Attributes:
        proj: The convolution. Under turns that are finer than the grid's, its windows overlap.

    Examples:
        >>> import torch, eqlayers as eq
        >>> G = eq.groups.dihedral(4)
        >>> embed = eq.EquivPatchEmbedding(G.trivial_representation, 4 * G.regular_representation, 28, 7, True)
        >>> embed(torch.randn(5, 1, 28, 28)).shape
        torch.Size([5, 17, 32])
    """

    class_token: nn.Parameter | None

    def __init__(
        self,
        in_rep: RepresentationLike,
        out_rep: RepresentationLike,
        image_size: Sizes,
        patch_size: Sizes,
        class_token: bool = False,
        positions: bool = True,
        *,
        grid: RepresentationLike | None = None,
        axes: str = "image",
        storage: str = "coefficients",
        device: Device = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__(in_rep, out_rep, device, dtype)
        action = Grid.of([self.in_rep, self.out_rep], None, grid, axes)
        self.image_size = per_axis("image_size", image_size, action)
        patch = per_axis("patch_size", patch_size, action)
        if any(size % own for size, own in zip(self.image_size, patch)):
            fitting = [own for own in range(1, min(self.image_size) + 1) if math.gcd(*self.image_size) % own == 0]
            raise GridSizeError(
                f"patch_size={patch_size} does not divide image_size={image_size}, so one end of the image would be "
                f"left out. Use one of {fitting}, or pad the images."
            )
        patches = tuple(size // own for size, own in zip(self.image_size, patch))
        options: dict[str, Any] = {"grid": action.space, "axes": axes, "storage": storage}
        options |= {"device": device, "dtype": dtype}
        convolution = (EquivConv1d, EquivConv2d, EquivConv3d)[action.dimensions - 1]
        # A smooth kernel is round, so it must reach beyond its patch to see the corners.
        spare = (math.sqrt(len(action.smooth_axes)) - 1) / 2
        margin = [math.ceil(spare * (own - 1)) * (axis in action.smooth_axes) for axis, own in enumerate(patch)]
        size = [own + 2 * extra for own, extra in zip(patch, margin)]
        self.proj = convolution(self.in_rep, self.out_rep, size, patch, margin, gain=math.sqrt(0.5), **options)
        self.positions = EquivGridPositions(self.out_rep, patches, **options) if positions else None
        self._invariants = SparseBasis.of(invariant_vectors(self.out_rep), self.constant)
        if class_token and not self._invariants.dim:
            raise ValueError(f"{self.out_rep} has no invariant vector for a class token. Add scalars.")
        self.register_parameter("class_token", self.new_parameter(self._invariants.dim) if class_token else None)
        self.placements = Placement.channels_first(action), Placement(-1, action, patches)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        if self.class_token is not None:
            nn.init.normal_(self.class_token, std=INITIAL_SIZE)

    def forward(self, input: Tensor) -> Tensor:
        self.check_input(input)
        dimensions, message = len(self.image_size), f"EquivPatchEmbedding expects images of {self.image_size}"
        if isinstance(input, torch.fx.Proxy):
            traceable_assert(input.shape[-dimensions:] == self.image_size, f"{message}.")
        elif input.shape[-dimensions:] != self.image_size:
            raise GridSizeError(f"{message}; got shape {tuple(input.shape)}.")
        tokens = self.proj(input).flatten(-dimensions).transpose(-1, -2).contiguous()
        if self.positions is not None:
            tokens = self.positions(tokens)
        if self.class_token is None:
            return tokens
        first = torch.zeros_like(tokens[..., :1, :]) + self._invariants.expand(self.class_token)
        return torch.cat([first, tokens], -2)
