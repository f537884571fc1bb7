"""Which named part is at fault, when the data contradicts a symmetry.

A wrong rule for one part can be repaired by some other matrix for that part alone, and a right one gains nothing from
that freedom. So each part in turn gets the best matrix, and those that remove most of the error are the suspects.
"""

import torch
from torch import Tensor, nn

import eqlayers as eq

_MAX_ROWS, _STEPS, _RATE = 512, 120, 0.1

_REPAIRED_SHARE = 0.25
"""A suspect leaves at most this share of the error, and at most `_NEAR_BEST` times what the best one leaves."""
_NEAR_BEST = 3.0

_FOREIGN_SHIFT = 1.0
"""Moved values are unlike recorded ones if their mean differs by so many standard deviations."""


def parts_of(rep: eq.Representation, side: str) -> dict[str, slice]:
    """The named parts, and each other coordinate on its own."""
    is_named = torch.zeros(rep.size, dtype=torch.bool)
    for span in rep.names.values():
        is_named[span] = True
    others = {f"{side}{k}": slice(k, k + 1) for k in range(rep.size) if not is_named[k]}
    return dict(sorted((rep.names | others).items(), key=lambda part: part[1].start))


def repairing_parts(
    model: nn.Module, x: Tensor, moves: tuple[Tensor, Tensor], inputs: dict[str, slice], targets: dict[str, slice]
) -> list[str]:
    """The parts that are suspected of breaking `model(x @ moves[0]) == model(x) @ moves[1]` on these targets."""
    x = x[:_MAX_ROWS]
    with torch.no_grad():
        moved_x, y = x @ moves[0], model(x)
        spread, wanted, found = y.std(0).clamp(min=1e-300), y @ moves[1], model(moved_x)
    columns = torch.cat([torch.arange(span.start, span.stop) for span in targets.values()])

    def error(actual: Tensor, expected: Tensor) -> Tensor:
        return ((actual - expected) / spread)[:, columns].square().mean()

    left = {}
    for name, span in targets.items():
        repaired = wanted.clone()
        repaired[:, span] = y[:, span] @ torch.linalg.lstsq(y[:, span], found[:, span]).solution
        left[f"target {name!r}"] = float(error(found, repaired))
    for name, span in inputs.items():
        own = x[:, span]
        # In units of each coordinate's spread, and from zero, which is as near to a sign as to its opposite.
        matrix = x.new_zeros(own.shape[1], own.shape[1], requires_grad=True)
        sizes, optimizer, errors = own.std(0).clamp(min=1e-300), torch.optim.Adam([matrix], _RATE), []
        centred, centre = (own - own.mean(0)) / sizes, own.mean(0)
        for step in range(_STEPS):
            replaced = centred @ matrix * sizes + centre
            loss = error(model(torch.cat([moved_x[:, : span.start], replaced, moved_x[:, span.stop :]], 1)), wanted)
            (matrix.grad,) = torch.autograd.grad(loss, matrix)
            optimizer.param_groups[0]["lr"] = _RATE * (1 - step / _STEPS)
            optimizer.step()
            errors.append(loss.item())
        left[f"input {name!r}"] = min(errors)
    bound = min(_REPAIRED_SHARE * float(error(found, wanted)), _NEAR_BEST * min(left.values()))
    return [name for name in sorted(left, key=left.__getitem__) if left[name] <= bound]


def foreign_parts(x: Tensor, move: Tensor, inputs: dict[str, slice]) -> list[str]:
    """The inputs whose moved values lie where no recorded ones do, as those of joints in a wrong order would."""
    moved = x @ move
    is_far = (moved.mean(0) - x.mean(0)).abs() > _FOREIGN_SHIFT * torch.maximum(x.std(0), moved.std(0)) + 1e-9
    return [f"input {name!r}" for name, span in inputs.items() if is_far[span].any()]
