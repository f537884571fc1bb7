"""Modules that save a record of their symmetry and architecture, and check and restore it on loading."""

import weakref
from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any, cast

import torch
from torch import Tensor, nn

from .._torch import is_recorded
from ..functional.constants import Device, ModuleWithConstants
from ..symmetry.matrices import Array
from . import format_1, records
from .records import KEY, Record

State = dict[str, Tensor]


class Checkpointed(ModuleWithConstants):
    """A module whose `state_dict` has one more entry than its parameters and buffers: its record.

    The record holds the format's version, `fingerprint()`, the entries of `architecture()` and those of `meaning()`.
    """

    def __init__(self, device: Device = None, dtype: torch.dtype | None = None) -> None:
        super().__init__(device, dtype)
        self._buffers = _Buffers(self, self._buffers)
        self.register_load_state_dict_post_hook(Checkpointed._follow_parameters)

    def fingerprint(self) -> list[float]:
        """Numbers that differ between modules whose parameters cannot be exchanged."""
        raise NotImplementedError

    def architecture(self) -> Record:
        """What shapes the function, apart from the parameters and the constructor's arguments."""
        return {}

    def restore(self, record: Record) -> None:
        """Take on the architecture in a record."""

    def parts_for(self, record: Record) -> Mapping[str, nn.Module]:
        """Stand-ins, by name, for the submodules that `restore` would change."""
        return {}

    def meaning(self) -> Record:
        """What it takes to convert the parameters for a module that stores the same function in another way."""
        return {}

    def means_the_same(self, record: Record) -> bool:
        """Whether parameters that were saved with this record fit as they are."""
        return True

    def adapt(self, state: State, prefix: str, record: Record | None) -> None:
        """Rewrite this module's entries of a `state_dict`, saved with `record`, before they are loaded."""

    @cached_property
    def _record(self) -> Record:
        symmetry = records.portable(self.fingerprint())
        return {"version": records.FORMAT_VERSION, "symmetry": symmetry, **self.architecture(), **self.meaning()}

    @cached_property
    def _encoded_record(self) -> Array:
        return records.encode(self._record)

    @cached_property
    def _own_entry(self) -> Tensor:
        return torch.tensor(self._encoded_record, dtype=torch.float32, device="cpu")

    def get_extra_state(self) -> Tensor:
        return self._template.new_tensor(self._encoded_record)

    _extra_state = property(get_extra_state)

    def set_extra_state(self, state: Tensor) -> None:
        """Check and restore a record on its own, for loaders that write the parameters themselves."""
        if (record := self._read(state, KEY, is_whole=True)) is None:
            return
        if record is not self._record and not self.means_the_same(record):
            raise RuntimeError(
                f"The checkpoint's parameters for {type(self).__name__}({self.extra_repr()}) refer to other hidden "
                "fields or another change of basis than it has. Load them with `load_state_dict`, which adapts them."
            )
        self._restore(record)
        if self._template.is_meta:  # Such a loader puts the parameters in place without a call of `.to()`.
            self._follow_all(torch.empty(0, device=state.device, dtype=self._template.dtype))

    def _load_from_state_dict(self, state_dict: State, prefix: str, *args: Any, **kwargs: Any) -> None:
        record = self._check(state_dict, prefix, is_whole=False)
        if record is not None:
            self._restore(record)
        self.adapt(state_dict, prefix, record)
        if prefix + KEY in state_dict:
            state_dict[prefix + KEY] = torch.empty(0)  # All is done, so `set_extra_state` gets a blank.
        super()._load_from_state_dict(state_dict, prefix, *args, **kwargs)

    def _check(self, state: State, prefix: str, is_whole: bool) -> Record | None:
        """This module's record. Those of its submodules are checked too, so that a refusal changes none of them."""
        record = self._read(state.get(prefix + KEY), prefix + KEY, is_whole)
        stand_ins = {} if record is None or record is self._record else self.parts_for(record)
        for name, module in _nearest_checkpointed(self):
            stand_in = stand_ins.get(name)
            module = stand_in if isinstance(stand_in, Checkpointed) else module
            module._check(state, f"{prefix}{name}.", is_whole=record is not None)
        if record is not None and record is not self._record:
            state[prefix + KEY] = torch.from_numpy(records.encode(record))  # So that it is migrated only once.
        return record

    def _read(self, encoded: Tensor | None, key: str, is_whole: bool) -> Record | None:
        """The record in the current format, if it fits this module. A tensor without values holds none."""
        if encoded is None or encoded.is_meta or not encoded.numel():
            return None
        encoded = encoded.cpu()
        if encoded.equal(self._own_entry if encoded.dtype == torch.float32 else self._own_entry.to(encoded.dtype)):
            return self._record
        if not encoded.any():
            return None
        numbers = encoded.detach().double().numpy()
        try:
            record = records.decode(numbers) if records.is_encoded(numbers) else format_1.decode(numbers)
        except records.DamagedRecordError:
            raise RuntimeError(
                f"The checkpoint's entry {key!r} is damaged. It records the symmetry and the architecture, and "
                "outlasts casts and weighted sums of one kind of model only. Pass it through unchanged."
            ) from None
        if record["version"] > records.FORMAT_VERSION:
            raise RuntimeError(
                f"The checkpoint's entry {key!r} has format {record['version']}; this eqlayers reads up to "
                f"{records.FORMAT_VERSION}. Upgrade it."
            )
        if not records.same_numbers(record["symmetry"], self._record["symmetry"]):
            raise RuntimeError(
                f"The checkpoint's entry {key!r} was saved for another symmetry or size, or other settings, with "
                f"{record['symmetry'][0]} inputs, than this {type(self).__name__}({self.extra_repr()}) has. The "
                "generators' matrices must match, and not only the names."
            )
        return format_1.upgrade(record, self, is_whole) if record["version"] == 1 else record

    def _restore(self, record: Record) -> None:
        if record is not self._record and any(record[name] != own for name, own in self.architecture().items()):
            self.restore(record)
            self._forget_record()
            cast(_Buffers, self._buffers).given = None

    def _forget_record(self) -> None:
        for name in ("_record", "_encoded_record", "_own_entry"):
            vars(self).pop(name, None)

    def _follow_parameters(self, incompatible_keys: Any) -> None:
        """With `assign=True`, parameters arrive on their own device without a call of `.to()`."""
        # Its own come first, without the walk over all parts, since a target network loads on every step.
        parameter = next(iter(self._parameters.values()), None)
        parameter = next(self.parameters(), None) if parameter is None else parameter
        if parameter is not None and not self.is_placed_like(parameter):
            self._follow_all(parameter)

    def _follow_all(self, tensor: Tensor) -> None:
        for module in self.modules():
            if isinstance(module, ModuleWithConstants):
                module.follow(tensor)

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_buffers": dict(self._buffers.items())}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self._forget_record()
        super().__setstate__(state)
        self._buffers = _Buffers(self, self._buffers)


