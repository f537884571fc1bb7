"""Channel-wise products of fields, computed with the component axis first, where they vectorize."""

import math
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
from torch import Tensor

from ..basis.constants import Constant, MakeConstant
from ..basis.coordinates import cut, join, with_last
from ..basis.spectrum import components_first, components_last
from ..symmetry import Group, Representation
from ..symmetry.field import Field
from ..symmetry.matrices import gaussian
from ..symmetry.products import Product


class Slots:
    """A representation made of numbered slots, each of so many copies of a field.

    Equal fields are stored side by side. A slot's tensor has shape `(field size, batch, copies)`.
    """

    def __init__(self, symmetry: Group, slots: Sequence[tuple[Field, int]]) -> None:
        members: dict[Field, list[int]] = {}
        for number, (field, _) in enumerate(slots):
            members.setdefault(field, []).append(number)
        self._members = list(members.values())
        self._copies = [[slots[number][1] for number in numbers] for numbers in self._members]
        self.rep = Representation.of_fields(symmetry, zip(members, map(sum, self._copies)))
        self._size = self.rep.size
        self._field_sizes = [field.size for field in members]

    def split(self, x: Tensor) -> list[Tensor]:
        widths = [sum(copies) * size for copies, size in zip(self._copies, self._field_sizes)]
        runs = cut(x.reshape(-1, self._size), widths, 1)
        slots = {}
        for run, numbers, copies, size in zip(runs, self._members, self._copies, self._field_sizes):
            for number, slot in zip(numbers, cut(components_first(run, sum(copies), size), copies, 2)):
                slots[number] = slot
        return [slots[number] for number in range(len(slots))]

    def merge(self, slots: Sequence[Tensor], like: Tensor) -> Tensor:
        """The slots as one tensor with the leading axes of `like`."""
        runs = [
            components_last(join([slots[number] for number in numbers], 2), sum(copies), size)
            for numbers, copies, size in zip(self._members, self._copies, self._field_sizes)
        ]
        return with_last(join(runs, 1), like, self._size)


def site_dot(a: Tensor, b: Tensor, sites: int, size: int) -> Tensor:
    """Dot products within each site of two fields of this size, not normalized."""
    return a * b if sites == size else (a * b).unflatten(0, (sites, size // sites)).sum(1)


def site_scale(scale: Tensor, x: Tensor, sites: int, size: int) -> Tensor:
    """Each site of a field of this size times its own number."""
    if sites in (1, size):
        return scale * x
    return (scale.unsqueeze(1) * x.unflatten(0, (sites, size // sites))).flatten(0, 1)


class ChannelProducts:
    """Multiplies the k-th left slot with the k-th right slot, copy by copy, times `gain`."""

    def __init__(self, products: Sequence[tuple[Product, int]], gain: float, constant: MakeConstant) -> None:
        self.left = [(product.left, copies) for product, copies in products]
        self.right = [(product.right, copies) for product, copies in products]
        self.outputs = [(field, copies) for product, copies in products for field in product.outputs]
        self._steps = [_step(product, copies, gain, constant) for product, copies in products]
        self.fingerprint = [
            float(np.vdot(p.table, gaussian(*p.table.shape))) for p, _ in products if p.table is not None
        ]

    def __call__(self, left: Sequence[Tensor], right: Sequence[Tensor]) -> list[Tensor]:
        return [result for step, a, b in zip(self._steps, left, right) for result in step(a, b)]


def _step(
    product: Product, copies: int, gain: float, constant: MakeConstant
) -> Callable[[Tensor, Tensor], list[Tensor]]:
    """The function from a product's two slots to its output slots."""
    left, right, sizes = product.left.size, product.right.size, [field.size for field in product.outputs]
    if product.table is not None:
        sites = len(product.table)
        per_site = [size // sites for size in sizes]
        table = constant(gain * product.table)
        return partial(_by_table, table, (sites, left // sites, right // sites, copies), per_site)
    if product.left == product.right:
        return partial(_by_dot, gain * math.sqrt(sizes[0] / left), sizes[0], left)
    return partial(_by_scaling, gain, left, right)


def _by_table(table: Constant, shape: tuple[int, ...], per_site: list[int], a: Tensor, b: Tensor) -> list[Tensor]:
    sites, m, n, copies = shape
    pairs = a.unflatten(0, (sites, m, 1)) * b.unflatten(0, (sites, 1, n))  # (sites, m, n, batch, copies)
    outputs = table.like(pairs).bmm(pairs.reshape(sites, m * n, -1))  # (sites, all per site, batch * copies)
    return [piece.reshape(sites * size, -1, copies) for piece, size in zip(cut(outputs, per_site, 1), per_site)]


def _by_dot(gain: float, sites: int, size: int, a: Tensor, b: Tensor) -> list[Tensor]:
    return [site_dot(a, b, sites, size) * gain]


def _by_scaling(gain: float, left: int, right: int, a: Tensor, b: Tensor) -> list[Tensor]:
    scale, x, sites, size = (a, b, left, right) if left <= right else (b, a, right, left)
    return [site_scale(scale if gain == 1 else scale * gain, x, sites, size)]
