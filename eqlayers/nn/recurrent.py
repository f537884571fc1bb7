"""Recurrent layers."""

import copy
import math
import re
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence, pack_padded_sequence, pad_packed_sequence

from .._torch import is_eager
from ..functional import recurrence
from ..functional.constants import Device
from ..functional.packing import transposed
from ..functional.precision import hardware_of
from ..functional.scales import Scales
from ..symmetry import Representation, RepresentationLike, as_representation, direct_sum
from ..symmetry.matrices import read_count
from ..weights.checkpointed import State
from ..weights.records import Record
from .chain import is_stock
from .dead import warn_of_unremembered_inputs
from .dropout import EquivDropout
from .linear import EquivLinear
from .module import EquivModule

_TORCH_NAME = re.compile(r"(weight|bias)_([ih]h_l\d+(?:_reverse)?)")


class Recurrent(EquivModule):
    """Holds two `EquivLinear`s for each layer and direction, named as torch names their weights: `ih_l0`, `hh_l0`."""

    counterpart: type[nn.GRU] | type[nn.LSTM]
    gates: int
    """The third of them is the candidate state, and the others are factors."""
    least_saving: float
    """Microseconds that a step must save by the block product. torch's own loop has less overhead than ours."""

    def __init__(
        self,
        in_rep: RepresentationLike,
        hidden_rep: RepresentationLike,
        num_layers: int = 1,
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        device: Device = None,
        dtype: torch.dtype | None = None,
        *,
        storage: str = "coefficients",
    ) -> None:
        hidden, self._directions = as_representation(hidden_rep), 2 if bidirectional else 1
        super().__init__(in_rep, self._directions * hidden, device, dtype)
        self.hidden_rep, self.input_size, self.hidden_size = hidden, self.in_rep.size, hidden.size
        self.num_layers, self.bias = read_count(num_layers, "num_layers"), bias
        self.batch_first, self.bidirectional = batch_first, bidirectional
        scales, where = Scales(hidden, self.constant), dict[str, Any](device=device, dtype=dtype)
        parts = [hidden if number == 2 else scales.rep for number in range(self.gates)]
        self._names = [f"l{k}{end}" for k in range(num_layers) for end in ("", "_reverse")[: self._directions]]
        for number, name in enumerate(self._names):
            for kind, source in (("ih", self.in_rep if number < self._directions else self.out_rep), ("hh", hidden)):
                gain = math.sqrt(source.size / (6 * hidden.size))  # For torch's variance, 1 / (3 * hidden_size).
                options: dict[str, Any] = where | {"storage": storage, "gain": gain, "allow_dead_outputs": True}
                self.add_module(f"{kind}_{name}", EquivLinear(source, direct_sum(parts), bias, **options))
        self.between_layers = EquivDropout(self.out_rep, dropout, **where)
        self._rows = self._fields = None
        if scales.rep.size < hidden.size:
            starts = np.cumsum([0, *(part.size for part in parts[:-1])])
            rows = [start + (np.arange(hidden.size) if k == 2 else scales.sources) for k, start in enumerate(starts)]
            self._rows = self.constant(np.concatenate(rows))
            self._fields = self.constant(_members(hidden))
        settings = self.input_size, self.hidden_size, num_layers, True, False, 0.0, bidirectional
        vars(self)["_plain"] = self.counterpart(*settings, device="meta")  # No submodule: it only lends its code.
        warn_of_unremembered_inputs(self.ih_l0)

    dropout = property(lambda self: self.between_layers.p)

    @property
    def is_plain(self) -> bool:
        """Whether torch's own layer computes the same, given the weights."""
        return self._fields is None

    @property
    def optional_reps(self) -> tuple[Representation, ...]:
        return (self.hidden_rep,)

    @property
    def output_reps(self) -> tuple[Representation, ...]:
        return self.out_rep, self.hidden_rep, self.hidden_rep

    def _maps(self) -> Iterator[tuple[EquivLinear, EquivLinear]]:
        return ((self._modules[f"ih_{name}"], self._modules[f"hh_{name}"]) for name in self._names)  # type: ignore[misc]

    def formed_weights(self) -> dict[str, Tensor]:
        """In the names, shapes and order of torch's parameters. A bias that there is none of is zero."""
        weights = {}
        for name, maps in zip(self._names, self._maps()):
            (from_input, input_bias), (from_state, state_bias) = (layer.weight_and_bias() for layer in maps)
            biases = [from_state.new_zeros(len(from_state)) if own is None else own for own in (input_bias, state_bias)]
            for kind, tensor in zip(
                ("weight_ih", "weight_hh", "bias_ih", "bias_hh"), (from_input, from_state, *biases)
            ):
                weights[f"{kind}_{name}"] = tensor if self._rows is None else tensor[self._rows.like(tensor)]
        return weights

    def __getattr__(self, name: str) -> Any:
        if (match := _TORCH_NAME.fullmatch(name)) and match[2] in self._modules:
            return getattr(self._modules[match[2]], match[1])
        return super().__getattr__(name)

    def adapt(self, state: State, prefix: str, record: Record | None) -> None:
        """The weights of torch's layer load too, and are projected."""
        for key in [key for key in state if key.startswith(prefix)]:
            if (match := _TORCH_NAME.fullmatch(key.removeprefix(prefix))) and match[2] in self._modules:
                state[f"{prefix}{match[2]}.{match[1]}"] = state.pop(key)

    def reset_parameters(self) -> None:
        for layer in (layer for pair in self._maps() for layer in pair):
            layer.reset_parameters()

    def flatten_parameters(self) -> None:
        """There is nothing to do, since the weights are formed on each call."""

    def _run(self, input: Any, given: Sequence[Tensor] | None) -> tuple[Any, list[Tensor]]:
        if isinstance(input, PackedSequence):
            x, lengths = pad_packed_sequence(input)
            self.check_input(x)
            y, states = self._by_formula(x, self._states(x, given), lengths.to(x.device))
            order = slice(None) if input.sorted_indices is None else input.sorted_indices
            data = pack_padded_sequence(y[:, order], lengths.sort(descending=True)[0]).data
            return PackedSequence(data, *input[1:]), states
        self.check_input(input)
        if input.dim() not in (2, 3) or not input.shape[1 if self.batch_first and input.dim() == 3 else 0]:
            layout = "batch, time" if self.batch_first else "time, batch"
            raise ValueError(f"Expected ({layout}, size) or (time, size), with some steps; got {tuple(input.shape)}.")
        for state in given or ():
            self.check_input(state, self.hidden_rep, "a state")
            if state.dim() != input.dim():
                raise ValueError(
                    f"A state has as many axes as the input, whose time axis stays even for one step; got the shapes "
                    f"{tuple(state.shape)} and {tuple(input.shape)}."
                )
        x, states = recurrence.time_first(input, list(given or ()), self.batch_first)
        y, states = self._path_for(x)(x, self._states(x, None if given is None else states))
        return recurrence.as_given(y, states, input.dim(), self.batch_first)

    def _states(self, x: Tensor, given: Sequence[Tensor] | None) -> list[Tensor]:
        shape, count = (len(self._names), x.shape[1], self.hidden_size), self.gates - 2
        if given is None:
            return [x.new_zeros(shape) for _ in range(count)]
        if len(given) != count or any(state.shape != shape for state in given):
            raise ValueError(
                f"{type(self).__name__} expects {count} state(s) of (layers * directions, batch, size) = {shape}, for "
                f"{self.hidden_rep}; got {[tuple(state.shape) for state in given]}. It has "
                f"batch_first={self.batch_first}."
            )
        return list(given)

    @property
    def _mask_count(self) -> int:
        """Dropout acts between the layers."""
        return self.num_layers - 1 if self.training and self.dropout else 0

    def _path_for(self, x: Tensor) -> Any:
        is_ordinary = is_eager(x) and x.numel() and not (x.is_meta or torch.is_autocast_enabled(x.device.type))
        if self._mask_count or not (self.is_plain and is_ordinary):
            return self._by_formula
        maps = [layer for pair in self._maps() for layer in pair]
        each, once = (maps[1].packed_saving(batch, hardware_of(x)) for batch in (x.shape[1], 0))
        saving = each - once + once / len(x)  # The matrix is formed once for all steps.
        return self._by_blocks if x.is_cpu and saving > self.least_saving and is_stock(*maps) else self._by_torch

    def _by_formula(
        self, x: Tensor, states: list[Tensor], lengths: Tensor | None = None
    ) -> tuple[Tensor, list[Tensor]]:
        dropped = [self.between_layers(x.new_ones(*x.shape[:2], self.out_rep.size)) for _ in range(self._mask_count)]
        weights, fields = list(self.formed_weights().values()), None if self._fields is None else self._fields.like(x)
        return recurrence.recur(x, states, weights, fields, self._directions, lengths, dropped)

    def _by_torch(self, x: Tensor, states: list[Tensor]) -> tuple[Tensor, list[Tensor]]:
        plain = copy.copy(vars(self)["_plain"])  # In training mode, without which cuDNN has no gradient.
        plain._parameters = self.formed_weights()
        y, last = plain.forward(x, states[0] if len(states) == 1 else tuple(states))
        return y, [last] if len(states) == 1 else list(last)

    def _by_blocks(self, x: Tensor, states: list[Tensor]) -> tuple[Tensor, list[Tensor]]:
        """The features stay packed from step to step, and no matrix is formed."""
        maps, last = list(self._maps()), []
        steps = [transposed(step) for step in x.unbind()]  # Each is (size, batch).
        for first in range(0, len(maps), self._directions):
            outputs = []
            for number, order in zip(range(first, first + self._directions), (1, -1)):
                from_input, from_state = (layer.packed_step(x) for layer in maps[number])
                state, own = [transposed(each[number]) for each in states], []
                for step in steps[::order]:
                    state = recurrence.cell(from_input(step), from_state(state[0]), state, None, 0)
                    own.append(state[0])
                outputs.append(own[::order])
                last.append([transposed(each) for each in state])
            steps = [torch.cat(both) if self.bidirectional else both[0] for both in zip(*outputs)]
        return torch.stack([transposed(step) for step in steps]), [torch.stack(each) for each in zip(*last)]

    def frozen_arguments(self) -> tuple[Any, ...]:
        """What `carried` takes after the input and the state."""
        assert self._fields is not None
        return list(self.formed_weights().values()), self._fields.value, self._directions, self.batch_first

    def extra_repr(self) -> str:
        return f"{self.in_rep} -> {self.hidden_rep}, num_layers={self.num_layers}, batch_first={self.batch_first}"


