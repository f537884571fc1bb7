"""Second moments of the outputs of linear layers, and of the loss's gradients there, overall and per irrep."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import product
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

import eqlayers as eq
from eqlayers.nn.convolution_base import Convolution

from ..irrep_names import irrep_names

DIRECTIONS = ("forward", "gradient")
OVERALL = "all"
_EQUIVARIANT = (eq.EquivLinear, Convolution)
_PLAIN = (nn.Linear, nn.Conv1d, nn.Conv2d, nn.Conv3d, nn.ConvTranspose1d, nn.ConvTranspose2d, nn.ConvTranspose3d)


class Moment(NamedTuple):
    """The mean square over samples and over the coordinates of one irrep, or of `"all"`."""

    layer: str
    direction: str
    irrep: str
    value: float


class SignalProbe:
    """Sums the squares that pass the model's linear layers and convolutions, ours or torch's, while it is `attached`.

    Attributes:
        totals: `(rows, 2)`, a sum of squares and a count. Its shape follows from the model alone, so the
            totals of several processes can be added.
        depths: Each layer's place in the order of the first calls, from 1.
    """

    def __init__(self, model: nn.Module) -> None:
        self._layers = {name: m for name, m in model.named_modules() if isinstance(m, _EQUIVARIANT + _PLAIN)}
        if not self._layers:
            raise ValueError(f"{type(model).__name__} has no linear layer or convolution, so nothing to measure.")
        self._reps = {name: m.out_rep for name, m in self._layers.items() if isinstance(m, _EQUIVARIANT)}
        self._names = irrep_names(*self._reps.values())
        keys = list(product(self._layers, DIRECTIONS, [OVERALL, *self._names.values()]))
        self._rows = {key: row for row, key in enumerate(keys)}
        self.depths: dict[str, int] = {}
        self.totals = torch.zeros(len(keys), 2, dtype=torch.float64, device="cpu")

    @contextmanager
    def attached(self, loss_scale: float = 1.0) -> Iterator[None]:
        """Watch the passes that run with gradients enabled. Gradients are divided by `loss_scale`."""
        with ExitStack() as hooks:
            for name, layer in self._layers.items():
                hooks.enter_context(layer.register_forward_hook(partial(self._watch, name, loss_scale)))
            yield

    def moments(self) -> list[Moment]:
        """What was seen so far, in the order of the model's modules."""
        rows = zip(self._rows, self.totals.tolist())
        return [Moment._make((*key, total / count)) for key, (total, count) in rows if count]

    def _watch(self, name: str, loss_scale: float, layer: nn.Module, inputs: Any, output: Tensor) -> Tensor:
        if not torch.is_grad_enabled():
            return output
        self.depths.setdefault(name, len(self.depths) + 1)
        self._add(name, "forward", 1.0, output)
        if output.requires_grad:
            # The output may be a view, whose hook an in-place activation would drop.
            output = output.clone()
            output.register_hook(partial(self._add, name, "gradient", loss_scale))
        return output

    def _add(self, name: str, direction: str, scale: float, signal: Tensor) -> None:
        x = signal.detach().cpu().double() / scale
        if isinstance(layer := self._layers[name], Convolution):
            x = x.movedim(layer.placements[1].axis, -1)
        pieces = [(OVERALL, x)]
        for field, index in self._reps[name].runs if name in self._reps else ():
            fields = x[..., torch.tensor(index, device="cpu")]
            for part in field.parts:
                pieces.append((self._names[part.irrep.id], fields @ x.new_tensor(part.basis).flatten(1)))
        for irrep, piece in pieces:
            self.totals[self._rows[name, direction, irrep]] += x.new_tensor([piece.square().sum(), piece.numel()])
