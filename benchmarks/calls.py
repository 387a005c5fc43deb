"""Times every public function, method and command on small, tall and wide tables, in CPU seconds on one thread.

Run it as `python benchmarks/calls.py [--shape NAME] [CALL ...]`. Each call runs once on a tiny table first, so that its
imports are not timed. A public name that has no call here is listed at the end.
"""

import argparse
import contextlib
import inspect
import io
import pickle
import shlex
import sys
import tempfile
import time
import warnings
from functools import cached_property

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from bed_reader import to_bed
from measure import markdown

import lambdapath as lp
from lambdapath.cli import app

SHAPES = {"small": (300, 20), "tall": (100_000, 20), "wide": (200, 20_000)}
TINY = (150, 6)
ONE = {"n_threads": 1}
CLAIMS = {"family": "poisson", "exposure": "years", **ONE}
TRAINING = "data.csv --target amount --n-threads 1"


class Job:
    """A table with numbers and two factors, several outcomes for it, and the models that the calls start from."""

    def __init__(self, n, p):
        rng = np.random.default_rng(0)
        numbers = rng.normal(size=(n, p - 2))
        numbers[:, 1:] += 0.5 * numbers[:, :-1]
        levels = rng.integers(min(n // 30, 200), size=n)
        factors = {"region": np.char.add("r", levels.astype(str)), "sex": rng.choice(["f", "m"], n)}
        self.X = pd.concat([pd.DataFrame(numbers.round(4)).add_prefix("x"), pd.DataFrame(factors)], axis=1)
        eta = numbers[:, :4] @ [0.5, -0.5, 0.3, 0.3] + 0.3 * np.sin(levels)
        self.numbers, self.amount = numbers, 10 + 3 * eta + rng.normal(size=n)
        self.table = pd.concat([self.X, pd.Series(self.amount.round(4), name="amount")], axis=1)
        self.label = np.where(rng.logistic(2 * eta) > 0, "yes", "no")
        self.survival = np.column_stack([rng.exponential(np.exp(-eta)), rng.random(n) < 0.7])
        years = rng.uniform(0.5, 1, n)
        self.policies = pd.concat(
            [self.X, pd.DataFrame({"years": years, "claims": rng.poisson(years * np.exp(eta))})], axis=1
        )

    @cached_property
    def cv(self):
        return lp.cv_path(self.table, "amount", **ONE)

    @cached_property
    def counts(self):
        return lp.cv_path(self.policies, "claims", folds=3, **CLAIMS)

    @cached_property
    def cox(self):
        return lp.cv_path(self.X, self.survival, family="cox", folds=3, **ONE)

    @cached_property
    def lasso(self):
        """A path of its own, since a result keeps the events that an earlier call has found."""
        return lp.fit_path(self.X, self.amount, **ONE)

    @cached_property
    def mixed(self):
        """An elastic net, whose degrees of freedom cannot be counted."""
        return lp.fit_path(self.X, self.amount, l1_ratio=0.5, **ONE)

    @cached_property
    def assessment(self):
        return self.counts.evaluate(self.policies, "claims")

    @cached_property
    def stability(self):
        return lp.stability(self.X, self.amount, **ONE)

    @cached_property
    def cohort(self):
        """Write PLINK files with a variant for each number, and return the calls."""
        p = self.numbers.shape[1]
        calls = (self.numbers > -0.5).astype(int) + (self.numbers > 0.8)
        to_bed(
            "cohort.bed",
            calls.astype(float),
            {"chromosome": ["1"] * p, "bp_position": np.arange(1, p + 1)},
            num_threads=1,
        )
        return calls

    @cached_property
    def genetic(self):
        trait = self.amount + self.cohort[:, 0]
        return lp.cv_path(lp.read_plink("cohort"), trait, folds=3, **ONE)

    @cached_property
    def saved(self):
        self.cv.save("model.json")

    @cached_property
    def files(self):

        self.table.to_csv("data.csv", index=False)
        self.table.to_parquet("data.parquet")
        return self.saved


def drawn(figure):
    figure.savefig(io.BytesIO(), format="png")
    plt.close(figure)


def command(line):
    """Run a command in this process."""
    sys.argv = ["lambdapath", *shlex.split(line)]
    output = io.TextIOWrapper(io.BytesIO())
    with contextlib.redirect_stdout(output), contextlib.redirect_stderr(output):
        try:
            app.main()
        except SystemExit as ended:
            if ended.code:
                output.seek(0)
                raise RuntimeError(output.read()) from None


# Each call takes the job and then, by name, whatever must be ready before the clock starts.
CALLS = {
    "fit_path": lambda j: lp.fit_path(j.X, j.amount, **ONE),
    "fit_path, array": lambda j: lp.fit_path(j.numbers, j.amount, **ONE),
    "fit_path, relaxed": lambda j: lp.fit_path(j.X, j.amount, relax=True, **ONE),
    "fit_path, Poisson": lambda j: lp.fit_path(j.policies, "claims", **CLAIMS),
    "fit_path, Cox": lambda j: lp.fit_path(j.X, j.survival, family="cox", **ONE),
    "cv_path": lambda j: lp.cv_path(j.X, j.amount, **ONE),
    "cv_path, AUC": lambda j: lp.cv_path(j.X, j.label, family="binomial", metric="auc", **ONE),
    "cv_path, four steps": lambda j: lp.cv_path(j.X, j.amount, terms={f"x{k}": lp.Steps() for k in range(4)}, **ONE),
    "cv_path, four smooths": lambda j: lp.cv_path(j.X, j.amount, terms={f"x{k}": lp.Smooth() for k in range(4)}, **ONE),
    "cv_each": lambda j: lp.cv_each(j.X, np.column_stack([j.amount, j.label == "yes", j.survival[:, 0]]), **ONE),
    "compare_starts": lambda j: lp.compare_starts(j.X, j.amount, n_lambdas=20, **ONE),
    "select_lambda": lambda j, cv: lp.select_lambda(cv.lambdas, cv.mean, cv.se),
    "assess": lambda j: lp.assess(j.X, j.amount, **ONE),
    "stability": lambda j: lp.stability(j.X, j.amount, **ONE),
    "infer": lambda j: lp.infer(j.X, j.amount, on="x0", **ONE),
    "infer, forced factor": lambda j: lp.infer(j.policies, "claims", on="x0", penalty_factor={"region": 0}, **CLAIMS),
    "PathRegressor": lambda j: lp.PathRegressor(**ONE).fit(j.X, j.amount).predict(j.X),
    "PathClassifier": lambda j: lp.PathClassifier(**ONE).fit(j.X, j.label).predict_proba(j.X),
    "PathSurvival": lambda j: lp.PathSurvival(folds=3, **ONE).fit(j.X, j.survival).predict(j.X),
    "coef": lambda j, cv: cv.coef(),
    "coef, off the grid": lambda j, cv: cv.coef(0.99 * cv.lambda_min),
    "intercept": lambda j, cv: cv.intercept(),
    "predict": lambda j, cv: cv.predict(j.X),
    "predict, one row": lambda j, cv: cv.predict(j.X.iloc[:1]),
    "predict, terms": lambda j, cv: cv.predict(j.X, kind="terms"),
    "predict_interval": lambda j, cv: cv.predict_interval(j.X),
    "out_of_fold": lambda j, cv: cv.out_of_fold(),
    "score": lambda j, cv: cv.score(j.X, j.amount),
    "evaluate": lambda j, counts: counts.evaluate(j.policies, "claims"),
    "evaluate, Cox": lambda j, cox: cox.evaluate(j.X, j.survival, times=[0.5, 1]),
    "survival": lambda j, cox: cox.survival(j.X, times=[0.5, 1]),
    "criteria": lambda j, mixed: mixed.criteria(),
    "repr": lambda j, cv: repr(cv),
    "results": lambda j, cv: cv.results(),
    "selected": lambda j, cv: cv.selected(),
    "table": lambda j, cv: cv.table(),
    "events": lambda j, lasso: lasso.events(),
    "effects": lambda j, cv: cv.effects(),
    "relativities": lambda j, counts: counts.relativities(),
    "explain": lambda j, cv: cv.explain(),
    "equation": lambda j, cv: cv.equation(),
    "to_sql": lambda j, cv: cv.to_sql(),
    "report": lambda j, cv: cv.report("report.html"),
    "save": lambda j, counts: counts.save("counts.json"),
    "load": lambda j, saved: lp.load("model.json"),
    "pickle": lambda j, cv: pickle.loads(pickle.dumps(cv)),
    "plot": lambda j, cv: drawn(cv.plot()),
    "plot_search": lambda j, cv: drawn(cv.plot_search()),
    "plot_events": lambda j, cv: drawn(cv.plot_events()),
    "plot_effects": lambda j, cv: drawn(cv.plot_effects()),
    "plot_relativities": lambda j, counts: drawn(counts.plot_relativities()),
    "plot, of an assessment": lambda j, assessment: drawn(assessment.plot()),
    "plot, of stability": lambda j, stability: drawn(stability.plot()),
    "read_plink": lambda j, cohort: lp.read_plink("cohort"),
    "to_score_file": lambda j, genetic: genetic.to_score_file("weights.tsv"),
    "plot_genome": lambda j, genetic: drawn(genetic.plot_genome()),
    "lambdapath fit": lambda j, files: command(f"fit {TRAINING}"),
    "lambdapath fit, Parquet": lambda j, files: command(f"fit {TRAINING.replace('.csv', '.parquet')}"),
    "lambdapath cv": lambda j, files: command(f"cv {TRAINING} --model shell.json"),
    "lambdapath each": lambda j, files: command("each data.csv --target amount,x2,x3 --n-threads 1"),
    "lambdapath assess": lambda j, files: command(f"assess {TRAINING}"),
    "lambdapath stability": lambda j, files: command(f"stability {TRAINING}"),
    "lambdapath infer": lambda j, files: command(f"infer {TRAINING} --on x0"),
    "lambdapath predict": lambda j, files: command("predict model.json data.csv"),
    "lambdapath evaluate": lambda j, files: command("evaluate model.json data.csv"),
    "lambdapath demo": lambda j: command("demo"),
}


def seconds(call, job):
    ready = [getattr(job, name) for name in list(inspect.signature(call).parameters)[1:]]
    began = time.process_time()
    call(job, *ready)
    return time.process_time() - began


def untimed():
    """Return the public functions, methods of results and commands that no call is named after."""
    names = {name for name in lp.__all__ if inspect.isfunction(getattr(lp, name))}
    for result in (lp.Path, lp.CrossValidation, lp.Assessment, lp.Stability):
        names |= {name for name, _ in inspect.getmembers(result, inspect.isfunction) if not name.startswith("_")}
    names |= {f"lambdapath {function.__name__}" for function in app.COMMANDS}
    return sorted(names - {name.partition(",")[0] for name in CALLS})


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("calls", nargs="*", help="By default, all. A name also stands for its variants.")
    parser.add_argument("--shape", action="append", choices=SHAPES)
    given = parser.parse_args()
    names = [name for name in CALLS if not given.calls or {name, name.partition(",")[0]} & set(given.calls)]
    shapes = [SHAPES[shape] for shape in given.shape or SHAPES]
    plt.switch_backend("agg")
    warnings.simplefilter("ignore")
    columns = []
    for shape in [TINY, *shapes]:
        with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
            job = Job(*shape)
            columns.append([f"{seconds(CALLS[name], job):.3f}" for name in names])
    header = ["call", *(f"{n:,} × {p:,}" for n, p in shapes)]
    print(markdown(header, [list(row) for row in zip(names, *columns[1:], strict=True)]))
    if missing := untimed():
        print(f"Not timed: {', '.join(missing)}.")


if __name__ == "__main__":
    main()
