"""`model=cnn` built from escnn's layers, as a `baseline` for this study."""

import math

from torch import Tensor, nn

from ...networks.vision import stages
from ...tasks import Task
from ..speed import peers


class EscnnCNN(nn.Module):
    """For the cyclic group of the task's order. It takes the options of `plain_cnn`, and escnn's defaults."""

    def __init__(self, task: Task, widths: list[int], depth: int, kernel_size: int, head: int) -> None:
        super().__init__()
        layers, order = peers.load("escnn.nn"), task.in_rep.group.order()
        space = peers.load("escnn.gspaces").rot2dOnR2(order)
        self.in_type = kind = space.type(*[space.trivial_repr] * task.in_rep.size)
        body = []
        for pooling, width, (size, stride, padding) in stages(task, widths, depth, kernel_size):
            if pooling is not None:
                body.append(layers.PointwiseMaxPool(kind, *pooling))
            before, kind = kind, space.type(*[space.regular_repr] * math.ceil(width / order))
            # Its rings are made for odd sizes.
            body.append(layers.R2Conv(before, kind, size | 1, padding + 1 - size % 2, stride, bias=False))
            body += [layers.InnerBatchNorm(kind), layers.ReLU(kind, inplace=True)]
        hidden = space.type(*[space.regular_repr] * max(math.ceil(head / order), task.out_rep.size))
        body += [layers.PointwiseAdaptiveAvgPool(kind, 1), layers.R2Conv(kind, hidden, 1, bias=False)]
        self.body = layers.SequentialModule(*body, layers.InnerBatchNorm(hidden), layers.GroupPooling(hidden))
        self.readout = nn.Linear(len(hidden), task.out_rep.size)

    def forward(self, x: Tensor) -> Tensor:
        return self.readout(self.body(self.in_type(x)).tensor.flatten(1))
