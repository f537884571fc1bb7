"""Nonlinearities that respect the symmetry."""

import copy
from collections.abc import Callable

import torch
from torch import Tensor, nn

from ..basis.constants import Device
from ..basis.coordinates import Grouping, cut, with_last
from ..basis.spectrum import components_first, components_last
from ..symmetry import RepresentationLike
from .module import EquivModule, check_width

Activation = str | Callable[[Tensor], Tensor] | type[nn.Module]

_BY_NAME = {
    cls.__name__.lower(): cls
    for cls in (nn.ReLU, nn.GELU, nn.SiLU, nn.ELU, nn.LeakyReLU, nn.Mish, nn.Softplus, nn.Tanh, nn.Sigmoid)
}


def pointwise(
    activation: Activation, device: Device = None, dtype: torch.dtype | None = None
) -> Callable[[Tensor], Tensor]:
    """A user's name, class, module or function as a function, checked to act on each number alone."""
    if isinstance(activation, str):
        if (name := activation.lower().replace("_", "")) not in _BY_NAME:
            raise ValueError(f"Unknown activation {activation!r}; expected a function or one of {list(_BY_NAME)}.")
        return _BY_NAME[name]()
    function = activation() if isinstance(activation, type) else copy.deepcopy(activation)
    if getattr(function, "inplace", False):
        function.inplace = False  # type: ignore[union-attr]  # It is given views of the caller's input.
    x = torch.linspace(-3, 3, 12, device="cpu").view(2, 6)
    try:
        alone = sample(function, x.view(12, 1).flip(0)).flip(0)
        is_pointwise = torch.allclose(sample(function, x), alone.view(2, 6), atol=1e-5)
    except (RuntimeError, TypeError):
        is_pointwise = False
    if not is_pointwise:
        raise ValueError(
            f"The activation {activation!r} must apply one fixed function to each number, or it would break "
            "the symmetry. Softmax, per-channel PReLU and random functions do not."
        )
    return function.to(device=device, dtype=dtype) if isinstance(function, nn.Module) else function


@torch.no_grad()
def sample(function: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    """The function's values at CPU points, wherever its parameters are and without using up random numbers."""
    with torch.random.fork_rng(devices=[]):
        return (copy.deepcopy(function).to(x).train() if isinstance(function, nn.Module) else function)(x.clone())


def _is_odd(function: Callable[[Tensor], Tensor]) -> bool:
    if isinstance(function, nn.Module) and list(function.parameters()):
        return False  # Training could change that.
    x = torch.logspace(-3, 4, 200, device="cpu")
    return torch.allclose(sample(function, -x), -sample(function, x), rtol=1e-6, atol=0)


class EquivActivation(EquivModule):
    """`activation(x)` on permutation fields, and `x * sigmoid(weight * mean(x ** 2) + bias)` on the others.

    `weight` and `bias` hold one number for each of those other fields. The gate is smooth at zero, does not
    depend on `activation`, and does not bound the field. An odd activation, such as `"tanh"`, also acts pointwise on
    fields that permute and flip signs.

    Args:
        rep: How input and output `(..., rep.size)` transform.
        activation: A name such as `"relu"`, `"gelu"` or `"silu"`, or a pointwise module or function.

    Examples:
        >>> import eqlayers as eq
        >>> G = eq.groups.orthogonal(3)
        >>> eq.assert_equivariant(eq.EquivActivation(G.trivial_representation + G.standard_representation))
    """

    def __init__(
        self,
        rep: RepresentationLike,
        activation: Activation = "relu",
        *,
        device: Device = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__(rep, rep, device, dtype)
        self.activation = pointwise(activation, device, dtype)
        is_odd = _is_odd(self.activation)
        self._is_gated = [not (f.is_permutation or (is_odd and f.is_signed_permutation)) for f in self.in_rep.fields]
        self._gated = [run.copies for run, is_gated in zip(self.in_rep.runs, self._is_gated) if is_gated]
        if self._gated:
            self._shapes = [run.index.shape for run in self.in_rep.runs]
            self._grouping = Grouping([run.index for run in self.in_rep.runs], self.constant)
            self.weight, self.bias = (
                self.new_parameter(sum(self._gated)),
                self.new_parameter(sum(self._gated)),
            )
        self.reset_parameters()

    def reset_parameters(self) -> None:
        if self._gated:
            nn.init.ones_(self.weight)
            nn.init.constant_(self.bias, -0.5)

    def forward(self, input: Tensor) -> Tensor:
        check_width(self, input, self.in_rep)
        if not self._gated:
            return self.activation(input)
        weights, biases = cut(self.weight, self._gated, 0), cut(self.bias, self._gated, 0)
        results = []
        for run, (copies, size), is_gated in zip(self._grouping.split(input), self._shapes, self._is_gated):
            if is_gated:
                x = components_first(run, copies, size)
                gate = torch.addcmul(biases.pop(0), weights.pop(0) / size, (x * x).sum(0)).sigmoid()
                results.append(with_last(components_last(x * gate.type_as(x), copies, size), run, copies * size))
            else:
                results.append(self.activation(run))
        return self._grouping.merge(results)
