"""How any library's work is timed. GPy's environment imports this too."""

import warnings

from ..harness import PeakMemory, best_time, steady_time

SMALL = 500  # Up to these rows a call is short, and a shorter timing is as steady.


def time_and_peak(make_work, X, y, repeats):
    """Time the work, and take its peak memory on the first run, in triangles."""
    make_work(X[:1000], y[:1000])()
    work, values = make_work(X, y), []
    with PeakMemory() as peak:
        seconds = best_time(lambda: values.append(work()), 1)
    if repeats > 1:
        seconds = min(seconds, best_time(work, repeats - 1))
    triangles = peak.bytes / (4 * len(X) ** 2)
    return {"seconds": seconds, "triangles": triangles, "likelihood": float(values[0])}


def time_prediction(make_work, X, y, queries):
    predict = make_work(X, y)
    return {
        "mean": best_time(lambda: predict(queries), 5),
        "std": best_time(lambda: predict(queries, return_std=True), 3),
    }


def time_features(make_works, names, X, y, n):
    """Return the seconds of each work, and the peak bytes of them all."""
    warnings.simplefilter("ignore")
    small, works = (make_works(X, y, rows) for rows in (100, n))
    for name in names:
        small[name][1]()
    row = {}
    with PeakMemory() as peak:
        for name in names:
            prepare, work = works[name]
            if prepare:
                prepare()
            row[name] = steady_time(work, 0.2 if n <= SMALL else 1.0, longest=2.0)
    return row | {"bytes": peak.bytes}
