"""Channel-wise products of fields, computed with the component axis first, where they vectorize."""

import math
from collections.abc import Sequence

import numpy as np
from torch import Tensor

from ..basis.constants import MakeConstant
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
        self._gain = gain
        self._shapes = [(p.left.size, p.right.size, [f.size for f in p.outputs], copies) for p, copies in products]
        self._tables = [None if p.table is None else constant(gain * p.table) for p, _ in products]
        self._is_dot = [p.left == p.right for p, _ in products]
        self.fingerprint = [
            float(np.vdot(p.table, gaussian(*p.table.shape))) for p, _ in products if p.table is not None
        ]

    def __call__(self, left: Sequence[Tensor], right: Sequence[Tensor]) -> list[Tensor]:
        results = []
        for a, b, (m, n, sizes, copies), table, is_dot in zip(left, right, self._shapes, self._tables, self._is_dot):
            if table is not None:
                pairs = (a.unsqueeze(1) * b).reshape(m * n, -1)
                results += cut((table.like(pairs) @ pairs).view(sum(sizes), -1, copies), sizes, 0)
            elif is_dot:
                results.append(site_dot(a, b, sizes[0], n) * (self._gain * math.sqrt(sizes[0] / n)))
            else:
                results.append(site_scale(a * self._gain, b, m, n) if m <= n else site_scale(b * self._gain, a, n, m))
        return results
