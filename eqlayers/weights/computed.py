"""A weight or a bias that is computed from coefficients, and passes writes on to them."""

import copy
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from .._torch import is_recorded, version, without_subclasses
from .partial_writes import PartialWrites

Map = Callable[[Tensor], Tensor]

_FREEZERS = (Tensor.requires_grad_, Tensor.requires_grad.__set__)  # type: ignore[attr-defined]


def computed(coefficients: Tensor, synthesize: Map, project: Map, writes: PartialWrites, name: str) -> Tensor:
    """`synthesize(coefficients)`. A write to it, or to a view of it, sets the coefficients to its projection."""
    if is_recorded(coefficients):
        return synthesize(coefficients)

    def store(value: Tensor) -> None:
        whole = writes.whole(name, value)
        coefficients.copy_(project(whole))
        writes.remember(name, whole, synthesize(coefficients))

    # Tensors that are made in inference mode do not count their writes.
    has_grad = torch.is_grad_enabled()
    with torch.inference_mode(False), torch.set_grad_enabled(has_grad):
        value = synthesize(coefficients)
        return value if is_recorded(value) else _Source(coefficients, value, store).wrap(value, is_whole=True)


def is_written_back(value: Any, coefficients: Tensor | None) -> bool:
    """Whether `value` is the whole tensor that was computed from these coefficients, and has been written to."""
    return type(value) is Computed and value.source.has_written(coefficients, value.shape)


class _Source:
    """What a computed tensor and all of its views share."""

    def __init__(self, coefficients: Tensor, value: Tensor, store: Callable[[Tensor], None]) -> None:
        self.coefficients, self._value, self._store = coefficients, value.detach(), store
        self._seen = coefficients.detach().clone()
        self._is_written = False

    def is_viewed_by(self, x: Any) -> bool:
        return (
            type(x) is Tensor
            and x.layout == torch.strided
            and not is_recorded(x)
            and x.untyped_storage().data_ptr() == self._value.untyped_storage().data_ptr()
        )

    def has_written(self, coefficients: Tensor | None, shape: torch.Size) -> bool:
        return self._is_written and coefficients is self.coefficients and shape == self._value.shape

    def wrap(self, view: Tensor, is_whole: bool = False) -> Tensor:
        wrapped = view.as_subclass(Computed)
        wrapped.source, wrapped.is_whole = self, is_whole
        return wrapped

    @torch.no_grad()
    def write_back(self) -> None:
        coefficients, seen = self.coefficients, self._seen
        is_alike = all(getattr(coefficients, name) == getattr(seen, name) for name in ("shape", "dtype", "device"))
        if not (is_alike and torch.allclose(coefficients, seen, rtol=0, atol=0, equal_nan=True)):
            raise RuntimeError(
                "This weight or bias was computed before the layer's coefficients last changed, so writing to it "
                "would undo that change. Read it from the layer again, or use storage='dense'."
            )
        self._store(self._value)
        self._seen, self._is_written = coefficients.clone(), True


class _RelatedToParameter(type(Tensor)):  # type: ignore[misc]
    """`torch.testing.assert_close` compares two tensors only if one is an instance of the other's class."""

    def __instancecheck__(cls, instance: Any) -> bool:
        return type(instance) in (cls, nn.Parameter)


class Computed(Tensor, metaclass=_RelatedToParameter):
    """The result of `computed`, or a view of it. Anything else that is made from it is a plain tensor."""

    source: _Source
    is_whole: bool
    """Whether this is the tensor that the layer gave, and no view."""

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        with without_subclasses():
            return func(*args, **(kwargs or {})) if torch.compiler.is_compiling() else _call(func, args, kwargs or {})

    def _plain(self) -> Tensor:
        return self.as_subclass(Tensor)

    def _become_parameter(self, is_parameter: bool) -> None:
        """`nn.Parameter(layer.weight)` marks its result in this way. It is then a tensor of its own."""
        del self.source, self.is_whole
        self.__class__ = nn.Parameter  # type: ignore[assignment]
        self.data = self.detach().clone()

    _is_param = property(lambda self: False, _become_parameter)

    def __deepcopy__(self, memo: dict[int, Any]) -> Tensor:
        return copy.deepcopy(self._plain(), memo)

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self._plain().__reduce_ex__(protocol)

    def set_(self, *args: Any, **kwargs: Any) -> Any:
        raise RuntimeError("A computed weight or bias cannot take on another storage. Use `copy_`.")

    def __format__(self, format_spec: str) -> str:
        return format(self._plain(), format_spec)

    def __repr__(self, **options: Any) -> str:  # type: ignore[override]
        return self._plain().__repr__(**options)


def _call(func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    operands = list(_computed_among([*args, *kwargs.values()]))
    if func in _FREEZERS and args[0].is_whole:
        args[0].source.coefficients.requires_grad_(*args[1:], **kwargs)
        return args[0] if func is Tensor.requires_grad_ else None
    versions, were_tracked = list(map(version, operands)), [operand.requires_grad for operand in operands]
    if func == Tensor.data.__set__:  # type: ignore[attr-defined]
        func = _overwrite
    elif func == Tensor.data.__get__:  # type: ignore[attr-defined]
        func = Tensor.detach  # The same values, with a count of writes in inference mode too.
    result = func(*args, **kwargs)
    for operand, before, was_tracked in zip(operands, versions, were_tracked):
        if version(operand) != before:
            if was_tracked and torch.is_grad_enabled() and func is not _overwrite and _is_tracked(func):
                raise RuntimeError(
                    "A layer's weight or bias was changed in place while gradients were being recorded. To change "
                    "the layer, write under `torch.no_grad()`. To leave it as it is, work on a `clone()`."
                )
            operand.source.write_back()
    return _with_views_wrapped(result, operands)


def _is_tracked(func: Any) -> bool:
    """The functions of `torch.nn.init` turn gradients off themselves."""
    return getattr(func, "__module__", None) != nn.init.__name__


def _overwrite(target: Tensor, values: Tensor) -> None:
    if values.shape != target.shape or values.dtype != target.dtype or values.device != target.device:
        raise RuntimeError(
            f"A computed weight or bias keeps its shape, dtype and device: expected {tuple(target.shape)}, "
            f"{target.dtype} and {target.device}; got {tuple(values.shape)}, {values.dtype} and {values.device}."
        )
    target.detach().copy_(values.detach().clone())


def _computed_among(values: Any) -> Iterator[Computed]:
    for value in values:
        if type(value) is Computed:
            yield value
        elif isinstance(value, list | tuple):
            yield from _computed_among(value)


def _with_views_wrapped(result: Any, operands: list[Computed]) -> Any:
    if type(result) in (list, tuple):
        return type(result)(_with_views_wrapped(item, operands) for item in result)
    if isinstance(result, np.ndarray) and not result.flags.owndata:
        result.flags.writeable = False  # Nothing would notice a write through NumPy.
    return next((operand.source.wrap(result) for operand in operands if operand.source.is_viewed_by(result)), result)
