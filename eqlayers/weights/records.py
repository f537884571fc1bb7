"""The one entry that each module adds to a `state_dict`: a record, written as a floating-point tensor.

Programs average, scale, cast and broadcast every value of a `state_dict`, and save it with safetensors or in
shards. So the tensor is `[UNIT, -UNIT, digits of a JSON header ..., the numbers of its arrays ...]`:

- Each hexadecimal digit is a signed power of two. Arithmetic rounds all of them alike in any dtype, so their ratios
  to the first entry stay exact under any weighted sum of equal records.
- Floats in the header have a fixed width, so the tensor's size follows from the module's shapes alone.
"""

import base64
import json
import math
import struct
import zlib
from typing import Any

import numpy as np

from ..symmetry import Representation
from ..symmetry.matrices import Array, gaussian

FORMAT_VERSION = 2
KEY = "_extra_state"

Record = dict[str, Any]
"""JSON data, in which a value may also be an array of floats. Arrays keep only the precision of the tensor."""

_DIGITS = np.outer([1.0, -1.0], 2.0 ** np.arange(3, 11)).ravel()
"""Large enough to outlast noise that is added to weights, and small enough to be summed in float16."""

_UNIT = _DIGITS.max()
_PREAMBLE = struct.Struct("<II")
"""The length of the header, and its checksum."""

_FLOAT, _ARRAY = "~", "#"


class DamagedRecordError(ValueError):
    """The numbers are no record."""


def fingerprint(rep: Representation) -> list[float]:
    """The size, and `u @ rep(g) @ v` for each generator `g` and fixed generic vectors `u` and `v`."""
    u, v = gaussian(2, rep.size) / max(rep.size, 1) ** 0.25
    generators = range(len(rep.symmetry.generators))
    return [rep.size] + [float(u @ rep.transform([f.images[k] for f in rep.fields], v)) for k in generators]


def same_numbers(first: list[float], second: list[float]) -> bool:
    """Whether two fingerprints agree."""
    return len(first) == len(second) and np.allclose(first, second, rtol=0, atol=1e-4)


def portable(numbers: list[float]) -> list[float]:
    """A fingerprint without the last digits, which differ between machines."""
    return [round(number, 6) + 0.0 if isinstance(number, float) else number for number in numbers]


def encode(record: Record) -> Array:
    arrays: list[Array] = []
    header = json.dumps(_encoded(record, arrays), separators=(",", ":")).encode()
    content = np.frombuffer(_PREAMBLE.pack(len(header), zlib.crc32(header)) + header, np.uint8)
    digits = np.stack(np.divmod(content, 16), axis=1).ravel()
    return np.concatenate([[_UNIT, -_UNIT], _DIGITS[digits], *(array.ravel() for array in arrays)])


def is_encoded(numbers: Array) -> bool:
    """Whether the numbers begin as the result of `encode` does."""
    return len(numbers) > 2 * _PREAMBLE.size + 2 and numbers[0] * numbers[1] < 0


def decode(numbers: Array) -> Record:
    """The inverse of `encode`, for any multiple of its result."""
    if not np.isfinite(numbers).all():
        raise DamagedRecordError
    preamble, rest = np.split(numbers[2:] * (_UNIT / numbers[0]), [2 * _PREAMBLE.size])
    length, checksum = _PREAMBLE.unpack(_as_bytes(preamble))
    if 2 * length > len(rest) or zlib.crc32(header := _as_bytes(rest[: 2 * length])) != checksum:
        raise DamagedRecordError
    return _decoded(json.loads(header), [rest[2 * length :]])


def _as_bytes(values: Array) -> bytes:
    exponents = np.log2(np.abs(values).clip(_DIGITS[0], _UNIT) / _DIGITS[0]).round()
    digits = (exponents + 8 * (values < 0)).astype(np.uint8)
    return (16 * digits[0::2] + digits[1::2]).tobytes()


def _encoded(value: Any, arrays: list[Array]) -> Any:
    if isinstance(value, dict):
        return {key: _encoded(item, arrays) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_encoded(item, arrays) for item in value]
    if isinstance(value, np.ndarray):
        arrays.append(value)
        return [_ARRAY, *value.shape]
    return _FLOAT + base64.b85encode(struct.pack("<d", value)).decode() if isinstance(value, float) else value


def _decoded(value: Any, remaining: list[Array]) -> Any:
    """`remaining[0]` holds the numbers of the arrays that are still to come."""
    if isinstance(value, dict):
        return {key: _decoded(item, remaining) for key, item in value.items()}
    if isinstance(value, list) and value[:1] == [_ARRAY]:
        array, remaining[0] = np.split(remaining[0], [math.prod(value[1:])])
        return array.reshape(value[1:])
    if isinstance(value, list):
        return [_decoded(item, remaining) for item in value]
    is_float = isinstance(value, str) and value.startswith(_FLOAT)
    return struct.unpack("<d", base64.b85decode(value[1:]))[0] if is_float else value
