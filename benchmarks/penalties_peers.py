"""Times one peer's MCP path at its default tolerance, for penalties.py. It runs in the peers' own environment."""

import sys
import time
import warnings
from pathlib import Path

import numpy as np
from measure import best_time

BUDGET = 1.0  # seconds
WARM_UP_ROWS, WARM_UP_COLUMNS = 100, 20  # A small fit comes first, so that compiling is not timed.


def pycasso_path(X, y, lambdas, family, gamma):
    import pycasso

    solver = pycasso.Solver(X, y, lambdas=lambdas, family=family, penalty="mcp", gamma=gamma)
    solver.train()
    return solver.coef()["intercept"], solver.coef()["beta"]


def skglm_path(X, y, lambdas, family, gamma):
    from skglm import datafits, penalties, solvers

    if family == "gaussian":
        solver, datafit = solvers.AndersonCD(), datafits.Quadratic()
    else:
        solver, datafit, y = solvers.ProxNewton(), datafits.Logistic(), 2 * y - 1
    beta, eta, found = np.zeros(X.shape[1] + 1), np.zeros(len(y)), []
    for lam in lambdas:
        beta = solver.solve(X, y, datafit, penalties.MCPenalty(lam, gamma), beta, eta)[0]
        eta = X[:, beta[:-1] != 0] @ beta[:-1][beta[:-1] != 0] + beta[-1]
        found.append(beta.copy())
    return np.array(found)[:, -1], np.array(found)[:, :-1]


def main() -> None:
    warnings.simplefilter("ignore")
    solve, folder = {"pycasso": pycasso_path, "skglm": skglm_path}[sys.argv[1]], Path(sys.argv[2])
    task = np.load(folder / "task.npz")
    X, y, rest = task["X"], task["y"], (task["lambdas"], task["family"].item(), task["gamma"].item())
    solve(np.asfortranarray(X[:WARM_UP_ROWS, :WARM_UP_COLUMNS]), y[:WARM_UP_ROWS], rest[0][:3], *rest[1:])
    fits = []
    seconds = best_time(lambda: fits.append(solve(X, y, *rest)), BUDGET, time.process_time)
    np.savez(folder / "fit.npz", seconds=seconds, intercepts=fits[0][0], coefs=fits[0][1])


if __name__ == "__main__":
    main()
