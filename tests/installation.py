"""Install daskgp outside the checkout, from a wheel and from a git URL, and use it.

``python3 dev.py package`` runs this. The git URL gives the last commit.
"""

import os
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

ROOT = Path(__file__).resolve().parent.parent
UV = sys.executable, "-m", "uv", "--quiet", "--system-certs"
PIP = sys.executable, "-m", "pip", "--quiet"
JOB = """
import sys
from pathlib import Path

from sklearn.datasets import make_friedman2

import daskgp

folder = Path(daskgp.__file__).resolve().parent
assert folder.is_relative_to(Path(sys.prefix).resolve()), folder
assert (folder / "py.typed").exists()
X, y = make_friedman2(1000, noise=20, random_state=0)
for model, least in [
    (daskgp.DistributedExactGPRegressor(), 0.99),
    (daskgp.ParallelSGDRegressor(), 0.8),
]:
    score = model.fit(X[:800], y[:800]).score(X[800:], y[800:])
    assert score > least, (model, score)
"""


def check(folder):
    variables = {k: v for k, v in os.environ.items() if k != "PYTHONPATH"}

    def run(*command):
        subprocess.run(command, cwd=folder, env=variables, check=True)

    python = (
        folder / "env" / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
    )
    run(*UV, "venv", "--python", sys.executable, "env")
    # By way of a source archive, so that a file missing from either would show.
    run(*UV, "build", "--python", sys.executable, "--out-dir", "dist", ROOT)
    (wheel,) = folder.glob("dist/*.whl")
    run(*UV, "pip", "install", "--python", python, wheel)
    run(python, "-c", JOB)
    print("From a wheel, with no extras, both estimators fit.", flush=True)

    if not (ROOT / ".git").exists():
        print("This is not a git checkout, so there is no git URL to try.")
        return
    run(*UV, "pip", "uninstall", "--python", python, "daskgp")
    from_git = "daskgp[plot] @ git+" + ROOT.as_uri()
    run(*PIP, "--python", python, "install", "--no-compile", from_git)
    run(python, "-m", "daskgp.demo", "--rows", "500")
    assert (folder / "daskgp-demo.png").stat().st_size > 10_000
    print("From a git URL, with the plot extra, the demo runs.")


if __name__ == "__main__":
    with TemporaryDirectory() as scratch:
        check(Path(scratch))
