"""Nonlinearities that respect the symmetry."""

import torch
from torch import Tensor, nn

from ..basis.constants import Device
from ..basis.coordinates import Grouping, cut, with_last
from ..basis.spectrum import components_first, components_last
from ..functional.pointwise import Activation, is_odd, pointwise
from ..symmetry import RepresentationLike
from .module import EquivModule, check_input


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
        odd = is_odd(self.activation)
        self._is_gated = [not (f.is_permutation or (odd and f.is_signed_permutation)) for f in self.in_rep.fields]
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
        check_input(self, input, self.in_rep)
        if not self._gated:
            return self.activation(input)
        weights, biases = cut(self.weight, self._gated, 0), cut(self.bias, self._gated, 0)
        results = []
        for run, (copies, size), is_gated in zip(self._grouping.split(input), self._shapes, self._is_gated):
            if is_gated:
                x = components_first(run, copies, size)
                squares = self.widened(x).square().sum(0)
                gate = torch.addcmul(biases.pop(0), weights.pop(0) / size, squares).sigmoid()
                results.append(with_last(components_last(x * gate.type_as(x), copies, size), run, copies * size))
            else:
                results.append(self.activation(run))
        return self._grouping.merge(results)
