"""The arrays `images` and `labels` of an `.npz` file."""

import zipfile
import zlib
from pathlib import Path
from typing import Any, cast

import numpy as np
from numpy.lib.npyio import NpzFile

from ..errors import InputError, listing

_EXPECTED = "Save it with `numpy.savez(FILE, images=..., labels=...)`."
_SHAPES = "(count, height, width), (count, channels, height, width) or (count, height, width, channels)"


def read_images(path: Path) -> np.ndarray:
    """`(count, channels, size, size)` in at least float32. An oblong image is padded with its edges."""
    images = _read_array(path, "images")
    if images.dtype.kind not in "buif":
        raise InputError(f"{path}: `images` has the dtype {images.dtype}; expected real numbers.")
    if images.ndim not in (3, 4) or not images.size:
        raise InputError(f"{path}: `images` has the shape {images.shape}; expected {_SHAPES}.")
    images = _channels_first(images, path).astype(np.result_type(images.dtype, np.float32), order="C")
    for number in np.flatnonzero(~np.isfinite(images).all(axis=(1, 2, 3)))[:1]:
        raise InputError(f"{path}: image {number} has a value that is not finite.")
    missing = max(images.shape[2:]) - np.array(images.shape[2:])
    return np.pad(images, [(0, 0), (0, 0), *zip(missing // 2, missing - missing // 2)], mode="edge")


def read_labels(path: Path, count: int) -> np.ndarray:
    """One whole number or text for each of so many images."""
    labels = _read_array(path, "labels")
    if labels.shape in ((count, 1), (1, count)):
        labels = labels.ravel()
    elif labels.ndim == 2 and labels.dtype.kind in "buif" and _is_one_hot(labels):
        labels = labels.argmax(axis=1)
    if labels.shape != (count,):
        raise InputError(
            f"{path}: `labels` has the shape {labels.shape}; expected one class for each of the {count} images, or "
            "a one-hot row."
        )
    if labels.dtype.kind in "SU":
        return np.char.strip(np.char.decode(labels, errors="replace") if labels.dtype.kind == "S" else labels)
    if labels.dtype.kind not in "buif":
        raise InputError(f"{path}: `labels` has the dtype {labels.dtype}; expected whole numbers or text.")
    for number in np.flatnonzero(~np.isfinite(labels) | (labels != np.floor(labels)))[:1]:
        raise InputError(f"{path}: label {number} is {labels[number]}. Labels are classes: whole numbers or text.")
    return labels.astype(np.int64)


def _read_array(path: Path, name: str) -> np.ndarray:
    try:
        with path.open("rb") as stream, NpzFile(cast(Any, stream), allow_pickle=False) as arrays:
            keys = [name] if name in arrays else [key for key in arrays if key.strip().lower() == name]
            if len(keys) != 1:
                raise InputError(f"{path} needs one array `{name}`, and has {listing(arrays) or 'none'}. {_EXPECTED}")
            return np.asarray(arrays[keys[0]])
    except InputError:
        raise
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror or error}.") from error
    except (zipfile.BadZipFile, zlib.error, EOFError) as error:
        raise InputError(f"{path} is damaged, or is no .npz file. {_EXPECTED}") from error
    except ValueError as error:
        raise InputError(
            f"{path}: cannot read `{name}`: {error}. It must be a plain array: all images need one size, and text "
            "needs `.astype(str)`."
        ) from error


def _channels_first(images: np.ndarray, path: Path) -> np.ndarray:
    """The channels are the axis, first or last, that is shorter than both others."""
    if images.ndim == 3:
        return images[:, None]
    first, middle, last = images.shape[1:]
    if first < min(middle, last):
        return images
    if last < min(first, middle):
        return np.moveaxis(images, 3, 1)
    raise InputError(
        f"{path}: cannot tell which axis of `images`, {images.shape}, holds the channels. Expected {_SHAPES}, "
        "with fewer channels than rows and columns."
    )


def _is_one_hot(rows: np.ndarray) -> bool:
    return bool(np.isin(rows, (0, 1)).all() and (rows.sum(axis=1) == 1).all())
