"""Records a layer as a graph of torch's operations, and dresses that graph for the code that will hold it."""

import inspect
import operator
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, Optional

from torch import Tensor, fx, nn

from .._torch import traceable_assert
from ..functional import carried
from ..nn.module import EquivModule

_READ_BY_STACKS = ("norm1", "norm2", "linear1", "linear2")

_SCRIPT_TYPES: dict[Any, Any] = {
    bool: bool,
    Tensor | None: Optional[Tensor],  # noqa: UP045
    tuple[Tensor, Tensor] | None: Optional[tuple[Tensor, Tensor]],  # noqa: UP045
}
"""The annotations of our layers' arguments, in the form that `torch.fx` can write."""


def trace(
    function: Callable[..., Any],
    name: str,
    keep: Callable[[Tensor], Tensor],
    called: Mapping[Any, nn.Module],
) -> fx.GraphModule:
    """A graph of a module or a function. That of a layer refuses features that are not floats.

    Args:
        keep: Gives the copy of a tensor that the graph holds.
        called: Modules that the graph calls in place of some parts.
    """
    recorder = _Recorder(keep)
    parameters = list(inspect.signature(getattr(function, "forward", function)).parameters.values())
    if count := getattr(function, "traced_arguments", None):
        parameters = [inspect.Parameter(own.name, own.kind) for own in parameters[:count]]
    arguments = [recorder.placeholder(parameter) for parameter in parameters]
    for argument, rep in zip(arguments, getattr(function, "input_reps", ())):
        if rep is not None:
            traceable_assert(argument.is_floating_point(), "Expected input of a floating-point dtype.")
    for part in function.modules() if isinstance(function, nn.Module) else ():
        if part in called:
            vars(part)["forward"] = partial(recorder.call, called[part])
        elif isinstance(part, EquivModule) and (own := type(part).carried) is not None:
            sources = inspect.getsource(carried), inspect.getsource(inspect.getmodule(own))  # type: ignore[arg-type]
            vars(part)["carried"] = partial(recorder.call, carried.carried(*sources, own.__name__))
    recorder.graph.output(recorder.create_arg(function(*arguments)))
    for part in called:
        vars(part).pop("forward", None)
    return fx.GraphModule(recorder.root, recorder.graph, name)


def attach(graph: nn.Module, **attributes: Any) -> None:
    """Set attributes that outlast a copy of the graph."""
    for name, value in attributes.items():
        setattr(graph, name, value)
    vars(graph).update(attributes)
    vars(graph)["meta"].setdefault("_user_preserved_attributes", {}).update(attributes)


def suit_stacks(graph: nn.Module, batch_first: bool) -> None:
    """Give a transformer layer what torch's stacks read of one.

    Only `batch_first` matters. The rest is for a fast path that they do not take, but that TorchScript compiles.
    """
    attention = _with_empty("in_proj_weight", "in_proj_bias")
    attention.out_proj, vars(attention)["batch_first"] = _with_empty("weight", "bias"), batch_first
    attach(graph, self_attn=attention, **{name: _with_empty("weight", "bias") for name in _READ_BY_STACKS})


def _with_empty(*names: str) -> nn.Module:
    module = nn.Module().eval()
    vars(module).update(dict.fromkeys(names, Tensor()))
    return module


def holder(graph: nn.Module) -> nn.Module:
    """A module that calls the graph. Unlike a graph, it keeps unused submodules and tensors when it is copied."""
    result = nn.Module()
    result.graph = graph
    vars(result)["forward"] = graph
    vars(result)["__prepare_scriptable__"] = partial(operator.getitem, [graph], 0)  # torch.jit.script takes the graph.
    return result


class _Recorder(fx.proxy.GraphAppendingTracer):
    """Records what happens to the inputs. Work on weights alone runs at once, and its result is kept."""

    def __init__(self, keep: Callable[[Tensor], Tensor]) -> None:
        super().__init__(fx.Graph())
        self.root, self._keep = nn.Module(), keep
        self._names: dict[Tensor, str] = {}

    def create_arg(self, a: Any) -> Any:
        if not isinstance(a, Tensor):
            return super().create_arg(a)
        kept = self._keep(a)
        name = self._names.setdefault(kept, f"tensor{len(self._names)}")
        self.root.register_buffer(name, kept)
        return self.create_node("get_attr", name, (), {})

    def create_proxy(self, kind: str, target: Any, args: Any, kwargs: Any, *more: Any, **named: Any) -> fx.Proxy:
        if (kind, target) == ("call_method", "unflatten"):  # ONNX opset 11 lacks it.
            x, dim, sizes = args
            shape = x.shape[:dim] + tuple(sizes)
            return x.reshape(shape if dim == -1 else shape + x.shape[dim + 1 :])
        return super().create_proxy(kind, target, args, kwargs, *more, **named)

    def placeholder(self, parameter: inspect.Parameter) -> fx.Proxy:
        """TorchScript takes an argument for a tensor unless it has a type."""
        default = () if parameter.default is parameter.empty else (parameter.default,)
        kind = _SCRIPT_TYPES.get(parameter.annotation)
        return self.create_proxy("placeholder", parameter.name, default, {}, type_expr=kind)

    def call(self, module: nn.Module, *arguments: Any, **keywords: Any) -> fx.Proxy:
        """Records one call of a module that looks at its arguments when it runs."""
        name = f"called{len(self.root._modules)}"
        self.root.add_module(name, module)
        return self.create_proxy("call_module", name, arguments, keywords)