class _Buffers(dict[str, Tensor | None]):
    """A module's buffers, and a slot through which its record can be read and set.

    accelerate and `functional_call` take each entry of a `state_dict` for a parameter or a buffer, and write it into
    this dictionary. A real buffer would be written unchecked, and DDP would broadcast it on every step.
    """

    def __init__(self, owner: Checkpointed, buffers: Mapping[str, Tensor | None]) -> None:
        super().__init__(dict(buffers.items()) | {KEY: None})
        self._owner = weakref.ref(owner)
        self.given: Tensor | None = None
        """What was last set, for `functional_call` to take back."""

    def __getitem__(self, name: str) -> Tensor | None:
        if name != KEY:
            return super().__getitem__(name)
        if self.given is not None or torch.compiler.is_compiling() or (owner := self._owner()) is None:
            return self.given
        return torch.tensor(owner._encoded_record, device="cpu")

    def __setitem__(self, name: str, value: Tensor | None) -> None:
        if name != KEY:
            super().__setitem__(name, value)
            return
        if value is not None and not torch.compiler.is_compiling() and (owner := self._owner()) is not None:
            if value.is_meta and not owner._template.is_meta:
                raise RuntimeError(f"{KEY} is needed to check a checkpoint, so its module cannot be offloaded to disk.")
            if not is_recorded(value):
                owner.set_extra_state(value)
        self.given = value


def _nearest_checkpointed(module: nn.Module) -> Iterator[tuple[str, Checkpointed]]:
    for name, child in module._modules.items():
        if isinstance(child, Checkpointed):
            yield name, child
        elif child is not None and child._modules:
            yield from ((f"{name}.{inner}", found) for inner, found in _nearest_checkpointed(child))
