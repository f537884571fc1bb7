"""What all layers share: their representations, and a check of their input."""

import torch
from torch import Tensor

from ..basis.constants import Device, NotFloatingError
from ..symmetry import Representation, RepresentationLike, as_representation
from ..symmetry.representation import check_same_group
from ..weights import records
from ..weights.checkpointed import Checkpointed


def check_input(module: torch.nn.Module, x: Tensor, rep: Representation, name: str = "input") -> None:
    """Refuse all but a floating-point tensor `(..., rep.size)`."""
    if not isinstance(x, Tensor):
        if not isinstance(x, torch.fx.Proxy):
            raise TypeError(f"{type(module).__name__} expects {name} as a plain torch.Tensor, got {type(x).__name__}.")
    elif x.dim() == 0 or x.shape[-1] != rep.size:
        raise ValueError(
            f"{type(module).__name__} expects {name} of width {rep.size} on the last axis, for {rep}; "
            f"got shape {tuple(x.shape)}."
        )
    elif not x.dtype.is_floating_point:
        raise NotFloatingError(f"{type(module).__name__} expects {name}", x.dtype)


class EquivModule(Checkpointed):
    """A module `f` with `f(x @ in_rep(g).T) == f(x) @ out_rep(g).T`."""

    def __init__(
        self,
        in_rep: RepresentationLike,
        out_rep: RepresentationLike,
        device: Device = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__(device, dtype)
        self.in_rep = as_representation(in_rep)
        self.out_rep = self.in_rep if out_rep is in_rep else as_representation(out_rep)
        check_same_group(self.in_rep, self.out_rep)
        if not self.in_rep.size:
            raise ValueError(f"Expected a representation with at least one coordinate, got {self.in_rep}.")

    @property
    def input_reps(self) -> tuple[Representation, ...]:
        """How each of the leading arguments of `forward` transforms."""
        return (self.in_rep,)

    def new_parameter(self, *shape: int) -> torch.nn.Parameter:
        return torch.nn.Parameter(self._template.new_empty(shape))

    def widened(self, x: Tensor) -> Tensor:
        """`x` in at least float32, where its squares do not overflow."""
        dtype = self._template.dtype if isinstance(x, torch.fx.Proxy) else x.dtype
        return x.float() if dtype.itemsize < 4 else x

    def fingerprint(self) -> list[float]:
        return [number for rep in (*self.input_reps, self.out_rep) for number in records.fingerprint(rep)]

    def _symmetry_name(self) -> str:
        return repr(self.in_rep) if self.in_rep == self.out_rep else f"{self.in_rep} -> {self.out_rep}"

    def extra_repr(self) -> str:
        return self._symmetry_name()
