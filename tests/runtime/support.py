"""Ways to watch processes, threads and clusters."""

import subprocess
import sys
import textwrap
import time
from pathlib import Path

from threadpoolctl import threadpool_info


def blas_threads():
    return {
        lib["num_threads"] for lib in threadpool_info() if lib["user_api"] == "blas"
    }


def eventually(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def run_script(code, *args):
    """Return what a new interpreter prints. It must end cleanly, and in time."""
    command = [sys.executable, "-W", "ignore", "-c", textwrap.dedent(code), *args]
    root = Path(__file__).parents[2]
    done = subprocess.run(
        command, capture_output=True, text=True, timeout=120, cwd=root
    )
    assert (done.returncode, done.stderr) == (0, ""), done.stderr
    return done.stdout
