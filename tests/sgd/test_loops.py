"""Helpers of the compiled loops."""

import numpy as np
import pytest

from daskgp._sgd.loops import fresh


@pytest.mark.parametrize("dtype", [np.float64, np.int32, bool])
@pytest.mark.parametrize("shape", [0, 5, (2, 3), 1_100_001, (300_001, 4)])
def test_a_fresh_array_is_as_numpy_would_make_it(shape, dtype):
    array, expected = fresh(shape, dtype, fill=1), np.ones(shape, dtype)
    np.testing.assert_array_equal(array, expected, strict=True)
    assert array.flags.c_contiguous
    if array.nbytes >= 2**20:
        assert array.ctypes.data % 2**21 == 0
