"""The base class of all layers."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ..functional.constants import Device, NotFloatingError
from ..functional.heap import let_heap_grow
from ..functional.packing import Step
from ..plans.placement import ROWS, Placement
from ..symmetry import Representation, RepresentationLike, as_representation
from ..symmetry.representation import check_same_group
from ..weights import records
from ..weights.checkpointed import Checkpointed


class EquivModule(Checkpointed):
    """The base class of every layer, and of your own: a module `f` with `f(x @ in_rep(g).T) == f(x) @ out_rep(g).T`.

    A subclass passes its representations here and writes `forward`. Then the checker and the report know how it
    transforms, `freeze` turns it into plain torch, and it refuses a checkpoint of another symmetry. Keeping
    `forward` equivariant is the subclass's own job, which `assert_equivariant` tests.

    Args:
        in_rep: How the input transforms.
        out_rep: How the output transforms.

    Attributes:
        constant: `self.constant(array)` holds a NumPy array that follows the module's device and dtype without
            losing precision, and stays out of its `state_dict`. In `forward`, its `.like(x)` is the tensor.

    Examples:
        >>> import eqlayers as eq
        >>> class Shrink(eq.EquivModule):
        ...     def __init__(self, rep):
        ...         super().__init__(rep, rep)
        ...
        ...     def forward(self, x):
        ...         self.check_input(x)
        ...         return x / (1 + x.square().sum(-1, keepdim=True))
        >>> eq.assert_equivariant(Shrink(eq.groups.orthogonal(3).standard_representation))
    """

    placements: tuple[Placement, Placement]
    """Of the input and of the output."""
    carried: Any = None
    """A function that `forward` calls and that cannot be traced. A frozen layer carries the source of its file."""
    _fingerprint: Sequence[float] = ()
    """Numbers beside those of the representations, on which the meaning of the parameters depends."""
    traced_arguments: int | None = None
    """If a frozen layer takes only the first arguments of `forward`, how many. It needs all of those."""

    def __init__(
        self,
        in_rep: RepresentationLike,
        out_rep: RepresentationLike,
        device: Device = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__(device, dtype)
        let_heap_grow()
        self.placements = ROWS, ROWS
        self.in_rep = as_representation(in_rep)
        self.out_rep = self.in_rep if out_rep is in_rep else as_representation(out_rep)
        check_same_group(self.in_rep, self.out_rep)
        if not self.in_rep.size:
            raise ValueError(f"Expected a representation with at least one coordinate, got {self.in_rep}.")

    @property
    def input_reps(self) -> tuple[Representation | None, ...]:
        """How each of the leading arguments of `forward` transforms; None for one that holds indices."""
        return (self.in_rep,)

    @property
    def optional_reps(self) -> tuple[Representation | None, ...]:
        """How the arguments after those transform, if they are given. One of them may be a tuple of tensors."""
        return ()

    @property
    def output_reps(self) -> tuple[Representation, ...]:
        """How each of the leading tensors of the result transforms."""
        return (self.out_rep,)

    def check_input(self, x: Tensor, rep: Representation | None = None, name: str = "input") -> None:
        """Refuse all but a floating-point tensor with `rep.size` features. By default, `rep` is `in_rep`."""
        rep, axis = self.in_rep if rep is None else rep, self.placements[0].axis
        if not isinstance(x, Tensor):
            if not isinstance(x, torch.fx.Proxy):
                raise TypeError(
                    f"{type(self).__name__} expects {name} as a plain torch.Tensor, got {type(x).__name__}."
                )
        elif not -x.dim() <= axis < x.dim() or x.shape[axis] != rep.size:
            where = "the last axis" if axis == -1 else f"axis {axis}"
            is_image = axis == -1 and x.dim() > 2 and x.shape[1] == rep.size
            hint = " For channels first, use a layer that takes `dim=1`, or a convolution." if is_image else ""
            raise ValueError(
                f"{type(self).__name__} expects {name} of width {rep.size} on {where}, for {rep}; "
                f"got shape {tuple(x.shape)}.{hint}"
            )
        elif not x.dtype.is_floating_point:
            raise NotFloatingError(f"{type(self).__name__} expects {name}", x.dtype)

    def new_parameter(self, *shape: int) -> torch.nn.Parameter:
        """A parameter on the module's device and in its dtype, whose values are yet to be set."""
        return torch.nn.Parameter(self._template.new_empty(shape))

    def widened(self, x: Tensor) -> Tensor:
        """`x` in at least float32, where its squares do not overflow."""
        if isinstance(x, torch.fx.Proxy):  # A frozen model may yet be cast.
            return x.to(torch.promote_types(x.dtype, torch.float32))
        return x.float() if x.dtype.itemsize < 4 else x

    # A layer whose own class defines `packed_step` can be a step of a chain; see `chain.py`.

    def packed_step(self, chain_input: Tensor) -> Step:
        """`forward` as a function from `(in_rep.size, batch)` to `(out_rep.size, batch)`.

        The chain calls that function on each slice in turn, so work on parameters alone belongs outside of it.

        Args:
            chain_input: That of the whole chain, `(..., any size)`, which tells the batch and the device.
        """
        raise NotImplementedError

    def packed_saving(self, batch: int, hardware: str) -> float:
        """How many microseconds the step is expected to save over a call."""
        return 0.0

    @property
    def needs_whole_batch(self) -> bool:
        """Whether slices of the batch would give another result."""
        return False

    def fingerprint(self) -> list[float]:
        reps = [rep for rep in (*self.input_reps, self.out_rep) if rep is not None]
        return [number for rep in reps for number in records.fingerprint(rep)] + list(self._fingerprint)

    def _symmetry_name(self) -> str:
        return repr(self.in_rep) if self.in_rep == self.out_rep else f"{self.in_rep} -> {self.out_rep}"

    def extra_repr(self) -> str:
        return self._symmetry_name()
