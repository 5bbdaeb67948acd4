"""The site. ``python3 dev.py docs`` builds it, and fails on any warning."""

import re
from pathlib import Path

import daskgp

project = "daskgp"
release = daskgp.__version__
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
html_theme = "furo"
html_show_copyright = False
myst_heading_anchors = 3
autodoc_default_options = {"members": True}
autodoc_member_order = "bysource"
autodoc_typehints = "none"  # The docstrings give types, with shapes.
napoleon_custom_sections = [("Attributes", "params_style")]
napoleon_use_rtype = False


def _start_with_readme(app, name, source):
    """Make the README the front page, with its links relative to this folder."""
    if name == "index":
        readme = (Path(app.srcdir).parent / "README.md").read_text(encoding="utf-8")
        readme = re.sub(r"\]\((?!http|#)", "](../", readme).replace("](../docs/", "](")
        readme = readme.replace("../CONTRIBUTING.md", "contributing.md")
        source[0] = f"{readme}\n{source[0]}"


def _escape_fitted_names(app, what, name, member, options, lines):
    """Keep a bare name such as kernel_ from being read as a link."""
    for i, line in enumerate(lines):
        if "`" not in line:
            lines[i] = re.sub(r"(?<=[a-zA-Z])_(?!\w)", r"\\_", line)


def setup(app):
    app.connect("autodoc-process-docstring", _escape_fitted_names)
    app.connect("source-read", _start_with_readme)
