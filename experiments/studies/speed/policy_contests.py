"""Contests between the parts of a robot's policy, and between statistics."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

import eqlayers as eq

from . import peers
from .layer_contests import against_torch, fields, representation
from .timing import OURS, Contest, Job, Setting, training_step

_PEER, _TARGETS = "symm_learning", {"symm_learning": 2.0}


def _reps(group: str, *widths: int) -> tuple[list[eq.Representation], list[Any]]:
    """Regular fields of these widths: ours and, if it is installed, symm-learning's."""
    ours = [representation(group, width) for width in widths]
    if not peers.has(_PEER):
        return ours, []
    return ours, [peers.symm_sum(fields(peers.escnn_group(group), width, "regular")) for width in widths]


def _peer(setting: Setting, name: str, *arguments: Any, **options: Any) -> Any:
    return setting.place(getattr(peers.load("symm_learning.nn"), name)(*arguments, **options))


def _checked(setting: Setting, module: Any, *inputs: Tensor) -> Any:
    eq.assert_equivariant(setting.place(module), inputs=tuple(x[:4] for x in inputs))
    return module


def recurrent(
    setting: Setting, kind: Any, group: str, width: int, batch: int, steps: int = 16, target: float | None = None
) -> Contest:
    """From 48 inputs."""
    in_rep, hidden = (representation(group, size) for size in (48, width))
    x = setting.randn(steps, batch, in_rep.size)
    rivals = {OURS: _checked(setting, kind(in_rep, hidden), x), "torch": setting.place(kind.counterpart(48, width))}
    jobs = {name: training_step(layer, x, partial(_outputs, layer)) for name, layer in rivals.items()}
    return Contest(jobs, targets=against_torch(target), is_like_for_like=kind is eq.EquivLSTM)


def _outputs(layer: nn.Module, x: Tensor) -> Tensor:
    return layer(x)[0]


def normalizer(setting: Setting, group: str, width: int, batch: int) -> Contest:
    """An update of the statistics and a forward pass, beside batch norms without weights."""
    (rep,), theirs = _reps(group, width)
    x = setting.randn(batch, width)
    ours = _checked(setting, eq.EquivNormalizer(rep), x)

    def update_and_forward(x: Tensor) -> Tensor:
        ours.update(x)
        return ours(x)

    rivals: dict[str, Any] = {OURS: update_and_forward, "torch": setting.place(nn.BatchNorm1d(width, affine=False))}
    rivals |= {_PEER: _peer(setting, "eBatchNorm1d", *theirs, affine=False)} if theirs else {}
    return Contest({name: partial(rival, x) for name, rival in rivals.items()}, targets=_TARGETS)


def normal(setting: Setting, group: str, width: int, batch: int) -> Contest:
    """The log-density of a sample, with a scale that depends on the state."""
    (rep,), theirs = _reps(group, width)
    x, actions = setting.randn(batch, 2 * width), setting.randn(batch, width)
    head = _checked(setting, eq.EquivNormal(rep), *x.chunk(2, 1))
    calls: dict[str, Callable[[Tensor], Tensor]] = {
        OURS: lambda x: head(*x.chunk(2, 1)).log_prob(actions),
        "torch": lambda x: torch.distributions.Normal(x[:, :width], x[:, width:].exp()).log_prob(actions).sum(1),
    }
    if theirs:
        peer = _peer(setting, "eMultivariateNormal", *theirs)
        calls[_PEER] = lambda x: peer(x[:, : peer.in_rep.size]).log_prob(actions)
    return Contest({name: training_step(head, x, call) for name, call in calls.items()}, targets=_TARGETS)


def film(setting: Setting, group: str, width: int, batch: int, steps: int = 16) -> Contest:
    """Channels first, as in a U-Net over time, with a condition of 64 features."""
    (rep, condition_rep), theirs = _reps(group, width, 64)
    x, condition = setting.randn(batch, width, steps), setting.randn(batch, 64)
    layer, plain = _checked(setting, eq.EquivFiLM(rep, condition_rep, dim=1), x, condition), nn.Linear(64, 2 * width)

    def by_torch(x: Tensor) -> Tensor:
        scale, shift = plain(condition).unsqueeze(2).chunk(2, 1)
        return x * (1 + scale) + shift

    jobs = {OURS: training_step(layer, x, lambda x: layer(x, condition))}
    jobs["torch"] = training_step(setting.place(plain), x, by_torch)
    if theirs:
        affine = _peer(setting, "eAffine", theirs[0], learnable=False)
        sizes = [affine.num_scale_dof, affine.num_bias_dof]
        encoder = setting.place(nn.Linear(64, sum(sizes)))

        def by_peer(x: Tensor) -> Tensor:
            return affine(x.mT, *encoder(condition).unsqueeze(1).expand(-1, steps, -1).split(sizes, 2)).mT

        jobs[_PEER] = training_step(encoder, x, by_peer)
    return Contest(jobs, targets=_TARGETS)


def invariant_parameter(setting: Setting, group: str, width: int) -> Contest:
    """Added to one sample."""
    (rep,), theirs = _reps(group, width)
    x, ours = setting.randn(1, width), setting.place(eq.InvariantParameter(rep))
    plain: Any = setting.place(nn.ParameterList([torch.zeros(width)]))
    jobs = {OURS: training_step(ours, x, lambda x: x + ours()), "torch": training_step(plain, x, plain[0].add)}
    jobs |= {_PEER: training_step(_peer(setting, "InvariantBias", *theirs), x)} if theirs else {}
    return Contest(jobs, targets=_TARGETS)


def time_convolution(setting: Setting, group: str, width: int, batch: int, steps: int = 16) -> Contest:
    (rep,), theirs = _reps(group, width)
    x = setting.randn(batch, width, steps)
    rivals = {OURS: _checked(setting, eq.EquivConv1d(rep, rep, 3, padding=1), x)}
    rivals["torch"] = setting.place(nn.Conv1d(width, width, 3, padding=1))
    rivals |= {_PEER: _peer(setting, "eConv1d", *theirs * 2, 3, padding=1)} if theirs else {}
    jobs = {name: training_step(layer, x) for name, layer in rivals.items()}
    return Contest(jobs, targets=_TARGETS, is_like_for_like=True)


def statistic(setting: Setting, name: str, group: str, width: int, samples: int) -> Contest:
    """`var_mean`, `cov` or `lstsq`."""
    (rep,), theirs = _reps(group, width)
    x, y = setting.randn(2, samples, width)
    data = (x,) if name == "var_mean" else (x, y)
    plain: dict[str, Job] = {
        "var_mean": partial(torch.var_mean, x, 0),
        "cov": lambda: (y - y.mean(0)).T @ (x - x.mean(0)),
        "lstsq": partial(torch.linalg.lstsq, x, y),
    }
    jobs: dict[str, Job] = {OURS: partial(getattr(eq.stats, name), *data, *[rep] * len(data)), "torch": plain[name]}
    if theirs:
        module = peers.load("symm_learning.linalg" if name == "lstsq" else "symm_learning.stats")
        jobs[_PEER] = partial(getattr(module, name), *data, *theirs * len(data))
    return Contest(jobs, targets=_TARGETS)
