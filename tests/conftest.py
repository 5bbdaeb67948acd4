import dask
import matplotlib
import pytest
from distributed import Client, LocalCluster
from hypothesis import settings

from daskgp.linalg._hierarchical import HierarchicalSolver
from daskgp.linalg._tiled import TiledSolver
from tests.gaussian.dense import DenseSolver

matplotlib.use("agg")
settings.register_profile(
    "quick", max_examples=25, derandomize=True, deadline=None, database=None
)
settings.load_profile("quick")


def local_cluster(n_workers=2, **options):
    return LocalCluster(
        n_workers=n_workers,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",
        **options,
    )


@pytest.fixture(scope="session")
def cluster():
    """A client of two worker processes, which is not the default client."""
    with local_cluster() as workers, Client(workers, set_as_default=False) as client:
        yield client


@pytest.fixture
def on_cluster(cluster):
    with cluster.as_current():
        yield cluster


@pytest.fixture
def own_cluster():
    """A current client whose workers a test may kill."""
    with (
        local_cluster() as workers,
        Client(workers, set_as_default=False) as client,
        client.as_current(),
    ):
        yield client


BACKENDS = ["serial", "threads", "cluster"]


def use_backend(request):
    if request.param == "cluster":
        request.getfixturevalue("on_cluster")
        yield
    else:
        scheduler = {"serial": "synchronous", "threads": "threads"}[request.param]
        with dask.config.set(scheduler=scheduler, num_workers=3):
            yield


any_backend = pytest.fixture(use_backend, params=BACKENDS, name="any_backend")


@pytest.fixture(params=[*BACKENDS, "dense", "hierarchical"])
def any_factor(request, monkeypatch):
    """Tiles on each backend, and in their place a SciPy factor and a hierarchical one."""
    if request.param in BACKENDS:
        yield from use_backend(request)
        return
    if request.param == "hierarchical":
        solver = HierarchicalSolver(TiledSolver(), is_forced=True)
        monkeypatch.setattr("daskgp._fit.choose_solver", lambda *_, **__: solver)
        monkeypatch.setattr(
            "daskgp.linalg._tree.LEAF", 16
        )  # Few rows make many levels.
        yield
        return
    monkeypatch.setattr("daskgp._fit.choose_solver", lambda *_, **__: DenseSolver())
    before = DenseSolver.n_factorised
    yield
    assert DenseSolver.n_factorised > before
