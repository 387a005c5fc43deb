"""Turns race.py's results into the manual's tables and chart: tables.py RESULTS CHART."""

import json
import sys
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from measure import markdown
from workloads import MAIN


def cell(result, solver):
    if not (found := result["solvers"].get(solver)):
        return ""
    short = f", {found['points']} λ" * (found["points"] != 100)
    kkt = f"{found['kkt']:.0e}" if np.isfinite(found["kkt"]) else "diverged"
    return f"{found['seconds']:.3g} ({kkt}{short})"


def speedup(result, solver="glmnet"):
    return result["solvers"][solver]["seconds"] / result["solvers"]["lambdapath"]["seconds"]


def mean_speedup(results):
    return np.exp(np.mean([np.log(speedup(result)) for result in results]))


def chart(paths, folds, file):
    figure = Figure(figsize=(7.5, 4.4), layout="constrained")
    ax, rows = figure.subplots(), np.arange(len(paths))
    for results, shift, colour, label in (
        (paths, -0.2, "#0072B2", "path"),
        (folds, 0.2, "#D55E00", "10-fold cross-validation"),
    ):
        ratios = np.array([speedup(result) for result in results])
        bars = ax.barh(
            rows + shift,
            ratios - 1,
            0.38,
            left=1,
            color=colour,
            label=f"{label}: geometric mean {mean_speedup(results):.1f}×",
        )
        ax.bar_label(bars, [f"{ratio:.1f}×" for ratio in ratios], padding=2, fontsize=8)
    ax.set_xscale("log")
    ax.set_xticks([1, 2, 5, 10, 20, 50, 100], ["1×", "2×", "5×", "10×", "20×", "50×", "100×"])
    ax.set_yticks(rows, [f"{result['name']} ({result['shape']})" for result in paths], fontsize=9)
    ax.set(xlim=(0.9, 170), ylim=(len(paths) - 0.4, -0.6), xlabel="glmnet's time over lambdapath's, one thread each")
    ax.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside upper center", ncols=2, frameon=False, fontsize=9)
    figure.savefig(file, dpi=130)


def main(source, picture):
    results = json.loads(Path(source).read_text())
    paths = [result for result in results if result["name"] in MAIN and not result["cv"]]
    folds = [result for result in results if result["cv"]]
    solvers = ["lambdapath", "glmnet", "adelie", "scikit-learn"]
    rows = [
        [r["name"], r["shape"], *(cell(r, solver) for solver in solvers), f"{speedup(r):.1f}", f"{r['bare']:.2g}"]
        for r in paths
    ]
    print(
        markdown(
            ["workload", "size", *solvers, "× glmnet", "bare products"],
            [*rows, ["geometric mean", *[""] * 5, f"{mean_speedup(paths):.1f}", ""]],
        )
    )
    rows = [[r["name"], cell(r, "lambdapath"), cell(r, "glmnet"), f"{speedup(r):.1f}"] for r in folds]
    print(
        markdown(
            ["workload", "lambdapath", "cv.glmnet", "× glmnet"],
            [*rows, ["geometric mean", "", "", f"{mean_speedup(folds):.1f}"]],
        )
    )
    rows = [
        [r["name"], *(f"{r['solvers'][s]['memory'] / 1e6:.0f}" if s in r["solvers"] else "" for s in solvers)]
        for r in paths
    ]
    print(markdown(["workload", *solvers], rows))
    others = [(result, list(result["solvers"])[1]) for result in results if result["name"] not in MAIN]
    rows = [
        [
            r["name"],
            r["shape"],
            cell(r, "lambdapath"),
            peer,
            cell(r, peer),
            f"{speedup(r, peer):.1f}",
            f"{r['bare']:.2g}",
        ]
        for r, peer in others
    ]
    print(markdown(["workload", "size", "lambdapath", "peer", "its time", "× peer", "bare products"], rows))
    chart(paths, folds, picture)


if __name__ == "__main__":
    main(*sys.argv[1:])
