"""The paper's figures 4 and 5, a table, and its conclusions, from stored results."""

import json

import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator

from ..harness import print_table
from ._methods import DEFAULT, FOURIER, LINEAR, NAMES, SUBSETS, SVGP

TITLES = {
    "power_plant": "Powerplant",
    "protein": "Protein",
    "airline_nyc2013": "Airline (New York 2013, a substitute)",
}
SCORES = {"smse": "SMSE", "msll": "MSLL", "seconds": "training time (s)"}
STYLES = {
    DEFAULT: {"color": "black", "marker": "o", "linewidth": 2},
    SUBSETS[0]: {"color": "#9ecae1", "marker": "v"},
    SUBSETS[3]: {"color": "#4292c6", "marker": "s"},
    SUBSETS[7]: {"color": "#08519c", "marker": "^"},
    SVGP: {"color": "#d55e00", "marker": "D", "linestyle": "--"},
    FOURIER: {"color": "#009e73", "marker": "P", "linestyle": "--"},
    LINEAR: {"color": "0.55", "marker": "x", "linestyle": ":"},
}


def stored_fits(path):
    """Return a row for each fit, leaving out splits that some method has yet to see."""
    rows = json.loads(path.read_text()).values()
    fits = pd.DataFrame([fit for row in rows for fit in row["fits"]])
    methods = fits.groupby(["data", "rows", "fold"])["method"].transform("nunique")
    return fits[methods == len(NAMES)]


def _figure(fits, scores):
    names = [name for name in TITLES if name in set(fits["data"])]
    size = max(3.7 * len(names), 7.4), 2.7 * len(scores) + 1
    figure = Figure(size, layout="constrained")
    panels = figure.subplots(len(scores), len(names), squeeze=False, sharex="col")
    for name, column in zip(names, panels.T, strict=True):
        data = fits[fits["data"] == name]
        # Other folds have other test rows, so a size that lacks some is off the curve.
        folds = data.groupby("rows")["fold"].nunique()
        for score, panel in zip(scores, column, strict=True):
            means = data.pivot_table(score, "rows", "method").rename(lambda n: n / 1000)
            is_full = (folds == folds.max()).to_numpy()
            for method, style in STYLES.items():
                panel.plot(means[method][is_full], label=method, markersize=4, **style)
                hollow = style | {"linestyle": "", "markerfacecolor": "none"}
                panel.plot(means[method][~is_full], markersize=6, **hollow)
            panel.set(xscale="log", yscale="log" if score == "seconds" else "linear")
            panel.grid(alpha=0.3)
        ticks = means.index
        column[-1].set_xticks(ticks, [f"{tick:.3g}" for tick in ticks])
        column[-1].xaxis.set_minor_locator(NullLocator())
        column[-1].set_xlabel("training rows (thousands)")
        column[0].set_title(TITLES[name], fontsize="medium")
    for score, panel in zip(scores, panels[:, 0], strict=True):
        panel.set_ylabel(SCORES[score])
    entries = panels[0, 0].get_legend_handles_labels()
    figure.legend(*entries, loc="outside lower center", ncols=4, frameon=False)
    return figure


def draw(fits, stem):
    """Write ``stem``-accuracy.png and ``stem``-time.png, with means over the folds.

    Sizes that have fewer folds than the rest are hollow marks.
    """
    stem.parent.mkdir(parents=True, exist_ok=True)
    _figure(fits, ["smse", "msll"]).savefig(f"{stem}-accuracy.png", dpi=90)
    _figure(fits, ["seconds"]).savefig(f"{stem}-time.png", dpi=90)


def conclusions(means):
    """Return whether each of the paper's claims holds, for each data set and size."""
    smse, msll, seconds = (means[score].unstack("method") for score in SCORES)

    def on_a_par(method, others):
        """Within 2% in SMSE and 0.02 in MSLL of the best of the others, or better."""
        return (smse[method] <= 1.02 * smse[others].min(axis=1)) & (
            msll[method] <= msll[others].min(axis=1) + 0.02
        )

    approximate = [SVGP, FOURIER]
    claims = {
        f"{method}: as accurate as both approximations": on_a_par(method, approximate)
        for method in (SUBSETS[0], SUBSETS[7], DEFAULT)
    }
    claims["Budget 0 is as accurate as budget 7"] = on_a_par(SUBSETS[0], [SUBSETS[7]])
    claims["Budget 3 is as accurate as budget 7"] = on_a_par(SUBSETS[3], [SUBSETS[7]])
    for method in approximate:
        claims[f"{method} trains sooner than budget 0"] = (
            seconds[method] < seconds[SUBSETS[0]]
        )
    return pd.DataFrame(claims)


def summarise(fits):
    """Print the means over the folds, and how often each conclusion holds."""
    groups = fits.groupby(["data", "rows", "method"])
    means, folds = groups[list(SCORES)].mean(), groups.size()
    table = [
        [f"{name}, {rows:,}", folds[name, rows, DEFAULT]]
        + ["{:.4f}, {:.3f}, {:.3g}".format(*means.loc[name, rows, m]) for m in NAMES]
        for name, rows in means.index.droplevel("method").unique()
    ]
    print_table(["SMSE, MSLL, seconds", "Folds", *NAMES], table)
    held = conclusions(means).groupby("data")
    counts = held.sum().astype(str) + " of " + held.count().astype(str)
    table = [[claim, *counts[claim]] for claim in counts]
    print_table(["Sizes at which it holds", *counts.index], table)
    print("\nAs accurate: at most 2% worse in SMSE, and 0.02 worse in MSLL.")
