"""Draw images/task-graph.png from the graph that a factorisation really builds."""

from pathlib import Path

from matplotlib.figure import Figure

from daskgp._runtime.graph import DaskGraph
from daskgp.linalg._cholesky import cholesky

COLOURS = {"cholesky": "#fdd0a2", "trsm": "#c6dbef"}


def main():
    graph = DaskGraph()
    triangle, _ = cholesky(graph, [1] * 4, lambda i, j: None)
    tiles = {ref.key: index for index, ref in triangle.L.items()}

    figure = Figure((9, 3.4), layout="constrained")
    ax, boxes, depths = figure.subplots(), {}, {}
    for key, (i, j) in tiles.items():
        name, inputs = key[0].split("-")[0], graph.tasks[key].dependencies
        depths[key] = max((depths[other] + 1 for other in inputs), default=0)
        box = {"boxstyle": "round", "facecolor": COLOURS[name], "edgecolor": "0.3"}
        text = f"{name}\nL[{i}, {j}]"
        boxes[key] = ax.text(depths[key], i, text, bbox=box, ha="center", va="center")
        for other in inputs:
            start, end = boxes[other].get_position(), boxes[key].get_position()
            # A long arrow along a row bends, to pass the tasks between its ends.
            bend = 0.2 if start[1] == end[1] and end[0] - start[0] > 2 else 0
            arrow = {"arrowstyle": "-|>", "color": "0.35", "linewidth": 0.9}
            arrow |= {"patchA": boxes[other], "patchB": boxes[key]}
            arrow["connectionstyle"] = f"arc3,rad={bend}"
            ax.annotate("", end, start, arrowprops=arrow)
    ax.set(xlim=(-0.5, 6.5), ylim=(3.9, -0.4))
    ax.set_axis_off()
    figure.savefig(Path(__file__).parent / "images" / "task-graph.png", dpi=100)


if __name__ == "__main__":
    main()
