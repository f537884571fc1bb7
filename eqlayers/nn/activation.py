"""Nonlinearities that respect the symmetry."""

import torch
from torch import Tensor, nn

from ..functional.constants import Device
from ..functional.grouping import Grouping, cut
from ..functional.norm_gate import NormGate
from ..functional.packing import Step, by_samples, transposed
from ..functional.pointwise import Activation, is_odd, pointwise
from ..symmetry import RepresentationLike
from .along_axis import AlongAxis


class EquivActivation(AlongAxis):
    """`activation(x)` on permutation fields, and `x * sigmoid(weight * mean(x ** 2) + bias)` on the others.

    `weight` and `bias` hold one number for each of those other fields. The gate is smooth at zero, does not
    depend on `activation`, and does not bound the field. An odd activation, such as `"tanh"`, also acts pointwise on
    fields that permute and flip signs.

    Args:
        rep: How input and output transform.
        activation: A name such as `"relu"`, `"gelu"` or `"silu"`, or a pointwise module or function.
        dim: The axis of the features; 1 after a convolution.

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
        dim: int = -1,
        device: Device = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__(rep, rep, dim, device, dtype)
        self.activation = pointwise(activation, device, dtype)
        odd = is_odd(self.activation)
        self._gates = [
            None
            if field.is_permutation or (odd and field.is_signed_permutation)
            else NormGate(len(index), field.size, self.constant)
            for field, index in self.in_rep.runs
        ]
        self._gated = [run.copies for run, gate in zip(self.in_rep.runs, self._gates) if gate is not None]
        if self._gated:
            self._grouping = Grouping([run.index for run in self.in_rep.runs], self.constant)
            self.weight = self.new_parameter(sum(self._gated))
            self.bias = self.new_parameter(sum(self._gated))
        self.reset_parameters()

    @property
    def is_pointwise(self) -> bool:
        """Whether it is just `activation`."""
        return not self._gated

    def reset_parameters(self) -> None:
        if self._gated:
            nn.init.ones_(self.weight)
            nn.init.constant_(self.bias, -0.5)

    def forward(self, input: Tensor) -> Tensor:
        self.check_input(input)
        if not self._gated:
            return self.activation(input)
        return self._on_last_axis(lambda x: by_samples(self._on_samples, x, (self.in_rep.size,) * 2, None), input)

    def packed_step(self, chain_input: Tensor) -> Step:
        if self._gated:
            return lambda packed: transposed(self._on_samples(transposed(packed)))
        activation = self.activation
        return getattr(activation, "forward", activation)

    def _on_samples(self, samples: Tensor) -> Tensor:
        weights, biases = cut(self.weight, self._gated, 0), cut(self.bias, self._gated, 0)
        results = []
        for run, gate in zip(self._grouping.split(samples), self._gates):
            if gate is None:
                results.append(self.activation(run))
            else:
                x = self.widened(run)
                (gated,) = gate(x, weights.pop(0).type_as(x), biases.pop(0).type_as(x))
                results.append(gated.type_as(run))
        return self._grouping.merge(results)
