"""What all layers share: their representations, and a record of them in the `state_dict`."""

from itertools import islice
from typing import Any

import torch
from torch import Tensor

from ..basis.constants import Device, ModuleWithConstants
from ..symmetry import Representation, RepresentationLike, as_representation
from ..symmetry.matrices import Array
from ..symmetry.representation import check_same_group
from . import records


def check_width(module: torch.nn.Module, x: Tensor, rep: Representation, name: str = "input") -> None:
    if not isinstance(x, Tensor):
        if not isinstance(x, torch.fx.Proxy):
            raise TypeError(f"{type(module).__name__} expects {name} as a plain torch.Tensor, got {type(x).__name__}.")
    elif x.dim() == 0 or x.shape[-1] != rep.size:
        raise ValueError(
            f"{type(module).__name__} expects {name} of width {rep.size} on the last axis, for {rep}; "
            f"got shape {tuple(x.shape)}."
        )


class EquivModule(ModuleWithConstants):
    """A module `f` with `f(x @ in_rep(g).T) == f(x) @ out_rep(g).T`.

    Its `state_dict` has one more entry than its parameters and buffers: a byte tensor with the format
    version, a fingerprint of the symmetry, and whatever else the parameters need to mean the same again.
    """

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
        self._packed_record: Array | None = None
        self.register_load_state_dict_post_hook(EquivModule._follow_parameters)

    @property
    def input_reps(self) -> tuple[Representation, ...]:
        """How each of the leading arguments of `forward` transforms."""
        return (self.in_rep,)

    def new_parameter(self, *shape: int) -> torch.nn.Parameter:
        return torch.nn.Parameter(self._template.new_empty(shape))

    def fingerprint(self) -> list[float]:
        """Numbers that differ between modules whose parameters cannot be exchanged."""
        return [number for rep in (*self.input_reps, self.out_rep) for number in records.fingerprint(rep)]

    def record(self) -> records.Record:
        """What a checkpoint keeps beside the parameters."""
        return {"version": records.FORMAT_VERSION, "name": self._symmetry_name(), "symmetry": self.fingerprint()}

    def adapt(self, state: dict[str, Tensor], prefix: str, record: records.Record | None) -> None:
        """Rewrite this module's entries of a `state_dict`, saved with `record`, before they are loaded."""

    def get_extra_state(self) -> Tensor:
        if self._packed_record is None:
            self._packed_record = records.pack(self.record())
        return torch.from_numpy(self._packed_record.copy())

    def set_extra_state(self, state: Tensor) -> None:
        """The record was read before the parameters were; see `_load_from_state_dict`."""

    def _load_from_state_dict(self, state_dict: dict[str, Tensor], prefix: str, *args: Any, **kwargs: Any) -> None:
        # All of the submodules are checked first, so that a refused checkpoint changes none of them.
        for name, module in self.named_modules(prefix=prefix[:-1]):
            if isinstance(module, EquivModule) and module is not self:
                module._read_record(state_dict, f"{name}.")
        self.adapt(state_dict, prefix, self._read_record(state_dict, prefix))
        super()._load_from_state_dict(state_dict, prefix, *args, **kwargs)

    def _follow_parameters(self, incompatible_keys: Any) -> None:
        """With `assign=True`, parameters arrive on their own device without a call of `.to()`."""
        for parameter in islice(self.parameters(), 1):
            for module in self.modules():
                if isinstance(module, ModuleWithConstants):
                    module.follow(parameter)

    def _read_record(self, state: dict[str, Tensor], prefix: str) -> records.Record | None:
        record = records.read(state, prefix)
        if record is not None and not records.same_symmetry(record["symmetry"], self.fingerprint()):
            raise RuntimeError(
                f"The checkpoint's entry {prefix + records.KEY!r} was saved for another symmetry or size, "
                f"{record['name']}, than this {type(self).__name__} has, {self._symmetry_name()}. The generators' "
                "matrices must match, and not only the names."
            )
        return record

    def _symmetry_name(self) -> str:
        return repr(self.in_rep) if self.in_rep == self.out_rep else f"{self.in_rep} -> {self.out_rep}"

    def extra_repr(self) -> str:
        return self._symmetry_name()
