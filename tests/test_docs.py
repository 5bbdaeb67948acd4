"""The manual's examples run, and its links lead somewhere."""

import json
import re
from importlib import import_module
from operator import attrgetter
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest

ROOT = Path(__file__).parent.parent
PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/*.md"))]
NOTEBOOKS = sorted(ROOT.glob("notebooks/*.ipynb"))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_run_and_links_resolve(page, tmp_path, monkeypatch):
    text = page.read_text(encoding="utf-8")
    for target in re.findall(r"\]\((?!http|#)([^)#]+)", text):
        assert (page.parent / target).exists(), target
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "__main__"}
    for code in re.findall(r"^```python\n(.*?)^```", text, re.DOTALL | re.MULTILINE):
        exec(compile(code, str(page), "exec"), namespace)
    plt.close("all")


def test_the_code_that_how_it_works_points_to_exists():
    text = (ROOT / "docs" / "how-it-works.md").read_text(encoding="utf-8")
    pointers = re.findall(r"(?:`([\w.]+)` in )?`(\w+/[\w.]*)`", text)
    assert len(pointers) > 20
    for name, path in pointers:
        assert (ROOT / "daskgp" / path).exists(), path
        if name:
            module = import_module(
                "daskgp." + path.removesuffix(".py").replace("/", ".")
            )
            attrgetter(name)(module)


# These replace the values in each notebook's cell that is tagged "parameters".
SMALL = {
    "first-gp": {"N_TRAIN": 200, "RESOLUTION": 20},
    "model-selection": {"N_TRAIN": 200, "N_FOLDS": 2},
    "cluster": {"N_TRAIN": 2100, "N_LEARN": 100},
    "household-power": {"ARCHIVE": "stand-in.zip"},
    "satellite-map": {"CELLS": "stand-in.csv"},
}


def write_household_stand_in(path):
    """Write generated readings in the publisher's format, gaps included."""
    rng = np.random.default_rng(0)
    names = ["Global_active_power", "Global_reactive_power", "Voltage"]
    names += ["Global_intensity", *(f"Sub_metering_{i}" for i in (1, 2, 3))]
    table = pd.DataFrame(rng.gamma(2.0, size=(2000, 7)), columns=names)
    table["Global_intensity"] = rng.normal(4 * table["Global_active_power"], 0.2)
    table.iloc[::100] = np.nan
    table.insert(0, "Time", "17:24:00")
    table.insert(0, "Date", "16/12/2006")
    table.to_csv(path, sep=";", na_rep="?", index=False)


def write_satellite_stand_in(path):
    """Write generated temperatures on a grid, with a round cloud."""
    lon, lat = np.indices((15, 12)).reshape(2, -1) / 10
    noise = np.random.default_rng(0).normal(0, 0.5, len(lon))
    cells = {"lon": lon, "lat": lat, "hidden": 1 * (np.hypot(lon - 1, lat - 0.5) < 0.3)}
    cells["temperature"] = 45 + 3 * np.sin(4 * lon) * np.cos(3 * lat) + noise
    pd.DataFrame(cells).to_csv(path, index=False)


def code_cells(path):
    cells = json.loads(path.read_text(encoding="utf-8"))["cells"]
    return [cell for cell in cells if cell["cell_type"] == "code"]


def stored_outputs(path):
    return [output for cell in code_cells(path) for output in cell["outputs"]]


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_a_notebook_runs_and_draws_as_many_pictures_as_it_stores(
    path, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    write_household_stand_in("stand-in.zip")
    write_satellite_stand_in("stand-in.csv")
    namespace, small = {}, SMALL[path.stem]
    first, *others = code_cells(path)
    assert first["metadata"]["tags"] == ["parameters"]
    exec("".join(first["source"]), namespace)
    assert small.keys() <= namespace.keys()
    namespace |= small
    try:
        with plt.rc_context():
            for cell in others:
                exec("".join(cell["source"]), namespace)
        pictures = sum("image/png" in o.get("data", {}) for o in stored_outputs(path))
        assert len(plt.get_fignums()) == pictures > 0
    finally:
        plt.close("all")
        if "client" in namespace:
            namespace["client"].close()


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_a_notebook_is_stored_small_and_with_no_warning_or_error(path):
    assert path.stat().st_size < 300_000
    for output in stored_outputs(path):
        assert output["output_type"] != "error"
        assert output.get("name") != "stderr"
