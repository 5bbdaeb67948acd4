"""A direct call of ``kernel_`` never takes levels for numbers."""

import pickle

import numpy as np
import pytest
import skops.io
from sklearn.base import clone
from sklearn.gaussian_process.kernels import RBF

from daskgp import DistributedExactGPRegressor as GP
from daskgp.kernels import Categorical, OnColumns
from tests.support import White, close, mixed_table

FRAME, y = mixed_table(40)
FRAME = FRAME[["x", "town"]].dropna()
y = y[FRAME.index]


def through_skops(model):
    saved = skops.io.dumps(model)
    types = skops.io.get_untrusted_types(data=saved)
    assert not any("guard" in name for name in types)
    return skops.io.loads(saved, trusted=types)


@pytest.mark.parametrize("kernel", [None, 1.0 * RBF() + White()], ids=["auto", "RBF"])
def test_a_kernel_that_measures_levels_refuses_but_can_be_reused(kernel):
    model = GP(kernel, warm_start=True, max_iter=2).fit(FRAME, y).fit(FRAME, y)
    for each in model, pickle.loads(pickle.dumps(model)), through_skops(model):
        with pytest.raises(ValueError, match="was fitted on categories"):
            each.kernel_(each.X_train_)
        assert clone(model.kernel_) == each.kernel_ == model.kernel_
        assert (
            repr(clone(model.kernel_)).split("(")[0] == repr(each.kernel_).split("(")[0]
        )
        twin = GP(each.kernel_, optimizer=None).fit(FRAME, y)
        close(twin.predict(FRAME), model.predict(FRAME))


def test_a_kernel_that_knows_its_levels_is_the_models_covariance():
    kernel = OnColumns(RBF(), "x") * OnColumns(Categorical(), "town") + White()
    model = GP(kernel, optimizer=None).fit(FRAME, y)
    L = np.asarray(model.L_)
    close(model.kernel_(model.X_train_), L @ L.T)
