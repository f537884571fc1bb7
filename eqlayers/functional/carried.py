"""A module that carries the source of its function, and so unpickles where only torch is installed.

A `torch.fx` graph is saved as source too, but it cannot branch on an optional argument or loop over time.
"""

import hashlib
import inspect
import linecache
from functools import cache
from typing import Any

from torch import nn

_REBUILD = "exec(arguments[0], globals()) or carried(*arguments)"


def carried(own_source: str, source: str, name: str) -> nn.Module:
    """A module that calls the function `name` of `source`, in TorchScript too. `own_source` is this file's text."""
    return _class_of(own_source, source, name)().eval()


@cache
def _class_of(own_source: str, source: str, name: str) -> type[nn.Module]:
    label = f"carried_{name}_{hashlib.sha256(source.encode()).hexdigest()[:12]}"
    scope: dict[str, Any] = {"__name__": label}
    _define(source, f"<{label}>", scope)
    parameters = inspect.signature(scope[name]).parameters
    typed, passed = ", ".join(map(str, parameters.values())), ", ".join(parameters)
    _define(f"def forward(self, {typed}):\n    return {name}({passed})\n", f"<{label}.forward>", scope)

    def reduce(self: nn.Module, protocol: int) -> tuple[Any, ...]:
        return eval, (_REBUILD, {"arguments": (own_source, source, name)})

    return type("Carried", (nn.Module,), {"forward": scope["forward"], "__reduce_ex__": reduce, "__module__": label})


def _define(source: str, filename: str, scope: dict[str, Any]) -> None:
    """TorchScript reads a function's source from the cache of lines."""
    linecache.cache[filename] = len(source), None, source.splitlines(keepends=True), filename
    exec(compile(source, filename, "exec"), scope)
