"""Rows that are copies of others, which would drive the learned noise to zero.

Hyperparameters are learned with each copy counted once, where a copy repeats another
row's inputs and target up to rounding. Counts and ratings also tie by chance, so where
equal inputs often disagree, a target that also comes with other inputs is no copy.
"""

from dataclasses import replace

import numpy as np
from scipy.spatial import KDTree

from .._common.equal_rows import equal_rows
from .._common.typing import Array
from ..kernels._scales import is_vectors
from .data import Data, Repeats

# In interquartile ranges of the targets: about six significant digits, and two decimals.
_NEGLIGIBLE, _COARSEST = 1e-5, 2e-2
# Of how often the targets of unrelated rows disagree, which for a rare event is seldom.
_OFTEN = 0.25
_VERSIONS = 5  # The most roundings of one row that are recognised.
_MANY_TARGETS = 2 * _VERSIONS  # At one site, which is inputs equal up to rounding.
_DIMENSIONS = 3  # A k-d tree is slow in more, and a projection keeps close rows close.
_CHANCE = 0.1  # The share of close inputs that chance may account for.


def without_copies(data: Data) -> Data:
    """Return what the likelihood needs with each copy counted once, or else ``data``."""
    given = data.given
    n, weights = len(given), given.counts
    first, site = equal_rows(_rounded_together(given.X))
    if len(first) == n and weights.max() <= 1:
        return data
    target = equal_rows(given.Y)[1]
    pairs, pair = equal_rows(site, target)
    firsts, original = equal_rows(_originals(given, site, pairs)[pair])
    disagrees = np.bincount(site[firsts]) > 1
    # A table that is repeated as a whole has a common factor in the rows' counts.
    repeats = np.bincount(pair, weights)
    if (least := repeats.min()) > 1 and not (repeats % least).any():
        weights = weights / least
    n_sites = np.bincount(target[pairs])  # At which each target is seen.
    chance = 1 - np.square(n_sites / len(pairs)).sum()
    is_often = (
        disagrees.sum() > _OFTEN * chance * (np.bincount(site, weights) > 1).sum()
    )
    is_tie = (disagrees[site] | is_often) & (n_sites > 1)[target]
    kept, original = equal_rows(np.where(is_tie, n + pair, original))
    counts = np.bincount(original, weights)
    counts = np.where(is_tie[kept], counts, np.minimum(counts, 1.0))
    if np.array_equal(counts, np.bincount(original, given.counts)):
        return data
    rest = given.subset(kept)
    return replace(rest, repeats=Repeats.of(counts, rest.Y)).merged()


def _originals(given: Data, site: Array, rows: Array) -> Array:
    """Label alike those of some rows that share a site and, up to rounding, a target."""
    order = np.lexsort([*given.Y[rows].T, site[rows]])
    rows, labels = rows[order], np.empty_like(order)
    site = site[rows]
    is_new = (site[1:] != site[:-1]) | _differs(given, rows[1:], rows[:-1])
    # Among many measurements some are close by chance, and copies cannot hide the noise.
    is_new |= np.bincount(site)[site[1:]] > _MANY_TARGETS
    labels[order] = np.append(0, is_new.cumsum())
    return labels


def _differs(given: Data, rows: Array, others: Array) -> Array:
    """Say of each pair of rows whether their targets are more than a rounding apart."""
    residuals, y = given.residuals(), given.y_mean + given.Y * given.y_scale
    ranges = np.array(
        [np.ptp(np.quantile(np.unique(r), [0.25, 0.75])) for r in residuals.T]
    )
    gaps, a, b = np.abs(residuals[rows] - residuals[others]), y[rows], y[others]
    with np.errstate(all="ignore"):
        # The finest decimal place at which rounding could make this difference.
        place = 10 ** np.ceil(np.log10(2 * np.abs(a - b)))
        digits = np.stack([a, b]) / place
        is_rounded = (np.abs(digits - digits.round()) < 1e-6).any(axis=0)
    is_rounded |= np.abs(a - b) <= np.finfo(np.float32).eps * np.abs(a)
    return (gaps > np.where(is_rounded, _COARSEST, _NEGLIGIBLE) * ranges).any(axis=1)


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
