"""What figures and logs call each irrep."""

from typing import Any

import eqlayers as eq


def irrep_names(*reps: eq.Representation) -> dict[tuple[Any, ...], str]:
    """Short names for the irreps in the representations, by id.

    After `trivial` come the others by dimension: `2d`, or `2d-1`, `2d-2`, ... where there are several.
    escnn's irreps go by their ids, such as `1_2`.
    """
    irreps = {part.irrep.id: part.irrep for rep in reps for field in rep.fields for part in field.parts}
    names = {key: "trivial" for key, irrep in irreps.items() if irrep.is_trivial}
    others = sorted(irreps.keys() - names.keys())
    if any(not isinstance(rep.group, eq.Group) for rep in reps):
        return names | {key: "_".join(map(str, key)) for key in others}
    for key in others:
        alike = [other for other in others if irreps[other].size == irreps[key].size]
        names[key] = f"{irreps[key].size}d" + (f"-{alike.index(key) + 1}" if len(alike) > 1 else "")
    return names
