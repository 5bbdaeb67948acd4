"""A masked value is missing, so it is treated as NaN is."""

import dask
import dask.array as da
import numpy as np
import pytest

from daskgp import DistributedExactGPRegressor as GP
from daskgp import ParallelSGDRegressor, metrics
from tests.support import SharedLetters, ard, close, table

X, y = table(12)
POSITIVE, WORDS = np.abs(y), np.array(["ab", "bc", "cd"] * 4)


def gp(**options):
    return GP(ard(), optimizer=None, **options)


def sgd():
    return ParallelSGDRegressor(random_state=0, n_partitions=1)


def last_chunk_masked(values):
    return da.concatenate(
        [da.from_array(values.data[:3]), da.from_array(values[3:], chunks=2)]
    )


FORMS = {"array": lambda values: values, "list": list, "Dask": last_chunk_masked}
USES = {
    "features": ("X", X, lambda v: gp().fit(v, y).alpha_),
    "queries": ("X", X, lambda v: gp().fit(X, y).predict(v)),
    "words": (
        "X",
        WORDS,
        lambda v: GP(SharedLetters(), alpha=0.1, optimizer=None).fit(v, y).alpha_,
    ),
    "targets": ("y", y, lambda v: gp().fit(X, v).alpha_),
    "several targets": ("y", X, lambda v: gp().fit(X, v).alpha_),
    "noise": ("noise_variance", POSITIVE, lambda v: gp().fit(X, y, v).alpha_),
    "new noise": (
        "noise_variance",
        POSITIVE,
        lambda v: gp().fit(X, y).partial_fit(X, y, v).alpha_,
    ),
    "alpha": ("alpha", POSITIVE, lambda v: gp(alpha=v).fit(X, y).alpha_),
    "theta": ("theta", y[:5], lambda v: gp().fit(X, y).log_marginal_likelihood(v)),
    "scored targets": ("y", y, lambda v: gp().fit(X, y).score(X, v)),
    "scored weights": (
        "sample_weight",
        POSITIVE,
        lambda v: sgd().fit(X, y).score(X, y, v),
    ),
    "linear features": ("X", X, lambda v: sgd().fit(v, y).coef_),
    "linear queries": ("X", X, lambda v: sgd().fit(X, y).predict(v)),
    "linear weights": ("sample_weight", POSITIVE, lambda v: sgd().fit(X, y, v).coef_),
    "weights in chunks": (
        "sample_weight",
        POSITIVE,
        lambda v: sgd().fit(da.from_array(X, chunks=5), y, v).coef_,
    ),
    "metric": ("y_std", POSITIVE, lambda v: metrics.nlpd(y, y, v)),
}


@pytest.mark.parametrize(
    ("use", "form"),
    [(u, f) for u in USES for f in FORMS if f != "Dask" or u != "theta"],
)
def test_a_mask_that_hides_something_is_a_gap_or_is_refused(use, form):
    name, values, call = USES[use]
    masked = np.ma.array(values, mask=False)
    close(dask.compute(call(FORMS[form](masked)))[0], call(values))
    masked[(-1,) * masked.ndim] = np.ma.masked
    if name == "X" and use != "words":
        close(dask.compute(call(FORMS[form](masked)))[0], call(masked.filled(np.nan)))
        return
    with pytest.raises(ValueError, match=f"{name} contains NaN .*masked"):
        dask.compute(call(FORMS[form](masked)))


def test_a_masked_scalar_is_refused():
    with pytest.raises(ValueError, match=r"noise_variance contains NaN .*masked"):
        gp().fit(X, y, np.ma.masked)
