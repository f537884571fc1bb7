"""The equivariant linear layer."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ..basis import GroupHomomorphismBasis, saved
from ..basis.constants import Device
from ..basis.invariants import invariant_vectors
from ..basis.precision import at_full_precision
from ..symmetry import RepresentationLike
from ..symmetry.matrices import listed
from ..symmetry.products import MAX_TABLE_ROWS
from . import records
from .guard import Guard
from .module import EquivModule, check_width

PARAMETER_NAMES = {"coefficients": ("coefficients", "bias_coefficients"), "dense": ("weight", "bias")}
_REPARAMETRIZED = "Pruning and parametrizations of an EquivLinear's weight or bias could break its symmetry."


class DeadOutputWarning(UserWarning):
    """Some outputs of a layer cannot depend on its input."""


class EquivLinear(EquivModule):
    """`y = x @ weight.T + bias`, with an equivariant weight and an invariant bias.

    Input `(..., in_rep.size)`, output `(..., out_rep.size)`. Outputs that no equivariant linear map can
    reach are named in a `DeadOutputWarning`.

    Args:
        in_rep: How the input transforms.
        out_rep: How the output transforms.
        bias: Whether to add a bias, which starts at zero. It is None where `out_rep` has no invariant vector.
        storage: `"coefficients"` holds the parameters `coefficients` and `bias_coefficients`. `"dense"` holds
            `weight` and `bias` themselves, and projects their gradients and, after each optimizer step, them.
        init: A scheme of `GroupHomomorphismBasis.initialize_params`.
        gain: A factor on the initial weight.

    Attributes:
        basis: The `GroupHomomorphismBasis` of the weight.

    Examples:
        >>> import torch, eqlayers as eq
        >>> G = eq.groups.dihedral(4)
        >>> layer = eq.EquivLinear(3 * G.standard_representation, 2 * G.standard_representation)
        >>> layer(torch.randn(5, 6)).shape, layer.weight.shape, layer.coefficients.shape
        (torch.Size([5, 4]), torch.Size([4, 6]), torch.Size([6]))
    """

    coefficients: nn.Parameter
    bias_coefficients: nn.Parameter | None
    _guard: Guard | None = None

    def __init__(
        self,
        in_rep: RepresentationLike,
        out_rep: RepresentationLike,
        bias: bool = True,
        *,
        storage: str = "coefficients",
        init: str = "kaiming_uniform",
        gain: float = 1.0,
        device: Device = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__(in_rep, out_rep, device, dtype)
        self.basis = GroupHomomorphismBasis(self.in_rep, self.out_rep, device=device, dtype=dtype)
        self.in_features, self.out_features = self.in_rep.size, self.out_rep.size
        self.init, self.gain = init, gain
        self._invariants = invariant_vectors(self.out_rep, self.constant)
        dense = check_storage(storage) == "dense"
        weight = self.new_parameter(*((self.out_features, self.in_features) if dense else (self.basis.dim,)))
        offset = self.new_parameter(self.out_features if dense else self._invariants.dim)
        self.store(storage, weight, offset if bias and self._invariants.dim else None)
        self.reset_parameters()
        self._warn_of_dead_outputs()

    def store(self, storage: str, weight: nn.Parameter, bias: nn.Parameter | None) -> None:
        """Hold these parameters, which have the shapes of that storage."""
        self.storage = storage
        for name in (name for names in PARAMETER_NAMES.values() for name in names):
            self._parameters.pop(name, None)
        self._parameters.update(zip(PARAMETER_NAMES[storage], (weight, bias)))
        self._watch()

    @torch.no_grad()
    def reset_parameters(self) -> None:
        """Draw a new weight, and zero the bias."""
        weight, bias = (self._parameters[name] for name in PARAMETER_NAMES[self.storage])
        assert weight is not None
        weight.copy_(self.basis.initialize_params(self.init, return_dense=self.storage == "dense")).mul_(self.gain)
        if bias is not None:
            bias.zero_()

    @property
    def weight(self) -> Tensor:
        """The matrix `(out, in)`. With coefficient storage it is computed, so writing to it changes nothing."""
        return cast(Tensor, self._parameters["weight"]) if self.storage == "dense" else self.basis(self.coefficients)

    @property
    def bias(self) -> Tensor | None:
        """The vector `(out,)`, or None. With coefficient storage it is computed."""
        if self.storage == "dense":
            return self._parameters["bias"]
        coefficients = self.bias_coefficients
        return None if coefficients is None else self._invariants.expand(coefficients)

    def forward(self, input: Tensor) -> Tensor:
        check_width(self, input, self.in_rep)
        return (self.basis.linear if self._guard is None else F.linear)(input, *self.operands())

    def operands(self) -> tuple[Any, Tensor | None]:
        """The coefficients or the dense weight, and the bias vector, ready to compute with."""
        if self._guard is None:
            return self.coefficients, self.bias
        return self._guard.checked(self, "weight"), self._guard.checked(self, "bias")

    def in_storage(self, storage: str, weight: Tensor, bias: Tensor | None) -> tuple[Tensor, Tensor | None]:
        """The parameters of that storage which are nearest to a dense weight and bias."""
        if storage == "dense":
            return self.basis.orthogonal_projection(weight), None if bias is None else self._project_bias(bias)
        offset = None if bias is None else at_full_precision(self._invariants.reduce, bias)
        return self.basis.projection_coefficients(weight), offset

    @property
    def _project_bias(self) -> Callable[[Tensor], Tensor]:
        return partial(at_full_precision, self._invariants.project)  # Holds no reference to the layer.

    def project_(self) -> None:
        """Move dense parameters to the nearest equivariant ones."""
        if self._guard is not None:
            self._guard.project_()

    def record(self) -> records.Record:
        return super().record() | {"basis": saved.describe(self.basis.layout)}

    def adapt(self, state: dict[str, Tensor], prefix: str, record: records.Record | None) -> None:
        """Convert entries of the other storage, of another change of basis, or of a plain `nn.Linear`."""
        storage = next((s for s, names in PARAMETER_NAMES.items() if prefix + names[0] in state), None)
        if storage is None or (record is None and storage == self.storage == "coefficients"):
            return
        if record is None and storage == "coefficients":
            raise RuntimeError(f"{prefix}coefficients need the entry {prefix}{records.KEY} to become a matrix.")
        keys = [prefix + name for name in PARAMETER_NAMES[storage]]
        like = state[keys[0]]
        if record is not None and storage == self.storage and self._means_the_same(record, like):
            return
        weight, bias = state.pop(keys[0]), state.pop(keys[1], None)
        like = like.to(torch.promote_types(like.dtype, self._template.dtype))
        weight, bias = weight.to(like), None if bias is None else bias.to(like)
        if record is not None and storage == "coefficients":
            weight = saved.saved_matrix(record["basis"], weight)
            bias = None if bias is None else self._invariants.expand(bias)
        if (
            record is None
            and (moved := (self.basis.orthogonal_projection(weight) - weight).norm() / weight.norm()) > 0.01
        ):
            warnings.warn(
                f"{keys[0]} is not equivariant for {self._symmetry_name()}; loading its projection changed it by "
                f"{moved:.0%}. If it should have been equivariant, check the order of the fields.",
                stacklevel=2,
            )
        for name, value in zip(PARAMETER_NAMES[self.storage], self.in_storage(self.storage, weight, bias)):
            if value is not None:
                state[prefix + name] = value.to(like)

    def _means_the_same(self, record: records.Record, weight: Tensor) -> bool:
        if self.storage == "dense":
            return weight.dtype.itemsize >= self._template.dtype.itemsize
        return saved.same_basis(record["basis"], saved.describe(self.basis.layout))

    def _warn_of_dead_outputs(self) -> None:
        layout = self.basis.layout
        dead = [frame.coordinates.ravel() for frame in layout.target.frames if not layout.reached(frame)]
        if dead:
            warnings.warn(
                f"Outputs {listed(np.concatenate(dead))} of {self._symmetry_name()} share no irrep with the input, so "
                "no equivariant linear map reaches them and they are dead. EquivMLP and EquivBilinear reach more.",
                DeadOutputWarning,
                stacklevel=3,
            )

    # Hooks do not survive copying, pickling or the replacement of a parameter, so each of those renews them.

    def _watch(self) -> None:
        if self._guard is not None:
            self._guard.detach()
        projections = {"weight": self.basis.orthogonal_projection, "bias": self._project_bias}
        self._guard = Guard(self, projections, (self.in_rep, self.out_rep)) if self.storage == "dense" else None

    def register_parameter(self, name: str, param: nn.Parameter | None) -> None:
        if self.storage != "dense" and name in PARAMETER_NAMES["dense"]:
            raise AttributeError(f"{name} is computed from coefficients. Assign to those, or use storage='dense'.")
        if name in ("weight_orig", "bias_orig", "weight_g"):
            raise TypeError(_REPARAMETRIZED)
        super().register_parameter(name, param)
        self._watch()

    def __delattr__(self, name: str) -> None:
        if name in PARAMETER_NAMES["dense"]:
            raise TypeError(_REPARAMETRIZED)
        super().__delattr__(name)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Any:
        before = self._template.dtype
        super()._apply(fn, recurse)
        self._watch()
        if self._template.dtype != before:
            self.project_()  # Or the weights would stay equivariant only to the precision that they had.
        return self

    def _load_from_state_dict(self, *args: Any, **kwargs: Any) -> None:
        super()._load_from_state_dict(*args, **kwargs)
        self._watch()

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_guard": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self._watch()

    def extra_repr(self) -> str:
        has_bias = self._parameters[PARAMETER_NAMES[self.storage][1]] is not None
        return f"{self._symmetry_name()}, bias={has_bias}, storage={self.storage!r}"


@contextmanager
def dead_outputs_expected() -> Iterator[None]:
    """For building inner layers, some of whose outputs are meant to be a bias alone."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeadOutputWarning)
        yield


def warn_of_missing_irreps(last: EquivLinear) -> None:
    """For the last layer of a model, which should reach all of each output field, and not only some of it."""
    layout = last.basis.layout
    partly = [frame for frame in layout.target.frames if 0 < layout.reached(frame) < frame.field_size]
    if missing := sum(frame.copies * (frame.field_size - layout.reached(frame)) for frame in partly):
        warnings.warn(
            f"{missing} of the {last.out_features} dimensions of the output {last.out_rep} are dead: their irreps are "
            f"not among the hidden ones. Products of two fields are formed only up to {MAX_TABLE_ROWS} entries, and "
            "once per layer. Feed a larger product in as an input.",
            DeadOutputWarning,
            stacklevel=3,
        )


def check_storage(storage: str) -> str:
    if storage not in PARAMETER_NAMES:
        raise ValueError(f"storage is 'coefficients' or 'dense', got {storage!r}.")
    return storage
