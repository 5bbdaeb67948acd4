"""Rows that are copies of others, which would drive the learned noise to zero.

Hyperparameters are learned with each copy counted once, where a copy repeats another
row's inputs and target up to rounding. Counts and ratings also tie by chance, so a row is
no copy if its inputs come with other targets too, and its target with other inputs.
"""

from dataclasses import replace

import numpy as np
from scipy.spatial import KDTree

from .._common.equal_rows import equal_rows
from .._common.typing import Array
from ..kernels._scales import is_vectors
from .data import Data, Repeats

# Targets this close, in interquartile ranges, agree. Three decimals keep them so.
_ROUNDING = 2e-3
_VERSIONS = 5  # The most roundings of one row that are recognised.
_DIMENSIONS = 3  # A k-d tree is slow in more, and a projection keeps close rows close.
_CHANCE = 0.05  # The share of close inputs that chance may account for.


def without_copies(data: Data) -> Data:
    """Return what the likelihood needs with each copy counted once, or else ``data``."""
    given = data.given
    n, weights = len(given), given.counts
    first, site = equal_rows(_rounded_together(given.X))
    if len(first) == n and weights.max() <= 1:
        return data
    residuals = given.residuals()
    ranges = [np.ptp(np.quantile(np.unique(r), [0.25, 0.75])) for r in residuals.T]
    differs = np.abs(residuals - residuals[first][site]) > _ROUNDING * np.array(ranges)
    has_other_targets = (np.bincount(site, differs.any(axis=1)) > 0)[site]
    target = equal_rows(given.Y)[1]
    n_sites = np.bincount(target[equal_rows(site, target)[0]])
    is_tie = has_other_targets & (n_sites > 1)[target]
    version = np.where(is_tie, n + np.arange(n), target * has_other_targets)
    kept, original = equal_rows(site, version)
    counts = np.bincount(original, weights)
    counts = np.where(is_tie[kept], counts, np.minimum(counts, 1.0))
    if np.array_equal(counts, weights):
        return data
    rest = given.subset(kept)
    return replace(rest, repeats=Repeats.of(counts, rest.Y)).merged()


def _rounded_together(X: Array) -> Array:
    """Return rows that are equal where those of X differ only by rounding."""
    if not is_vectors(X):
        return X
    gaps = np.isnan(X)
    X = np.where(gaps, 0.0, X)
    first, group = equal_rows(X, gaps)
    if len(first) < 3:
        return group
    points = np.hstack([X, gaps[:, gaps.any(axis=0)]])[first]
    points -= np.median(points, axis=0)
    points /= np.where((sizes := np.abs(points).mean(axis=0)) > 0, sizes, 1.0)
    if (d := points.shape[1]) > _DIMENSIONS:
        points = points @ np.random.default_rng(0).normal(size=(d, _DIMENSIONS))
    return _clusters(points)[group]


def _clusters(points: Array) -> Array:
    """Label alike the points that are far closer to each other than to the next nearest.

    By chance, a ratio of successive distances is below t for a share t of the points at
    most. So the procedure of Benjamini and Hochberg says how far is far, in any units.
    """
    n = len(points)
    distances, nearest = KDTree(points).query(points, min(_VERSIONS + 1, n))
    ratios = distances[:, 1:-1] / np.maximum(distances[:, 2:], np.finfo(float).tiny)
    levels = _CHANCE * np.arange(1, n + 1) / n
    level = levels[np.sort(ratios.min(axis=1)) < levels].max(initial=0.0)
    is_close = np.logical_or.accumulate(ratios[:, ::-1] < level, axis=1)[:, ::-1]
    return np.minimum(
        nearest[:, 0], np.where(is_close, nearest[:, 1:-1], n).min(axis=1)
    )
