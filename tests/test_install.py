"""The package works wherever it is installed."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
from sklearn.gaussian_process import GaussianProcessRegressor

import daskgp
from tests.support import ard, close, table

PROGRAM = """
import sys
import daskgp
from daskgp.kernels._loops import squared_distances
from tests.support import ard, table

assert daskgp.__file__.startswith(sys.argv[1])
X, y = table(30)
model = daskgp.DistributedExactGPRegressor(ard(), optimizer=None).fit(X, y)
assert squared_distances.stats.cache_path is None
print(*model.log_marginal_likelihood(ard().theta, eval_gradient=True)[1])
"""


def test_a_read_only_install_with_no_home_works(tmp_path):
    site = tmp_path / "site"
    source, caches = Path(daskgp.__file__).parent, shutil.ignore_patterns("__pycache__")
    shutil.copytree(source, site / "daskgp", ignore=caches)
    # Permissions do not stop root, but no one can make a folder where a file is.
    for module in site.rglob("__init__.py"):
        (module.parent / "__pycache__").touch()
    (home := tmp_path / "home").touch()
    environment = {k: v for k, v in os.environ.items() if k != "NUMBA_CACHE_DIR"} | {
        "HOME": str(home),
        "XDG_CACHE_HOME": str(home),
        "PYTHONPATH": os.pathsep.join([str(site), str(Path(__file__).parents[1])]),
    }
    before = set(tmp_path.rglob("*"))
    command = [sys.executable, "-W", "error", "-c", PROGRAM, str(site)]
    output = subprocess.check_output(command, env=environment, cwd=tmp_path)
    theirs = GaussianProcessRegressor(ard(), optimizer=None).fit(*table(30))
    expected = theirs.log_marginal_likelihood(ard().theta, eval_gradient=True)[1]
    close(np.array(output.split(), dtype=float), expected)
    assert set(tmp_path.rglob("*")) == before
