"""How large groups and representations may be. Each check comes before the memory is asked for."""

MAX_SIZE = 2**24
"""Coordinates of a representation. Its index takes 128 MiB then, and building it a few times that."""

MAX_MATRIX_SIZE = 2**15
"""Rows of a representation's full matrix, which takes 8 GiB then."""

MAX_GROUP_ENTRIES = 10 * 2**26
"""Entries of a group's own matrices: 5 GiB, for two generators of 8,192 rows and their mixed probes."""

_MIXED_PROBES = 8

MAX_FIELD_ENTRIES = 2**25
"""The squared sizes of the fields that one operation builds, summed. Each field keeps about ten matrices."""

MAX_ELEMENTS = 50_000
"""Elements or connected components that are listed one by one."""

MAX_TABLE_ENTRIES = 5 * 10**7
"""Entries in such a list: 400 MB."""


def listing_limit(matrix_size: int) -> int:
    """How many matrices of this size may be listed."""
    return min(MAX_ELEMENTS, MAX_TABLE_ENTRIES // matrix_size**2)


def check_size(size: int, what: str) -> None:
    if size > MAX_SIZE:
        raise too_many_coordinates(what)


def too_many_coordinates(what: str) -> ValueError:
    return ValueError(
        f"{what} has more than {MAX_SIZE} coordinates, the limit for a representation. Use fewer copies or "
        "factors, or keep what the group does not mix on another axis of your tensors."
    )


def check_matrix_size(size: int) -> None:
    if size > MAX_MATRIX_SIZE:
        raise ValueError(
            f"The full matrix of this representation has {size} rows, and the limit is {MAX_MATRIX_SIZE}. "
            "Select some of its fields first, as in `rep[:k]`; layers never need the full matrix."
        )


def check_generators(count: int, degree: int) -> None:
    if (entries := (count + _MIXED_PROBES) * degree**2) > MAX_GROUP_ENTRIES:
        raise ValueError(
            f"A group with {count} generators of {degree} rows holds {entries} entries, and the limit is "
            f"{MAX_GROUP_ENTRIES}. Define it by small matrices, and give the large ones to `G.representation([...])`."
        )


def check_field_entries(entries: int, what: str) -> None:
    if entries > MAX_FIELD_ENTRIES:
        raise ValueError(
            f"{what} has too many large fields: their squared sizes sum to {entries} or more, and the limit is "
            f"{MAX_FIELD_ENTRIES}. Use fewer or smaller fields."
        )
