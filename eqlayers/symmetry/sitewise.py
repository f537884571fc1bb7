"""Clebsch-Gordan tables for the product of two fields site by site, such as a cross product at each point.

The group carries site 0 to every other site. So it is enough to split the product at site 0, under the elements
that leave that site in place, and to carry the pieces along.
"""

from functools import partial

import numpy as np
from scipy.linalg import block_diag

from . import actions
from .decomposition import decompose
from .field import MAX_FIELD_SIZE, Field
from .matrices import Array


def split_sitewise(left: Field, right: Field, sites: Field) -> list[tuple[Field, Array]]:
    """The smallest fields in the product, each with its table `(sites, size per site, m * n)`.

    The coordinates of `left` and `right` go site by site, `m` and `n` at each. `sites` is their permutation.
    """
    count, m, n = sites.size, left.size // sites.size, right.size // sites.size
    destinations = sites.images.argmax(1)  # (probes, sites)
    blocks = np.einsum("psab,pscd->psacbd", _blocks(left, destinations), _blocks(right, destinations))
    blocks = blocks.reshape(-1, count, m * n, m * n)
    carriers = _carriers(blocks, destinations)
    round_trips = carriers[destinations].swapaxes(-1, -2) @ blocks @ carriers  # From site 0, and back to it.
    site, i, j = np.unravel_index(np.arange(count * m * n), (count, m, n))
    product = partial(actions.on_pairs, left, right, site * m + i, site * n + j)
    pieces = []
    for irrep, copies in decompose(round_trips.reshape(-1, m * n, m * n), actions.trivial):
        if count * irrep.size <= MAX_FIELD_SIZE:
            for at_site_0 in copies.swapaxes(0, 1):
                bases = carriers @ at_site_0  # (sites, m * n, size per site)
                action = partial(actions.on_subspace, product, block_diag(*bases))
                images = _assembled(irrep.images.reshape(-1, count, irrep.size, irrep.size), destinations)
                pieces.append((sites.symmetry.field(action, [left, right], images), bases.swapaxes(1, 2)))
    return pieces


def _blocks(field: Field, destinations: Array) -> Array:
    """`(probes, sites, size per site, size per site)`: what each probe does to each site as it moves it."""
    probes, count = destinations.shape
    images = field.images.reshape(probes, count, field.size // count, count, -1)
    return images[np.arange(probes)[:, None], destinations, :, np.arange(count)]


def _assembled(blocks: Array, destinations: Array) -> Array:
    """The inverse of `_blocks`: whole matrices, one for each probe."""
    probes, count, size, _ = blocks.shape
    images = np.zeros((probes, count, size, count, size))
    images[np.arange(probes)[:, None], destinations, :, np.arange(count)] = blocks
    return images.reshape(probes, count * size, count * size)


def _carriers(blocks: Array, destinations: Array) -> Array:
    """For each site, the block of some element that moves site 0 there."""
    carriers = {0: np.eye(blocks.shape[-1])}
    queue = [0]
    for site in queue:
        for block, destination in zip(blocks[:, site], destinations[:, site].tolist()):
            if destination not in carriers:
                carriers[destination] = block @ carriers[site]
                queue.append(destination)
    return np.stack([carriers[site] for site in sorted(carriers)])
