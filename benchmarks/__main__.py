"""List the benchmarks, or run one."""

import ast
import sys
from importlib import import_module
from pathlib import Path

USAGE = "usage: python -m benchmarks NAME [options], where --help lists the options"
SUBJECTS = ["gp", "cluster", "linear", "paper"]
# Each public module of a subject is a benchmark, and has a ``main``.
BENCHMARKS = {
    path.stem: path
    for subject in SUBJECTS
    for path in sorted(Path(__file__).with_name(subject).glob("[!_]*.py"))
}


def summary(path):
    """Return the first line of a module's docstring, without its slow imports."""
    return ast.get_docstring(ast.parse(path.read_text())).splitlines()[0]


def listing():
    lines = [USAGE]
    for subject in SUBJECTS:
        folder = Path(__file__).with_name(subject)
        lines += ["", summary(folder / "__init__.py")]
        lines += [
            f"  {name:16}{summary(path)}"
            for name, path in BENCHMARKS.items()
            if path.parent == folder
        ]
    return "\n".join(lines)


def main():
    match sys.argv[1:]:
        case [] | ["-h" | "--help"]:
            print(listing())
        case [name, *options] if name in BENCHMARKS:
            sys.argv = [name, *options]
            import_module(f"benchmarks.{BENCHMARKS[name].parent.name}.{name}").main()
        case [name, *_]:
            sys.exit(f"There is no benchmark named {name!r}.\n\n{listing()}")


if __name__ == "__main__":
    main()
