"""Parts of a layer that are built when they are first used, under a compiler or a transform too."""

import threading
import weakref
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, Generic, TypeVar

import torch

from .._torch import constant_when_compiled

T = TypeVar("T")

_unbuilt: "weakref.WeakSet[Lazy[Any]]" = weakref.WeakSet()
_unbuilt_lock = threading.Lock()


class Lazy(Generic[T]):
    """`build(*arguments)`, once `get` is called.

    Args:
        shape: Sizes that the same part of an equal layer has too.
    """

    def __init__(self, build: Callable[..., T], *arguments: Any, shape: tuple[int, ...]) -> None:
        self.kind = f"{build.__qualname__}{shape}"
        self.__setstate__({"_build": build, "_arguments": arguments, "_value": None})

    def get(self) -> T:
        if torch.compiler.is_dynamo_compiling():
            _build_all(self.kind)
        elif self._value is None:
            self.build()
        return self._value

    def build(self) -> None:
        self._value: Any = _in_new_thread(self._build, self._arguments)
        with _unbuilt_lock:
            _unbuilt.discard(self)

    def __setstate__(self, state: dict[str, Any]) -> None:
        self._build: Callable[..., T]
        self._arguments: tuple[Any, ...]
        vars(self).update(state)
        if self._value is None:
            with _unbuilt_lock:
                _unbuilt.add(self)


@constant_when_compiled
def _build_all(kind: str) -> None:
    """The compiler runs this while it traces. Equal layers are built too, so that they can share its graph."""
    with _unbuilt_lock:
        parts = [part for part in _unbuilt if part.kind == kind]
    for part in parts:
        part.build()


def _in_new_thread(function: Callable[..., T], arguments: tuple[Any, ...]) -> T:
    """torch's modes belong to a thread. In the caller's, a new tensor may be fake, traced or wrapped by torch.func."""
    result: Future[T] = Future()

    def run() -> None:
        try:
            result.set_result(function(*arguments))
        except BaseException as error:
            result.set_exception(error)

    # Not through an executor, which refuses work once the main thread has ended.
    threading.Thread(target=run).start()
    return result.result()
