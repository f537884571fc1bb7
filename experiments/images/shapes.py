"""Small pictures of strokes, for a run without a file."""

import numpy as np

SIZE = 16
STROKES: dict[str, list[tuple[float, ...]]] = {
    "bar": [(-1, 0, 1, 0)],
    "corner": [(-0.7, -0.7, -0.7, 0.7), (-0.7, -0.7, 0.7, -0.7)],
    "cross": [(-1, 0, 1, 0), (0, -1, 0, 1)],
    "rails": [(-0.8, -0.5, 0.8, -0.5), (-0.8, 0.5, 0.8, 0.5)],
    "tee": [(-0.8, -0.7, 0.8, -0.7), (0, -0.7, 0, 0.9)],
}
"""Each stroke is (row, column, row, column), in units of the shape's radius. No turn or mirror changes a class."""

_RADII, _SHIFT, _THICKNESS, _NOISE = (3.5, 5.5), 1.5, 0.8, 0.2


def draw_shapes(count: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Upright images `(count, 1, SIZE, SIZE)` of varied sizes and places, and their names."""
    names = rng.permutation(np.resize(list(STROKES), count))
    pixels = np.array(list(np.ndindex(SIZE, SIZE))) - (SIZE - 1) / 2
    images = _NOISE * rng.standard_normal((count, SIZE * SIZE))
    for image, name in zip(images, names):
        ends = np.reshape(STROKES[name], (-1, 2, 2)) * rng.uniform(*_RADII) + rng.uniform(-_SHIFT, _SHIFT, 2)
        offsets, strokes = pixels[:, None] - ends[:, 0], ends[:, 1] - ends[:, 0]  # (pixels, strokes, 2), (strokes, 2)
        along = ((offsets * strokes).sum(2) / np.square(strokes).sum(1)).clip(0, 1)
        distances = np.linalg.norm(offsets - along[:, :, None] * strokes, axis=2).min(1)
        image += np.exp(-np.square(distances / _THICKNESS) / 2)
    return images.reshape(count, 1, SIZE, SIZE).astype(np.float32), names
