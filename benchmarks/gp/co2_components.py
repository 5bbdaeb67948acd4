"""Draw the trend and the season of the Mauna Loa CO2 record apart."""

import matplotlib.pyplot as plt
import numpy as np

from daskgp import DistributedExactGPRegressor

from ..harness import HERE, options
from ..harness.data import load
from .small_fits import co2_kernel


def main():
    X, y = load("co2_monthly", options(__doc__).parse_args().data)
    model = DistributedExactGPRegressor(co2_kernel(), trend="constant").fit(X, y)
    years = np.arange(1958, 2012, 1 / 24)
    mean, std = model.predict_components(years[:, None], return_std=True)
    figure, (top, middle, bottom) = plt.subplots(
        3, figsize=(8, 6), sharex=True, layout="constrained"
    )
    top.plot(X, y, ".", color="0.6", markersize=2, label="observed")
    top.plot(years, mean[:, 0] + mean[:, -1], label="trend")
    top.legend()
    for ax, term, name in (middle, 1, "season"), (bottom, 2, "irregularities"):
        centre, half = mean[:, term], 1.96 * std[:, term]
        ax.fill_between(years, centre - half, centre + half, alpha=0.25, linewidth=0)
        ax.plot(years, centre, linewidth=0.8)
        ax.set_ylabel(f"{name} (ppm)")
    top.set_ylabel("CO2 (ppm)")
    bottom.set_xlabel("year (bands are 95% intervals)")
    figure.savefig(HERE.parent / "docs/images/co2-components.png", dpi=90)
