"""An equivariant weight and an invariant bias, in either storage."""

import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from .._torch import is_sharded
from ..basis import GroupHomomorphismBasis, saved
from ..functional.constants import Device, MakeConstant
from ..functional.precision import at_full_precision
from ..functional.weight_forms import WeightForm
from ..plans.scale import choose_scale
from ..symmetry import Representation, RepresentationLike
from ..weights.checkpointed import State
from ..weights.computed import computed, is_written_back
from ..weights.gradient_scaling import watch_scale
from ..weights.guard import SHARDED, Guard, distance_moved
from ..weights.partial_writes import PartialWrites
from ..weights.records import KEY, Record
from ..weights.replacement import retire
from .module import EquivModule

PARAMETER_NAMES = {"coefficients": ("coefficients", "bias_coefficients"), "dense": ("weight", "bias")}

_REPARAMETRIZED = "Pruning and parametrizations of an equivariant layer's weight or bias could break its symmetry."
_NOTABLE_CHANGE = 0.01
"""A loaded weight that its projection changes by less than this may merely have been rounded."""


def check_storage(storage: str) -> str:
    if storage not in PARAMETER_NAMES:
        raise ValueError(f"storage is 'coefficients' or 'dense', got {storage!r}.")
    return storage


class StoredMap(EquivModule):
    """Holds the parameters of an affine map, and keeps it equivariant however they are written, loaded or copied.

    A subclass writes `forward` from `apply_map(x)` or `operands()`. It gets both storages, a scale, checkpoints,
    `freeze` and the tools. The arguments are those of `EquivLinear`, and:

    Args:
        matrix: Where the map takes something else than `in_rep`, as a kernel does: that representation, and what
            makes the form of `weight`.
    """

    coefficients: nn.Parameter
    bias_coefficients: nn.Parameter | None
    _guard: Guard | None = None

    def __init__(
        self,
        in_rep: RepresentationLike,
        out_rep: RepresentationLike,
        bias: bool,
        storage: str,
        init: str,
        gain: float,
        device: Device,
        dtype: torch.dtype | None,
        matrix: tuple[Representation, Callable[[MakeConstant], WeightForm]] | None = None,
    ) -> None:
        super().__init__(in_rep, out_rep, device, dtype)
        columns = self.in_rep if matrix is None else matrix[0]
        self.basis = GroupHomomorphismBasis(columns, self.out_rep, device=device, dtype=dtype)
        self._form = WeightForm(self.basis.layout.shape) if matrix is None else matrix[1](self.constant)
        self._set_scale(choose_scale(self.basis.layout))
        self._writes = PartialWrites()
        self._invariants = self.basis.invariants
        dense = check_storage(storage) == "dense"
        weight = self.new_parameter(*(self._form.shape if dense else (self.basis.dim,)))
        offset = self.new_parameter(self.out_rep.size if dense else self._invariants.dim)
        self.store(storage, weight, offset if bias and self._invariants.dim else None)
        self.init, self.gain = init, gain
        self.reset_parameters()

    @torch.no_grad()
    def reset_parameters(self) -> None:
        """Draw a new weight, and zero the bias."""
        weight, bias = self.stored()
        is_dense = self.storage == "dense"
        drawn = self.basis.initialize_params(self.init, return_dense=is_dense)
        weight.copy_(self._form.weight(drawn) if is_dense else drawn)
        weight.mul_(self.gain if is_dense else self.gain / self._coefficient_scale)
        if bias is not None:
            bias.zero_()

    @property
    def coefficient_scale(self) -> float:
        """See `plans/scale.py`. A dense layer keeps it too, for when it is converted."""
        return self._coefficient_scale

    def _set_scale(self, scale: float) -> None:
        self._coefficient_scale = scale
        self.basis.prepare(scale)

    def store(self, storage: str, weight: nn.Parameter, bias: nn.Parameter | None) -> None:
        """Hold these parameters, which have the shapes of that storage."""
        self.storage = storage
        for name in (name for names in PARAMETER_NAMES.values() for name in names):
            self._parameters.pop(name, None)
        self._parameters.update(zip(PARAMETER_NAMES[storage], (weight, bias)))
        self._watch()

    def stored(self) -> tuple[Tensor, Tensor | None]:
        """The two parameters, or the plain tensors that `DataParallel` or tensordict has put in their place."""
        weight, bias = PARAMETER_NAMES[self.storage]
        held: dict[str, Any] = self._parameters
        if weight not in held or bias not in held:
            held = self.__dict__ | held
        return held[weight], held[bias]

    def operands(self) -> tuple[Tensor, Tensor | None]:
        """The basis's coefficients `(basis.dim,)` and the bias's `(basis.invariants.dim,)`, whatever is stored."""
        coefficients, bias, scale = self._unscaled_operands()
        return coefficients if scale == 1 else coefficients * scale, bias

    def apply_map(self, x: Tensor, path: str = "auto") -> Tensor:
        """`F.linear(x, self.weight, self.bias)`, by the faster path or by the one that is named."""
        coefficients, bias, scale = self._unscaled_operands()
        return self.basis.affine(x, coefficients, bias, path, scale)

    def weight_and_bias(self) -> tuple[Tensor, Tensor | None]:
        """`weight` and `bias`, as a forward pass needs them."""
        coefficients, bias, scale = self._unscaled_operands()
        weight = self._form.weight(self.basis.scaled_matrix(coefficients, scale))
        return weight, None if bias is None else self._invariants.expand(bias)

    def _unscaled_operands(self) -> tuple[Tensor, Tensor | None, float]:
        """`operands`, with the factor that the coefficients still lack."""
        weight, bias = self.stored()
        if not torch.compiler.is_compiling():
            self._writes.forget()  # The writing is over, and they are as large as the matrix.
        if self.storage != "dense":
            return weight, bias, self._coefficient_scale
        if is_sharded(self):
            raise RuntimeError(SHARDED)
        coefficients = self.basis.projection_coefficients(self._form.matrix(weight))
        return coefficients, None if bias is None else self._reduce_bias(bias), 1.0

    def _synthesize(self, coefficients: Tensor) -> Tensor:
        """The weight of stored coefficients."""
        return self._form.weight(self.basis.forward(coefficients * self._coefficient_scale))

    def _reduce_weight(self, weight: Tensor) -> Tensor:
        """The stored coefficients that are nearest to a weight."""
        return self.basis.projection_coefficients(self._form.matrix(weight)) / self._coefficient_scale

    @property
    def weight(self) -> Tensor:
        """The matrix `(out, in)`, or the kernel. A write to it gives the layer the nearest equivariant one."""
        if self.storage == "dense":
            return self._dense("weight", self.stored()[0])
        return computed(self.stored()[0], self._synthesize, self._reduce_weight, self._writes, "weight")

    @weight.setter
    def weight(self, value: Tensor) -> None:
        self._stand_in("weight", value)

    @property
    def bias(self) -> Tensor | None:
        """The vector `(out,)`, or None. A write to it gives the layer the nearest invariant vector."""
        if self.storage == "dense":
            bias = self.stored()[1]
            return None if bias is None else self._dense("bias", bias)
        if (coefficients := self.stored()[1]) is None:
            return None
        return computed(coefficients, self._invariants.expand, self._reduce_bias, self._writes, "bias")

    @bias.setter
    def bias(self, value: Tensor | None) -> None:
        self._stand_in("bias", value)

    def _dense(self, name: str, stored: Tensor) -> Tensor:
        """A dense parameter, for other code to read. What only stands in for one is not ours to write to."""
        if not isinstance(stored, nn.Parameter):
            return self._projections()[name](stored)
        if not torch.compiler.is_compiling() and self._guard is not None:
            self._guard.repair_(if_written=True)
        return stored

    def _stand_in(self, name: str, value: Tensor | None) -> None:
        if self.storage == "dense":
            self.__dict__[name] = value
        elif not is_written_back(value, self.stored()[name == "bias"]):  # As in `layer.bias += 1`.
            raise AttributeError(_computed_message(name))

    @property
    def _reduce_bias(self) -> Callable[[Tensor], Tensor]:
        return partial(at_full_precision, self._invariants.reduce)

    def _projections(self, of_gradients: bool = False) -> dict[str, Callable[[Tensor], Tensor]]:
        """They hold no reference to the layer, which the hooks on its parameters would keep alive."""
        project_bias = partial(at_full_precision, self._invariants.project)
        form = self._form.adjoint() if of_gradients else self._form
        return {"weight": partial(project_weight, self.basis, form), "bias": project_bias}

    def _nearest_parameters(self, storage: str, weight: Tensor, bias: Tensor | None) -> tuple[Tensor, Tensor | None]:
        """The parameters of that storage which are nearest to a dense weight and bias."""
        if storage == "dense":
            project = self._projections()
            return project["weight"](weight), None if bias is None else project["bias"](bias)
        return self._reduce_weight(weight), None if bias is None else self._reduce_bias(bias)

    def project_(self) -> None:
        """Move dense parameters to the nearest equivariant ones."""
        if self._guard is not None:
            self._guard.project_()

    @torch.no_grad()
    def convert(self, storage: str, converted: dict[Tensor, nn.Parameter] | None = None) -> None:
        """Change the storage. `converted` maps old parameters to new ones, so that tied parameters stay tied."""
        if storage == self.storage:
            return
        converted = {} if converted is None else converted
        coefficients, bias = self.operands()
        bias = None if bias is None else self._invariants.expand(bias)
        parameters: list[Any] = []
        weight = self._form.weight(self.basis(coefficients))
        for old, value in zip(self.stored(), self._nearest_parameters(storage, weight, bias)):
            if old is not None and value is not None:
                retire(old, "`convert_storage` replaced them")
                converted.setdefault(old, nn.Parameter(value, old.requires_grad))
            parameters.append(None if old is None else converted[old])
        self.store(storage, *parameters)

    # Checkpoints.

    def architecture(self) -> Record:
        return {"scale": self._coefficient_scale}

    def restore(self, record: Record) -> None:
        self._set_scale(record["scale"])

    def meaning(self) -> Record:
        return {"basis": saved.describe(self.basis.layout)}

    def means_the_same(self, record: Record) -> bool:
        return self.storage == "dense" or saved.same_basis(record["basis"], self._record["basis"])

    def adapt(self, state: State, prefix: str, record: Record | None) -> None:
        """Make the entries of a checkpoint fit this layer. Whatever does not fit as it is goes by way of its matrix."""
        if prefix + "coefficients" not in state:
            self._adapt_dense(state, prefix)
        elif self.storage == "dense" or not (record is None or self.means_the_same(record)):
            self._adapt_coefficients(state, prefix, record)

    def _adapt_coefficients(self, state: State, prefix: str, record: Record | None) -> None:
        """For a dense layer, or for one whose change of basis came out differently."""
        if record is None:
            raise RuntimeError(f"{prefix}coefficients need the entry {prefix}{KEY} to become a matrix.")
        coefficients = self._in_own_precision(state.pop(prefix + "coefficients"))
        weight = self._form.weight(saved.saved_matrix(record["basis"], coefficients, record["scale"]).to(coefficients))
        bias = state.pop(prefix + "bias_coefficients", None)
        bias = None if bias is None else self._invariants.expand(self._in_own_precision(bias))
        for name, value in zip(PARAMETER_NAMES[self.storage], self._nearest_parameters(self.storage, weight, bias)):
            if value is not None:
                state[prefix + name] = value

    @torch.no_grad()
    def _adapt_dense(self, state: State, prefix: str) -> None:
        """Project the entries `weight` and `bias`. What is equivariant already stays as it is to the bit."""
        shapes = {"weight": self._form.shape, "bias": (self.out_rep.size,)}
        to_coefficients = {"weight": self._reduce_weight, "bias": self._reduce_bias}
        has_warned = False
        for name, own_name in zip(PARAMETER_NAMES["dense"], PARAMETER_NAMES[self.storage]):
            key, own_key = prefix + name, prefix + own_name
            is_usable = key in state and state[key].shape == shapes[name] and not state[key].is_meta
            is_surplus = own_key != key and own_key in state
            if is_surplus or not is_usable:
                continue  # torch reports it.
            value = self._in_own_precision(state.pop(key))
            projected = self._projections()[name](value)
            if change := distance_moved(value, projected):
                value = projected
            state[own_key] = value if self.storage == "dense" else to_coefficients[name](value)
            if change > _NOTABLE_CHANGE and not has_warned:
                has_warned = True
                warnings.warn(
                    f"{key} is not equivariant for {self._symmetry_name()}; loading its projection changed it by "
                    f"{change:.0%}. If it should have been equivariant, check the order of the fields.",
                    stacklevel=2,
                )

    def _in_own_precision(self, entry: Tensor) -> Tensor:
        """Or in the entry's, if that is higher."""
        return entry.to(torch.promote_types(entry.dtype, self._template.dtype))

    def _save_to_state_dict(self, *args: Any, **kwargs: Any) -> None:
        if self._guard is not None:
            self._guard.repair_()
        super()._save_to_state_dict(*args, **kwargs)

    def train(self, mode: bool = True) -> Any:
        if self._guard is not None and not torch.compiler.is_compiling():
            self._guard.repair_()
        return super().train(mode)

    # Hooks do not survive copying, pickling or the replacement of a parameter, so each of those renews them.

    def _watch(self) -> None:
        watch_scale(self)
        if self._guard is not None:
            self._guard.detach()
        self._guard = None
        if self.storage == "dense":
            projections = self._projections(), self._projections(of_gradients=True)
            self._guard = Guard(self, *projections, (self.basis.in_rep, self.out_rep), self._writes)

    def register_parameter(self, name: str, param: nn.Parameter | None) -> None:
        if self.storage != "dense" and name in PARAMETER_NAMES["dense"]:
            raise AttributeError(_computed_message(name))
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
        if self.storage == "dense":
            self._watch()

    def __getstate__(self) -> dict[str, Any]:
        state = {name: value for name, value in super().__getstate__().items() if name != "_guard"}
        return state | {"_writes": PartialWrites()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self._watch()


def project_weight(basis: GroupHomomorphismBasis, form: WeightForm, weight: Tensor) -> Tensor:
    return form.weight(basis.orthogonal_projection(form.matrix(weight)))


def _computed_message(name: str) -> str:
    return f"{name} is computed from coefficients. Write into it, as by `{name}.data.copy_`, or use storage='dense'."
