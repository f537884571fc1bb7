"""The networks of the `model` configs. Each takes the task first, and works in scaled units."""

from typing import Any

from einops import rearrange
from torch import Tensor, nn

import eqlayers as eq
from eqlayers.functional.pointwise import pointwise

from ..errors import InputError
from ..options import require_count
from ..tasks import Task


def equivariant_mlp(task: Task, hidden: list[int], **options: Any) -> nn.Module:
    """`EquivMLP` between the task's representations."""
    _require_rows(task)
    return eq.EquivMLP(task.in_rep, task.out_rep, hidden, **options)


def plain_mlp(task: Task, hidden: list[int], activation: str) -> nn.Module:
    """An MLP that knows nothing of the symmetry."""
    _require_rows(task)
    layers: list[Any] = []
    width = task.in_rep.size
    for next_width in hidden:
        require_count("model.hidden", next_width)
        layers += [nn.Linear(width, next_width), pointwise(activation)]
        width = next_width
    return nn.Sequential(*layers, nn.Linear(width, task.out_rep.size))


def _require_rows(task: Task) -> None:
    if task.images is not None:
        raise InputError("This model takes no images. Use model=cnn, plain_cnn or vit.")
    if task.molecules is not None:
        raise InputError("This model takes no molecules. Use model=message_passing.")


class SetTransformer(nn.Module):
    """Embed each token, apply equivariant encoder layers, and read out the mean over the tokens.

    No position enters, so the order of the tokens does not matter. A token's features are `copies` of the
    group's standard representation and `scalars` invariants; `options` go to the encoder layers.
    """

    def __init__(self, task: Task, copies: int, scalars: int, num_layers: int, storage: str, **options: Any) -> None:
        super().__init__()
        _require_rows(task)
        if task.token_rep is None:
            raise InputError(
                "model=transformer needs a task whose input is a set of tokens, such as task=poker. "
                "Use model=mlp for this one."
            )
        group = task.in_rep.group
        fields = [group.standard_representation] * copies + [group.trivial_representation] * scalars
        hidden = eq.direct_sum(fields)
        self.in_rep, self.out_rep = task.in_rep, task.out_rep
        self.embed = eq.EquivLinear(task.token_rep, hidden, storage=storage)
        self.layers = nn.Sequential(
            *(eq.EquivTransformerEncoderLayer(hidden, storage=storage, **options) for _ in range(num_layers))
        )
        self.readout = eq.EquivMLP(hidden, task.out_rep, [hidden], activation="gelu", storage=storage)

    def forward(self, x: Tensor) -> Tensor:
        """(..., tokens · token size) → (..., out_rep.size)"""
        tokens = rearrange(x, "... (token size) -> ... token size", size=self.embed.in_rep.size)
        return self.readout(self.layers(self.embed(tokens)).mean(dim=-2))
