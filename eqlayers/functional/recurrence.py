"""Recurrent cells, and a loop over them with formed weights in torch's order of gates.

A frozen model carries this file's source, so it imports nothing but torch, and keeps to what TorchScript can compile.
"""

import torch
from torch import Tensor
from torch.nn import functional as F


def squash(x: Tensor, fields: Tensor | None) -> Tensor:
    """`tanh` of `(batch, size)`, or `x / sqrt(1 + mean(x ** 2))` on the fields that `tanh` does not suit.

    `fields` is `(size, largest field)`: for each coordinate, those of its field, and then -1. For `tanh` all are -1.
    """
    if fields is None:
        return x.tanh()
    wide = x.to(torch.promote_types(x.dtype, torch.float32))
    is_member = (fields >= 0).type_as(wide)
    sizes, squares = is_member.sum(-1), (wide * wide).index_select(1, fields.clamp(min=0).flatten())
    means = (squares.view(x.shape[0], fields.shape[0], fields.shape[1]) * is_member).sum(-1) / sizes.clamp(min=1.0)
    return torch.where(sizes > 0, wide * (1 + means).rsqrt(), wide.tanh()).type_as(x)


def cell(from_input: Tensor, from_state: Tensor, state: list[Tensor], fields: Tensor | None, dim: int) -> list[Tensor]:
    """The next state: `[h]` of a GRU, or `[h, c]` of an LSTM. The features are on the axis `dim`."""
    if len(state) == 1:
        given, recurrent = from_input.chunk(3, dim), from_state.chunk(3, dim)
        reset, update = (given[0] + recurrent[0]).sigmoid(), (given[1] + recurrent[1]).sigmoid()
        new = squash(given[2] + reset * recurrent[2], fields)
        return [new + update * (state[0] - new)]
    entry, forget, new, exit = (from_input + from_state).chunk(4, dim)
    memory = forget.sigmoid() * state[1] + entry.sigmoid() * squash(new, fields)
    return [exit.sigmoid() * squash(memory, fields), memory]


def recur(
    x: Tensor,
    states: list[Tensor],
    weights: list[Tensor],
    fields: Tensor | None,
    directions: int,
    lengths: Tensor | None,
    dropped: list[Tensor],
) -> tuple[Tensor, list[Tensor]]:
    """The outputs `(time, batch, directions * size)`, and the last states.

    Args:
        x: `(time, batch, in)`.
        states: Each `(layers * directions, batch, size)`.
        weights: For each of those, the weights of the input and of the state, and then their biases.
        lengths: `(batch,)`, for sequences that end early.
        dropped: Empty, or the factors of dropout for the outputs of each layer but the last.
    """
    last: list[list[Tensor]] = []
    for layer in range(states[0].shape[0] // directions):
        outputs: list[Tensor] = []
        for direction in range(directions):
            number = layer * directions + direction
            own = weights[4 * number : 4 * number + 4]
            from_inputs, state = F.linear(x, own[0], own[2]).unbind(), [each[number] for each in states]
            steps: list[Tensor] = []
            for count in range(len(from_inputs)):
                time = len(from_inputs) - 1 - count if direction == 1 else count
                new = cell(from_inputs[time], F.linear(state[0], own[1], own[3]), state, fields, -1)
                if lengths is not None:
                    new = [torch.where((time < lengths).unsqueeze(1), new[k], state[k]) for k in range(len(new))]
                state = new
                steps.append(state[0])
            outputs.append(torch.stack(steps).flip(0) if direction == 1 else torch.stack(steps))
            last.append(state)
        x = torch.cat(outputs, -1)
        if layer < len(dropped):
            x = x * dropped[layer]
    return x, [torch.stack([state[k] for state in last]) for k in range(len(states))]


def time_first(x: Tensor, states: list[Tensor], batch_first: bool) -> tuple[Tensor, list[Tensor]]:
    """From the shapes that torch's layers take to those of `recur`."""
    if x.dim() == 2:
        return x.unsqueeze(1), [state.unsqueeze(1) for state in states]
    return x.transpose(0, 1) if batch_first else x, states


def as_given(y: Tensor, states: list[Tensor], rank: int, batch_first: bool) -> tuple[Tensor, list[Tensor]]:
    """The way back, for an input of this rank."""
    if rank == 2:
        return y.squeeze(1), [state.squeeze(1) for state in states]
    return y.transpose(0, 1) if batch_first else y, states


def _frozen(
    input: Tensor, states: list[Tensor], count: int, weights: list[Tensor], fields: Tensor, directions: int, first: bool
) -> tuple[Tensor, list[Tensor]]:
    x, states = time_first(input, states, first)
    if len(states) == 0:
        states = [x.new_zeros(len(weights) // 4, x.shape[1], fields.shape[0]) for _ in range(count)]
    y, states = recur(x, states, weights, fields, directions, None, torch.jit.annotate(list[Tensor], []))
    return as_given(y, states, input.dim(), first)


def gru(
    input: Tensor, hx: Tensor | None, weights: list[Tensor], fields: Tensor, directions: int, batch_first: bool
) -> tuple[Tensor, Tensor]:
    states: list[Tensor] = []
    if hx is not None:
        states = [hx]
    y, states = _frozen(input, states, 1, weights, fields, directions, batch_first)
    return y, states[0]


def lstm(
    input: Tensor,
    hx: tuple[Tensor, Tensor] | None,
    weights: list[Tensor],
    fields: Tensor,
    directions: int,
    batch_first: bool,
) -> tuple[Tensor, tuple[Tensor, Tensor]]:
    states: list[Tensor] = []
    if hx is not None:
        states = [hx[0], hx[1]]
    y, states = _frozen(input, states, 2, weights, fields, directions, batch_first)
    return y, (states[0], states[1])
