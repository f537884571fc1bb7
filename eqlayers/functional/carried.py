"""A module that carries the source of its function, and so unpickles where only torch is installed.

A `torch.fx` graph is saved as source too, but it cannot branch on an optional argument, as attention must.
"""

from typing import Any

from torch import nn

_REBUILD = "exec(arguments[0], globals()) or Carried(*arguments)"


class Carried(nn.Module):
    """Calls the function `name` that `source` defines. `own_source` is the text of this file."""

    def __init__(self, own_source: str, source: str, name: str) -> None:
        super().__init__()
        self.arguments = own_source, source, name
        scope: dict[str, Any] = {}
        exec(source, scope)
        self.function = scope[name]
        self.eval()

    def forward(self, *args: Any) -> Any:
        return self.function(*args)

    def __reduce__(self) -> tuple[Any, ...]:
        return eval, (_REBUILD, {"arguments": self.arguments})
