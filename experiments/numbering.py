"""Telling which samples are copies of one another."""

from collections.abc import Iterable

import numpy as np
import pandas as pd


def numbered(keys: Iterable[bytes]) -> np.ndarray:
    """A number for each key, which equal ones share, in the order of their first appearance."""
    return pd.factorize(np.fromiter(keys, dtype=object))[0]
