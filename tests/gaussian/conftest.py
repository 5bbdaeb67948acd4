import pytest

from tests.conftest import BACKENDS, use_backend
from tests.gaussian.dense import DenseSolver


@pytest.fixture(params=[*BACKENDS, "dense"])
def any_factor(request, monkeypatch):
    """Tiles on each backend, and then a dense SciPy factor in their place."""
    if request.param != "dense":
        yield from use_backend(request)
        return
    monkeypatch.setattr("daskgp._fit.TiledSolver", DenseSolver)
    before = DenseSolver.n_factorised
    yield
    assert DenseSolver.n_factorised > before
