"""Set up a virtual environment if there is none, and run a job in it.

python3 dev.py demo [demo options]
python3 dev.py test [pytest options]
python3 dev.py floors [pytest options]   The tests, on the oldest supported dependencies
python3 dev.py lint
python3 dev.py docs                      Builds the site in build/site
python3 dev.py package                   Installs from a wheel and from git, and runs each
"""

import hashlib
import os
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent
STRICT_SPHINX = ["sphinx", "--fail-on-warning", "--fresh-env", "--quiet"]
# For each command, the extras that it needs and the modules that it runs.
COMMANDS = {
    "demo": ("plot", [["daskgp.demo"]]),
    "test": ("test", [["pytest"]]),
    "floors": ("test", [["pytest"]]),
    "lint": ("test,lint", [["ruff", "check"], ["ruff", "format", "--check"], ["mypy"]]),
    "docs": ("docs", [[*STRICT_SPHINX, "docs", "build/site"]]),
    "package": (None, [["tests.installation"]]),
}


def run(*command):
    if status := subprocess.run(command, cwd=ROOT).returncode:
        sys.exit(status)


def floors():
    """Return each requirement of the package and its tests, held at its lower bound."""
    import tomllib

    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    extras = project["optional-dependencies"]
    required = project["dependencies"] + extras["plot"] + extras["test"]
    return [line.replace(">=", "==") for line in required if ">=" in line]


def environment(extras, at_floors):
    """Return the Python of an environment that has daskgp with these extras, if any."""
    folder = Path(os.environ.get("DASKGP_VENV", ROOT / ".venv")).resolve()
    if at_floors:
        folder = folder.with_name(f"{folder.name}-floors")
    python = folder / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
    if not (folder / "daskgp-ready").exists():
        venv.create(folder, with_pip=True)
        # uv installs the same packages as pip, several times sooner.
        run(python, "-m", "pip", "install", "--quiet", "uv")
        (folder / "daskgp-ready").touch()
    wanted = hashlib.sha256((ROOT / "pyproject.toml").read_bytes()).hexdigest()[:12]
    stamp = folder / f"daskgp-{extras}-{wanted}"
    if extras and not stamp.exists():
        print(f"Installing daskgp[{extras}] into {folder}", flush=True)
        uv = python, "-m", "uv", "pip", "install", "--quiet", "--system-certs"
        pins = floors() if at_floors else []
        run(*uv, "--python", python, "--editable", f".[{extras}]", *pins)
        stamp.touch()
    return python


def main():
    if sys.version_info < (3, 11):  # noqa: UP036  This runs before pip can check.
        sys.exit("daskgp needs Python 3.11 or later.")
    if len(sys.argv) < 2 or sys.argv[1] not in COMMANDS:
        sys.exit(__doc__)
    extras, steps = COMMANDS[sys.argv[1]]
    python = environment(extras, at_floors=sys.argv[1] == "floors")
    for step in steps:
        run(python, "-m", *step, *sys.argv[2:])


if __name__ == "__main__":
    main()
