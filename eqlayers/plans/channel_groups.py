"""What `groups` asks of a convolution's representations."""

import numpy as np

from ..symmetry import Representation
from ..symmetry.matrices import gaussian, read_count


def inputs_of_one_group(in_rep: Representation, out_rep: Representation, groups: int) -> Representation:
    """How the input channels that one row of the kernel reads transform. It must be the same for all rows.

    Either each group is whole fields, or, as in torch's depthwise layers, each channel of a permutation is a group.
    Then the group moves the channels and their filters alike, and a filter sees its channel as a scalar.
    """
    if read_count(groups, "groups") == 1:
        return in_rep
    if in_rep.size % groups or out_rep.size % groups:
        raise ValueError(f"groups={groups} must divide the sizes of both sides, {in_rep.size} and {out_rep.size}.")
    if _splits(in_rep, groups) and _splits(out_rep, groups):
        first = in_rep[: in_rep.size // groups]
        if _same_matrices(groups * first, in_rep):
            return first
    scalar = in_rep.symmetry.trivial_representation
    is_depthwise = groups == in_rep.size and in_rep.is_permutation
    if is_depthwise and _same_matrices(in_rep.tensor(out_rep.size // groups * scalar), out_rep):
        return scalar
    raise ValueError(
        f"groups={groups} would break the symmetry of {in_rep} -> {out_rep}. Each group needs whole fields on both "
        f"sides, and the same ones in the input, as in `{groups} * (a + b)`. A filter for each single channel needs "
        "permutation fields, and out_rep equal to in_rep."
    )


def _splits(rep: Representation, groups: int) -> bool:
    """Whether no field has coordinates in two groups."""
    return not any(np.ptp(run.index // (rep.size // groups), axis=1).any() for run in rep.runs)


def _same_matrices(first: Representation, second: Representation) -> bool:
    """Unlike `==`, it does not depend on the order in which a field lists its coordinates."""
    vector = gaussian(first.size)
    for generator in range(len(first.symmetry.generators)):
        moved = [rep.transform([field.images[generator] for field in rep.fields], vector) for rep in (first, second)]
        if not np.allclose(moved[0], moved[1]):
            return False
    return True