def _members(rep: Representation) -> np.ndarray:
    """The `fields` of `recurrence.squash`."""
    runs = [index for field, index in rep.runs if not field.is_signed_permutation]
    members = np.full((rep.size, max(index.shape[1] for index in runs)), -1)
    for index in runs:
        members[index, : index.shape[1]] = index[:, None]
    return members


class EquivGRU(Recurrent):
    """`nn.GRU` whose state transforms as `hidden_rep`. It is called as torch's is, with time first by default.

    On fields that the group permutes and flips, such as regular ones, it is torch's layer with equivariant weights. Any
    other field has one gate of each kind, and `x / sqrt(1 + mean(x ** 2))` in place of `tanh`. Dropout drops fields.

    Examples:
        >>> import torch, eqlayers as eq
        >>> G = eq.groups.dihedral(4)
        >>> outputs, state = eq.EquivGRU(G.standard_representation, 4 * G.regular_representation)(torch.randn(9, 5, 2))
        >>> outputs.shape, state.shape
        (torch.Size([9, 5, 32]), torch.Size([1, 5, 32]))
    """

    counterpart, gates, carried = nn.GRU, 3, staticmethod(recurrence.gru)
    least_saving = 200

    def forward(self, input: Tensor, hx: Tensor | None = None) -> tuple[Tensor, Tensor]:
        if isinstance(input, torch.fx.Proxy):
            results = self.carried(input, hx, *self.frozen_arguments())
            return results[0], results[1]
        output, (state,) = self._run(input, hx if hx is None or isinstance(hx, Sequence) else [hx])
        return output, state


class EquivLSTM(Recurrent):
    """`nn.LSTM` without `proj_size`, whose two states transform as `hidden_rep`. The rest is as for `EquivGRU`.

    Examples:
        >>> import eqlayers as eq
        >>> G = eq.groups.orthogonal(3)
        >>> hidden = 8 * G.trivial_representation + 4 * G.standard_representation
        >>> eq.assert_equivariant(eq.EquivLSTM(G.trivial_representation + G.standard_representation, hidden, 2))
    """

    counterpart, gates, carried = nn.LSTM, 4, staticmethod(recurrence.lstm)
    least_saving = 1100  # torch's is one fused kernel.

    def forward(self, input: Tensor, hx: tuple[Tensor, Tensor] | None = None) -> tuple[Tensor, tuple[Tensor, Tensor]]:
        if isinstance(input, torch.fx.Proxy):
            results = self.carried(input, hx, *self.frozen_arguments())
            return results[0], (results[1][0], results[1][1])
        output, (state, memory) = self._run(input, [hx] if isinstance(hx, Tensor) else hx)
        return output, (state, memory)
