"""How precise a user's matrices are, judged from their digits."""

import numpy as np

from .matrices import EXACT, ROUNDING, Array, distance, orthogonality_defect

EXACT_TOLERANCE = 1e-9
"""How far a float64 matrix may be from the one that was meant, after a long computation."""

FLOAT32_TOLERANCE = 2e-5
"""An angle of a hundred radians, as a high frequency gives, is this far off in float32."""


def rounding_of(matrices: Array) -> float:
    """How far the entries are likely to be from the ones that were meant; zero for exact matrices."""
    # The cosine of a float32 right angle is 4e-8, which leaves the matrix orthogonal to 2e-15.
    float32 = 1e-6 if _is_float32(matrices) else 0.0
    if (defect := orthogonality_defect(matrices)) < EXACT:
        return float32
    return max(float32, 1.5 * _last_digit(matrices), 3 * defect)


def tolerance_of(matrices: Array) -> float:
    """The largest distance from an exact matrix that the precision of these, `(..., n, n)`, explains."""
    return min(ROUNDING, max(map(_tolerance, matrices.reshape(-1, *matrices.shape[-2:]))))


def _tolerance(matrix: Array) -> float:
    defect = orthogonality_defect(matrix)
    float32 = FLOAT32_TOLERANCE if _is_float32(matrix) else 0.0
    if defect < EXACT:
        return max(EXACT_TOLERANCE, float32)
    # Rounding leaves a defect of a few last digits. Products of rounded matrices have more digits, all noise.
    if defect < 10 * (digit := _last_digit(matrix)):
        # The exact matrix next to a larger one gathers the errors of many entries.
        return max(EXACT_TOLERANCE, float32, max(digit, defect) * (1 if len(matrix) <= 2 else 4))
    # Noise of unknown origin may happen to leave a matrix nearly orthogonal.
    return max(EXACT_TOLERANCE, float32, 30 * defect)


def _is_float32(matrices: Array) -> bool:
    """Whether the entries are float32 numbers, and not merely the whole numbers that every format holds."""
    return np.array_equal(matrices.astype(np.float32), matrices) and not np.array_equal(matrices.round(), matrices)


def _last_digit(matrices: Array) -> float:
    """The place value of the last decimal, if the entries were typed to between 3 and 11, and else zero."""
    for digits in range(3, 12):
        # Up to six decimals survive a cast to float32.
        if distance(matrices.round(digits), matrices) < (6e-8 if digits <= 6 else 1e-15):
            return 10.0**-digits
    return 0.0
