"""The networks for images. Each takes the task first, and maps `(batch, channels, size, size)` to logits."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

from torch import Tensor, nn

import eqlayers as eq

from ..errors import InputError
from ..options import require_count
from ..tasks import Task

_LOGIT_GAIN = 0.4
"""The last layer then starts at the size of an `nn.Linear`."""


class Stage(NamedTuple):
    """A convolution, with the arguments `kernel_size`, `stride` and `padding` of it and of any pooling before it."""

    pooling: tuple[int, int, int] | None
    width: int
    window: tuple[int, int, int]


def stages(task: Task, widths: list[int], depth: int, kernel_size: int) -> Iterator[Stage]:
    """`depth` convolutions for each width. The first one halves the image, and so does a pooling between widths.

    Each window has the parity of the size that it halves, so that it treats both ends alike.
    """
    size = _image_size(task)
    require_count("model.depth", depth)
    require_count("model.kernel_size", kernel_size)
    if not (isinstance(widths, list) and widths and kernel_size % 2):
        raise InputError("The model needs a list of one or more `widths`, and an odd `kernel_size`.")
    plain = (kernel_size, 1, kernel_size // 2)
    for number, width in enumerate(widths):
        require_count("model.widths", width)
        is_odd, size = size % 2, math.ceil(size / 2)
        yield Stage((2 + is_odd, 2, is_odd), width, plain) if number else Stage(None, width, (6 - is_odd, 2, 2))
        yield from [Stage(None, width, plain)] * (depth - 1)


def cnn(task: Task, widths: list[int], depth: int, kernel_size: int, head: int, storage: str) -> nn.Module:
    """Convolutions between regular fields, the mean over the image, and the maxima of `head` hidden features.

    Those have one field for each class, at least.
    """
    rep, layers = task.in_rep, nn.Sequential()
    for pooling, width, window in stages(task, widths, depth, kernel_size):
        if pooling is not None:
            layers.append(eq.EquivMaxPool2d(rep, *pooling))
        layers.append(eq.EquivConv2d(rep, rep := _regular(task, width), *window, bias=False, storage=storage))
        layers.extend([eq.EquivBatchNorm2d(rep), nn.ReLU(inplace=True)])
    require_count("model.head", head)
    hidden = _regular(task, max(head, task.out_rep.size * task.in_rep.group.order()))
    pool = eq.InvariantMaxPool(hidden)
    layers.extend([nn.AdaptiveAvgPool2d(1), nn.Flatten(), eq.EquivLinear(rep, hidden, bias=False, storage=storage)])
    logits = eq.EquivLinear(pool.out_rep, task.out_rep, storage=storage, gain=_LOGIT_GAIN)
    return layers.extend([eq.EquivBatchNorm1d(hidden), pool, logits])


def plain_cnn(task: Task, widths: list[int], depth: int, kernel_size: int, head: int) -> nn.Module:
    """`cnn` without the symmetry, and with a ReLU in place of the maxima."""
    channels, layers = task.in_rep.size, nn.Sequential()
    for pooling, width, window in stages(task, widths, depth, kernel_size):
        if pooling is not None:
            layers.append(nn.MaxPool2d(*pooling))
        layers.extend([nn.Conv2d(channels, width, *window, bias=False), nn.BatchNorm2d(width), nn.ReLU(inplace=True)])
        channels = width
    require_count("model.head", head)
    readout = nn.Linear(channels, head, bias=False), nn.BatchNorm1d(head), nn.ReLU(), nn.Linear(head, task.out_rep.size)
    return layers.extend([nn.AdaptiveAvgPool2d(1), nn.Flatten(), *readout])


class VisionTransformer(nn.Module):
    """Patches and a class token of regular fields, encoder layers, and a readout of that token.

    `options` go to the encoder layers.
    """

    def __init__(self, task: Task, patch_size: int, width: int, num_layers: int, storage: str, **options: Any) -> None:
        super().__init__()
        size, hidden = _image_size(task), _regular(task, width)
        self.in_rep, self.out_rep = task.in_rep, task.out_rep
        self.embed = eq.EquivPatchEmbedding(task.in_rep, hidden, size, patch_size, class_token=True, storage=storage)
        self.layers = nn.Sequential(
            *(eq.EquivTransformerEncoderLayer(hidden, storage=storage, **options) for _ in range(num_layers))
        )
        self.norm = eq.EquivLayerNorm(hidden)
        self.readout = eq.EquivMLP(hidden, task.out_rep, [2 * hidden.size], storage=storage)

    def forward(self, x: Tensor) -> Tensor:
        return self.readout(self.norm(self.layers(self.embed(x))[:, 0]))


def _image_size(task: Task) -> int:
    if task.images is None:
        raise InputError("This model is for task=images. Leave `model` out, and the task brings its own.")
    return task.images.size


def _regular(task: Task, width: int) -> eq.Representation:
    """At least so many features."""
    require_count("A width of the model", width)
    field = task.in_rep.group.regular_representation
    return math.ceil(width / field.size) * field
