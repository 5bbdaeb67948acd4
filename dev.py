"""Set up a virtual environment if there is none, and run a job in it.

python3 dev.py demo [demo options]
python3 dev.py test [pytest options]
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
LAYERS = ["-c", "from importlinter.cli import lint_imports_command as lint; lint()"]
# For each command, the extras that it needs and the modules that it runs.
COMMANDS = {
    "demo": ("plot", [["daskgp.demo"]]),
    "test": ("test", [["pytest", "--numprocesses=2", "--dist=loadfile"]]),
    "lint": (
        "test,lint",
        [["ruff", "check"], ["ruff", "format", "--check"], ["mypy"], LAYERS],
    ),
    "docs": ("docs", [[*STRICT_SPHINX, "docs", "build/site"]]),
    "package": (None, [["tests.installation"]]),
}


def run(*command):
    if status := subprocess.run(command, cwd=ROOT).returncode:
        sys.exit(status)


def environment(extras):
    """Return the Python of an environment that has daskgp with these extras, if any."""
    folder = Path(os.environ.get("DASKGP_VENV", ROOT / ".venv")).resolve()
    python = folder / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
    ready = folder / f"daskgp-ready-{sys.implementation.cache_tag}"
    if not ready.exists():
        # One that we made with another Python has to go. Anyone else's is kept.
        venv.create(folder, with_pip=True, clear=any(folder.glob("daskgp-ready*")))
        # uv installs the same packages as pip, several times sooner.
        run(python, "-m", "pip", "install", "--quiet", "uv")
        ready.touch()
    wanted = hashlib.sha256((ROOT / "pyproject.toml").read_bytes()).hexdigest()[:12]
    stamp = folder / f"daskgp-{extras}-{wanted}"
    if extras and not stamp.exists():
        print(f"Installing daskgp[{extras}] into {folder}", flush=True)
        uv = python, "-m", "uv", "pip", "install", "--quiet", "--system-certs"
        # Without bytecode, every worker process would compile its libraries anew.
        run(*uv, "--compile-bytecode", "--python", python, "--editable", f".[{extras}]")
        stamp.touch()
    return python


def main():
    if sys.version_info < (3, 15):  # noqa: UP036  This runs before pip can check.
        sys.exit("daskgp needs Python 3.15 or later.")
    if len(sys.argv) < 2 or sys.argv[1] not in COMMANDS:
        sys.exit(__doc__)
    extras, steps = COMMANDS[sys.argv[1]]
    python = environment(extras)
    for step in steps:
        run(python, *(step if step is LAYERS else ["-m", *step]), *sys.argv[2:])


if __name__ == "__main__":
    main()
