"""Least squares for terms that cannot be negative. SciPy has it too, in a hundred megabytes."""

import numpy as np

from locust_llm_reports.cells.rows import Floats

_RIDGE = 0.3
_OUTLIER = 2.0  # in tolerances
_REWEIGHTINGS = 5


def nonnegative(matrix: Floats, wanted: Floats) -> Floats:
    """Return the x >= 0 that brings matrix @ x nearest, by Lawson and Hanson's active set."""
    gram, pull = matrix.T @ matrix, matrix.T @ wanted
    x, free = np.zeros(len(pull)), np.zeros(len(pull), np.bool_)
    for _ in range(3 * len(pull)):
        gain = np.where(free, 0.0, pull - gram @ x)
        if gain.max() <= 1e-9 * np.abs(pull).max():
            break
        free[gain.argmax()] = True
        while True:
            trial = np.zeros_like(x)
            trial[free] = np.linalg.solve(gram[np.ix_(free, free)], pull[free])
            if not (negative := trial < 0).any():
                break
            reach = np.where(negative, x / np.where(negative, x - trial, 1.0), np.inf)
            x += reach.min() * (trial - x)
            free[reach.argmin()] = False
        x = trial
    return x


def robust_fit(rows: Floats, tolerances: Floats) -> tuple[Floats, float]:
    """Return the x >= 0 that brings each of rows @ x near 1, and a loss to compare fits by.

    A row that is several tolerances out counts less. Terms that the rows cannot tell apart share.
    """
    scales = np.abs(rows).max(axis=0)
    scaled = rows / np.where(scales > 0, scales, 1.0)
    ridge, zeros = _RIDGE * np.eye(len(scales)), np.zeros(len(scales))
    misses = np.zeros(len(rows))
    for _ in range(_REWEIGHTINGS):
        weights = 1 / tolerances / np.sqrt(1 + (misses / _OUTLIER) ** 2)
        x = nonnegative(np.vstack([scaled * weights[:, None], ridge]), np.append(weights, zeros))
        misses = np.log((scaled @ x).clip(1e-6)) / tolerances
    loss = float(np.log1p((misses / _OUTLIER) ** 2).sum())
    return x / np.where(scales > 0, scales, 1.0), loss
