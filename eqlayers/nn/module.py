"""What all layers share: their representations, and a record of them in the `state_dict`."""

import json
import zlib
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..basis.constants import Device, ModuleWithConstants
from ..symmetry import Representation, RepresentationLike, as_representation
from ..symmetry.matrices import gaussian
from ..symmetry.representation import check_same_group

FORMAT_VERSION = 1
RECORD_KEY = "_extra_state"


def fingerprint(rep: Representation) -> list[float]:
    """The size, and `u @ rep(g) @ v` for each generator `g` and fixed generic vectors `u` and `v`."""
    u, v = gaussian(2, rep.size) / rep.size**0.25
    generators = range(len(rep.symmetry.generators))
    return [rep.size] + [float(u @ rep.transform([f.images[k] for f in rep.fields], v)) for k in generators]


def check_width(module: torch.nn.Module, x: Tensor, rep: Representation, name: str = "input") -> None:
    if not isinstance(x, torch.fx.Proxy) and (x.dim() == 0 or x.shape[-1] != rep.size):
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
        self._packed_record: bytes | None = None

    @property
    def input_reps(self) -> tuple[Representation, ...]:
        """How each of the leading arguments of `forward` transforms."""
        return (self.in_rep,)

    def new_parameter(self, *shape: int) -> torch.nn.Parameter:
        return torch.nn.Parameter(self._template.new_empty(shape))

    def record(self) -> dict[str, Any]:
        """JSON data that a checkpoint keeps beside the parameters."""
        return {
            "version": FORMAT_VERSION,
            "name": self._symmetry_name(),
            "symmetry": [number for rep in (*self.input_reps, self.out_rep) for number in fingerprint(rep)],
        }

    def adapt(self, state: dict[str, Tensor], prefix: str, record: dict[str, Any] | None) -> None:
        """Rewrite this module's entries of a `state_dict`, saved with `record`, before they are loaded."""

    def get_extra_state(self) -> Tensor:
        if self._packed_record is None:
            self._packed_record = zlib.compress(json.dumps(self.record()).encode())
        return torch.from_numpy(np.frombuffer(self._packed_record, np.uint8).copy())

    def set_extra_state(self, state: Tensor) -> None:
        """The record was read before the parameters were; see `_load_from_state_dict`."""

    def _load_from_state_dict(self, state: dict[str, Tensor], prefix: str, *args: Any, **kwargs: Any) -> None:
        # All of the submodules are checked first, so that a refused checkpoint changes none of them.
        for name, module in self.named_modules(prefix=prefix[:-1]):
            if isinstance(module, EquivModule):
                module._read_record(state, f"{name}." if name else "")
        self.adapt(state, prefix, self._read_record(state, prefix))
        super()._load_from_state_dict(state, prefix, *args, **kwargs)
        # With `assign=True`, parameters arrive on their own device without a call of `.to()`.
        arrived = next((p for p in self.parameters(recurse=False)), None)
        for module in self.modules() if arrived is not None else ():
            if isinstance(module, ModuleWithConstants):
                module.follow(arrived)

    def _read_record(self, state: dict[str, Tensor], prefix: str) -> dict[str, Any] | None:
        if (packed := state.get(prefix + RECORD_KEY)) is None:
            return None
        where = f"The checkpoint's entry {prefix + RECORD_KEY!r}"
        try:
            # Rounded, because averaging state dicts, as for a target network, turns the bytes into floats.
            record = json.loads(zlib.decompress(packed.cpu().double().round().byte().numpy().tobytes()))
        except zlib.error:
            raise RuntimeError(f"{where} is damaged. Pass integer tensors through unchanged.") from None
        if record["version"] > FORMAT_VERSION:
            raise RuntimeError(
                f"{where} has format {record['version']}, and this eqlayers reads up to {FORMAT_VERSION}. Upgrade it."
            )
        ours, theirs = (
            json.loads(zlib.decompress(self.get_extra_state().numpy()))["symmetry"],
            record["symmetry"],
        )
        if len(ours) != len(theirs) or not np.allclose(ours, theirs, rtol=0, atol=1e-4):
            raise RuntimeError(
                f"{where} was saved for another symmetry, {record['name']}, than this {type(self).__name__} has, "
                f"{self._symmetry_name()}. The generators' matrices must match, and not only the names and sizes."
            )
        return record

    def _symmetry_name(self) -> str:
        return repr(self.in_rep) if self.in_rep == self.out_rep else f"{self.in_rep} -> {self.out_rep}"

    def extra_repr(self) -> str:
        return self._symmetry_name()
