"""Set up a virtual environment if there is none, and run the tests or the demo in it.

python3 dev.py test [pytest options]
python3 dev.py demo [demo options]
python3 dev.py lint
"""

import hashlib
import os
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent
# For each command, the extra that it needs and the modules that it runs.
COMMANDS = {
    "test": ("test", [["pytest"]]),
    "demo": ("plot", [["daskgp.demo"]]),
    "lint": ("test,lint", [["ruff", "check"], ["ruff", "format", "--check"], ["mypy"]]),
}


def run(*command):
    if status := subprocess.run(command, cwd=ROOT).returncode:
        sys.exit(status)


def environment(extras):
    """Return the Python of an environment that has daskgp with these extras."""
    folder = Path(os.environ.get("DASKGP_VENV", ROOT / ".venv")).resolve()
    python = folder / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
    if not (folder / "daskgp-ready").exists():
        venv.create(folder, with_pip=True)
        # uv installs the same packages as pip, several times sooner.
        run(python, "-m", "pip", "install", "--quiet", "uv")
        (folder / "daskgp-ready").touch()
    wanted = hashlib.sha256((ROOT / "pyproject.toml").read_bytes()).hexdigest()[:12]
    stamp = folder / f"daskgp-{extras}-{wanted}"
    if not stamp.exists():
        print(f"Installing daskgp[{extras}] into {folder}", flush=True)
        install = (
            "uv",
            "pip",
            "install",
            "--quiet",
            "--system-certs",
            "--python",
            python,
        )
        run(python, "-m", *install, "--editable", f".[{extras}]")
        stamp.touch()
    return python


def main():
    if sys.version_info < (3, 11):  # noqa: UP036  This runs before pip can check.
        sys.exit("daskgp needs Python 3.11 or later.")
    if len(sys.argv) < 2 or sys.argv[1] not in COMMANDS:
        sys.exit(__doc__)
    extras, steps = COMMANDS[sys.argv[1]]
    python = environment(extras)
    for step in steps:
        run(python, "-m", *step, *sys.argv[2:])


if __name__ == "__main__":
    main()
