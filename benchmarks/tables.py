"""Turns race.py's results into the manual's tables and chart: tables.py RESULTS CHART."""

import json
import sys
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from measure import markdown
from workloads import HARD, LARGE, MAIN, REAL

SETS = {"Twelve workloads": MAIN, "Hard shapes": HARD, "Real data": REAL}
SOLVERS = ["lambdapath", "glmnet", "adelie", "scikit-learn"]


def cell(result, solver):
    if not (found := result["solvers"].get(solver)):
        return ""
    short = "" if found["points"] == 100 else f", {found['points']} λ"
    kkt = f"{found['kkt']:.0e}" if np.isfinite(found["kkt"]) else "diverged"
    return f"{found['seconds']:.3g} ({kkt}{short})"


def speedup(result, solver="glmnet"):
    return result["solvers"][solver]["seconds"] / result["solvers"]["lambdapath"]["seconds"]


def mean_speedup(results):
    return np.exp(np.mean([np.log(speedup(result)) for result in results]))


def chart(paths, folds, file):
    figure = Figure(figsize=(8, 8.6), layout="constrained")
    axes = figure.subplots(len(SETS), sharex=True, height_ratios=[len(names) for names in SETS.values()])
    for ax, (title, names) in zip(axes, SETS.items(), strict=True):
        for results, shift, colour, label in (
            (paths, -0.2, "#0072B2", "path"),
            (folds, 0.2, "#D55E00", "10-fold cross-validation"),
        ):
            rows = np.array([row for row, name in enumerate(names) if name in results])
            ratios = np.array([speedup(results[name]) for name in names if name in results])
            bars = ax.barh(rows + shift, abs(ratios - 1), 0.38, left=np.minimum(ratios, 1), color=colour, label=label)
            ax.bar_label(bars, [f"{ratio:.1f}×" for ratio in ratios], padding=2, fontsize=7)
        ax.set_title(title, loc="left", fontsize=10, fontweight="bold")
        ax.set_yticks(range(len(names)), [f"{name} ({paths[name]['shape']})" for name in names], fontsize=9)
        ax.set(xscale="log", xlim=(0.9, 220), ylim=(len(names) - 0.4, -0.6))
        ax.spines[["top", "right"]].set_visible(False)
    axes[-1].set_xticks([1, 2, 5, 10, 20, 50, 100], ["1×", "2×", "5×", "10×", "20×", "50×", "100×"])
    axes[-1].set_xlabel("glmnet's time over lambdapath's, one thread each")
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside upper center", ncols=2, frameon=False, fontsize=9)
    figure.savefig(file, dpi=120)


def set_table(names, paths, folds):
    """Tabulate the paths beside every peer that ran them, and cross-validation beside glmnet's."""
    solvers = [solver for solver in SOLVERS if any(solver in paths[name]["solvers"] for name in names)]
    rows = []
    for name in names:
        path = paths[name]
        row = [name, path["shape"], *(cell(path, solver) for solver in solvers), f"{path['bare']:.2g}"]
        row.append(f"**{speedup(path):.1f}**")
        if name in folds:
            row += [f"{folds[name]['solvers']['lambdapath']['seconds']:.3g}", f"**{speedup(folds[name]):.1f}**"]
        else:
            row += ["", ""]
        rows.append(row)
    path_mean, folds_mean = (
        mean_speedup([results[name] for name in names if name in results]) for results in (paths, folds)
    )
    rows.append(["geometric mean", *[""] * (len(solvers) + 2), f"**{path_mean:.1f}**", "", f"**{folds_mean:.1f}**"])
    return markdown(["workload", "size", *solvers, "bare products", "× glmnet", "10 folds", "× cv.glmnet"], rows)


def large_table(results):
    """Tabulate the large paths, and each default search beside the eleven paths that cv.glmnet would fit."""
    rows, ratios = [], []
    for result in results:
        search = result["search"]
        ratios.append(11 * result["solvers"]["glmnet"]["seconds"] / search["seconds"])
        row = [result["name"], result["shape"], *(cell(result, solver) for solver in SOLVERS[:3])]
        row += [f"**{speedup(result):.1f}**", f"{search['seconds']:.3g} ({search['points']} λ)"]
        rows.append([*row, f"**{ratios[-1]:.1f}**"])
    means = f"**{mean_speedup(results):.1f}**", "", f"**{np.exp(np.mean(np.log(ratios))):.1f}**"
    header = ["workload", "size", *SOLVERS[:3], "× glmnet", "default search", "× 11 glmnet paths"]
    return markdown(header, [*rows, ["geometric mean", *[""] * 4, *means]])


def others_table(results):
    rows = []
    for result in results:
        _, peer = result["solvers"]
        times = [cell(result, "lambdapath"), peer, cell(result, peer), f"{result['bare']:.2g}"]
        rows.append([result["name"], result["shape"], *times, f"**{speedup(result, peer):.1f}**"])
    return markdown(["workload", "size", "lambdapath", "peer", "its time", "bare products", "× peer"], rows)


def memory_table(results):
    def megabytes(result, solver):
        return f"{result['solvers'][solver]['memory'] / 1e6:.0f}" if solver in result["solvers"] else ""

    rows = [[result["name"], *(megabytes(result, solver) for solver in SOLVERS)] for result in results]
    return markdown(["workload", *SOLVERS], rows)


def main(source, picture):
    results = json.loads(Path(source).read_text())
    paths = {result["name"]: result for result in results if not result["cv"]}
    folds = {result["name"]: result for result in results if result["cv"]}
    for names in SETS.values():
        print(set_table(names, paths, folds))
    print(large_table([paths[name] for name in LARGE]))
    print(others_table([result for name, result in paths.items() if name not in MAIN | HARD | LARGE | REAL]))
    print(memory_table([paths[name] for name in MAIN]))
    chart(paths, folds, picture)


if __name__ == "__main__":
    main(*sys.argv[1:])
