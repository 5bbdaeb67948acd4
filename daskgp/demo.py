"""Fit a real elevation map from scattered heights: ``python -m daskgp.demo``."""

import argparse
import time

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.cbook import get_sample_data

from . import DistributedExactGPRegressor, metrics
from .plotting import PredictionDisplay

_METRES_PER_CELL = 74.5, 92.5  # Three seconds of arc east and north, at 36.6 degrees.


def _main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=6000, help="heights to fit")
    parser.add_argument("--output", default="daskgp-demo.png", help="picture to write")
    args = parser.parse_args()
    plt.switch_backend("agg")

    # Heights around the Jacksboro Fault, Tennessee, from Matplotlib's sample data.
    sample = get_sample_data("jacksboro_fault_dem.npz", asfileobj=False)
    with np.load(str(sample)) as file:
        heights = file["elevation"][::-1]
    north, east = np.indices(heights.shape).reshape(2, -1)
    X = np.column_stack([east, north]) * _METRES_PER_CELL / 1000
    y = heights.ravel()
    order = np.random.default_rng(0).permutation(len(y))
    train, test = order[: args.rows], order[-2000:]

    start = time.perf_counter()
    model = DistributedExactGPRegressor().fit(X[train], y[train])
    print(f"Fitted {len(train):,} heights in {time.perf_counter() - start:.1f} s")
    print(f"Learned {model.kernel_}")
    mean, std = model.predict(X[test], return_std=True)
    error = np.sqrt(np.mean((mean - y[test]) ** 2))
    print(f"Held-out error: {error:.1f} m (the heights vary by {y.std():.0f} m)")
    print(
        f"95% intervals cover {metrics.coverage(y[test], mean, std):.1%} of held-out heights"
    )

    display = PredictionDisplay.from_estimator(model, X, resolution=130)
    for panel, title in zip(display.ax_, ["Mean", "Standard deviation"], strict=True):
        panel.set(
            title=f"{title} (m)", xlabel="east (km)", ylabel="north (km)", aspect=1
        )
    display.figure_.savefig(args.output, dpi=100)
    print(f"Saved {args.output}")


if __name__ == "__main__":
    _main()
