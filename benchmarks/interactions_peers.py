"""Fits LightGBM and an explainable boosting machine to one table, for `interactions.py`, in the peers' environment.

The arguments are a CSV file with the columns `y` and `held_out`, the family, and the file for the predictions.
"""

import sys
import time

import lightgbm
import numpy as np
import pandas as pd
from interpret.glassbox import ExplainableBoostingClassifier, ExplainableBoostingRegressor

OBJECTIVES = {"gaussian": "l2", "binomial": "binary", "poisson": "poisson"}


def boosted_trees(X, y, new, family):
    """Five-fold cross-validation chooses the number of trees, and whether they have 7 leaves or 31."""
    searches = []
    for leaves in (7, 31):
        settings = {"objective": OBJECTIVES[family], "learning_rate": 0.05, "num_leaves": leaves}
        settings |= {"num_threads": 1, "verbose": -1}
        stop = lightgbm.early_stopping(30, verbose=False)
        scores = next(
            iter(lightgbm.cv(settings, lightgbm.Dataset(X, y), 2000, stratified=False, callbacks=[stop]).values())
        )
        searches.append((scores[-1], len(scores), settings))
    _, n_trees, settings = min(searches, key=lambda search: search[0])
    return lightgbm.train(settings, lightgbm.Dataset(X, y), n_trees).predict(new)


def explainable_boosting(X, y, new, family):
    """The defaults, but with 3 outer bags in place of 14."""
    if family == "binomial":
        return ExplainableBoostingClassifier(outer_bags=3, n_jobs=1).fit(X, y).predict_proba(new)[:, 1]
    objective = "poisson_deviance" if family == "poisson" else "rmse"
    return ExplainableBoostingRegressor(objective=objective, outer_bags=3, n_jobs=1).fit(X, y).predict(new)


def main():
    source, family, target = sys.argv[1:]
    table = pd.read_csv(source)
    y, held_out = table.pop("y"), table.pop("held_out")
    table = table.astype(dict.fromkeys(table.select_dtypes(exclude="number"), "category"))
    found = {}
    for name, peer in {"LightGBM": boosted_trees, "EBM": explainable_boosting}.items():
        start = time.process_time()
        found[name] = peer(table[~held_out], y[~held_out], table[held_out], family)
        found[f"{name} seconds"] = time.process_time() - start
    np.savez(target, **found)


if __name__ == "__main__":
    main()
