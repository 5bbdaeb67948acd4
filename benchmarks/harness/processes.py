"""Call a function in a new process, of this Python or of a peer's own environment.

A peer with no build for Python 3.15 runs on 3.14. The function and its arguments are
pickled, so their modules must import there: no daskgp, and no ``lazy import``. Such a
module names the peer in ``__lazy_modules__``, which only 3.15 heeds.
"""

import os
import pickle
import subprocess
import sys
from functools import cache
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory

ROOT = Path(__file__).parents[2]
ENVIRONMENTS = ROOT / "benchmarks" / "environments"
PEER_PYTHON = "3.14"
# A peer gets our versions of these, so it has the same BLAS and reads our pickles.
SHARED = ["numpy", "pandas", "psutil", "scikit-learn", "scipy", "threadpoolctl"]


@cache
def peer_python(package):
    """Return the Python of an environment that has this package, made on first use."""
    folder, uv = ENVIRONMENTS / package, [sys.executable, "-m", "uv", "--quiet"]
    python = folder / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
    shared = [f"{name}=={version(name)}" for name in SHARED]
    for command in (
        ["venv", "--no-project", "--allow-existing", "--python", PEER_PYTHON, folder],
        ["pip", "install", "--python", python, package, *shared],
    ):
        subprocess.run([*uv, "--system-certs", *command], check=True)
    return python


def call(work, environment=None):
    """Return ``work()``, from a new process with our environment variables and cores.

    ``environment`` names the package whose own environment is to run it, if any.
    """
    python = peer_python(environment) if environment else sys.executable
    paths = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
    with TemporaryDirectory() as scratch:
        message = Path(scratch, "message")
        message.write_bytes(pickle.dumps(work))
        command = [python, "-m", "benchmarks.harness._serve", message]
        subprocess.run(command, check=True, env=os.environ | {"PYTHONPATH": paths})
        return pickle.loads(message.read_bytes())
