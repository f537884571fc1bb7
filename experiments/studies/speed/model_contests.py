"""Contests between whole models, each beside plain torch at the widths that it was asked for."""

from collections.abc import Sequence
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

import eqlayers as eq

from . import peers
from .layer_contests import EAGER, against_torch, checked, flop_bound, plain_layers
from .timing import OURS, Contest, Job, Setting, inference, training_step

Ends = tuple[eq.Representation, eq.Representation]


def quadruped(mirrors: int) -> Ends:
    """48 observations and 12 actions, under the left-right mirror or both mirrors."""
    group = eq.groups.from_generators([np.diag([1, -1, 1]), np.diag([-1, 1, 1])][:mirrors])
    legs = group.representation([np.eye(4)[[1, 0, 3, 2]], np.eye(4)[[2, 3, 0, 1]]][:mirrors])
    leg = group.representation([np.diag([-1, 1, 1]), np.diag([1, -1, -1])][:mirrors])
    joints = legs.tensor(leg)
    return 3 * group.standard_representation + group.pseudovector_representation + 3 * joints, joints


def masses(group: str) -> Ends:
    """Those of the inertia task."""
    vector = peers.our_group(group).standard_representation
    return 5 * vector.symmetry.trivial_representation + 5 * vector, vector.tensor(vector)


def scalars_and_vectors(scalars: int, vectors: int) -> eq.Representation:
    group = peers.our_group("O(3)")
    return scalars * group.trivial_representation + vectors * group.standard_representation


def mlp(
    setting: Setting,
    ends: Ends,
    hidden: Sequence[int],
    batch: int,
    mode: str = "train",
    target: float | None = None,
    activation: type[nn.Module] = nn.ReLU,
) -> Contest:
    """`mode` is `train`, `eval`, `compiled`, or `load` for a `load_state_dict`."""
    sizes = [ends[0].size, *hidden, ends[1].size]
    plain = plain_layers(pairwise(sizes), activation)
    model = eq.EquivMLP(*ends, hidden, activation=activation)
    return _contest(setting, model, plain, setting.randn(batch, sizes[0]), mode, target)


def encoder(
    setting: Setting,
    rep: eq.Representation,
    batch: int = 16,
    tokens: int = 64,
    dropout: float = 0.0,
    mode: str = "train",
    target: float | None = None,
) -> Contest:
    """Eight heads, and a feed-forward block of four times the width."""
    model = eq.EquivTransformerEncoderLayer(rep, 8, 4 * rep.size, dropout)
    plain = nn.TransformerEncoderLayer(rep.size, 8, 4 * rep.size, dropout, batch_first=True)
    return _contest(setting, model, plain, setting.randn(batch, tokens, rep.size), mode, target)


def _contest(
    setting: Setting, model: nn.Module, plain: nn.Module, x: Tensor, mode: str, target: float | None
) -> Contest:
    rivals: dict[str, Any] = {OURS: checked(setting.place(model), x), "torch": setting.place(plain)}
    targets = dict(against_torch(target))
    if mode == "load":
        return Contest({name: _loading(module) for name, module in rivals.items()}, targets=targets)
    if mode == "compiled":
        torch.compiler.reset()
        rivals = {name: torch.compile(module, fullgraph=True) for name, module in rivals.items()} | {EAGER: model}
        targets[EAGER] = 1
    job = inference if mode == "eval" else training_step
    return Contest({name: job(module, x) for name, module in rivals.items()}, _bound(model, plain), targets)


def _loading(module: nn.Module) -> Job:
    return partial(module.load_state_dict, module.state_dict())


def _bound(model: nn.Module, plain: nn.Module) -> float:
    """Of the linear layers alone. Gated layers are wider than the width that was asked for."""
    ours = sum(layer.in_features * layer.out_features for layer in model.modules() if isinstance(layer, eq.EquivLinear))
    theirs = sum(parameter.numel() for parameter in plain.parameters() if parameter.dim() == 2)
    return flop_bound(model) * theirs / ours
