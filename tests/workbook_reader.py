"""Applies a workbook to rows as its sheets tell a reader to, without any of the package's code."""

import re

import numpy as np
import pandas as pd


def read_sheets(file):
    """Return each sheet as a list of rows, with None in an empty cell."""
    frames = pd.read_excel(file, sheet_name=None, header=None, dtype=object, keep_default_na=False)
    return {
        name: [[None if cell == "" else cell for cell in row] for row in frame.values] for name, frame in frames.items()
    }


def table_of(sheet):
    return pd.DataFrame(sheet[4:], columns=sheet[3])


def stated(summary, label):
    """Return the numbers that the summary gives beside the labels that start in this way."""
    return np.array([row[1] for row in summary if str(row[0]).startswith(label)], float)


def shares(labels, column, extends):
    """Return how much of each line of a table applies to each row, (rows, lines)."""
    result = np.zeros((len(column), len(labels)))
    grid = [label for label in labels if not isinstance(label, str)]
    for row, x in zip(result, column.astype(object), strict=True):
        if pd.isna(x):
            row[labels.index("(missing)")] = 1
        elif len(grid) == 1:
            row[0] = 1
        elif grid:
            low = min(max(np.searchsorted(grid, x, "right") - 1, 0), len(grid) - 2)
            low, high = (0, len(grid) - 1) if extends and not grid[0] <= x <= grid[-1] else (low, low + 1)
            share = (x - grid[low]) / (grid[high] - grid[low]) if grid[high] > grid[low] else float(x >= grid[low])
            row[high] = share if extends else np.clip(share, 0, 1)
            row[low] = 1 - row[high]
        elif (level := " ".join(str(x).split())) in labels:
            row[labels.index(level)] = 1
        else:
            starts = [re.match(r"(\S+) (to under|or more)", label) for label in labels]
            row[sum(x >= float(start[1].replace(",", "")) for start in starts if start)] = 1
    return result


def apply_workbook(file, rows):
    """Return each row's result on the scale of η, without any offset, and the largest error that the summary allows."""
    sheets = read_sheets(file)
    summary = sheets.pop("Summary")
    sheets.pop("Check", None)
    in_ratios = len(stated(summary, "Largest relative error")) > 0
    to_eta = np.log if in_ratios else np.asarray
    allowed = np.log1p(stated(summary, "Largest relative error")) if in_ratios else stated(summary, "Largest error")
    n_outputs = len(allowed)
    bases = [0.0] if sheets.pop("Baseline", None) else to_eta(stated(summary, "Base value"))
    eta = np.tile(bases, (len(rows), 1))

    if "Slopes" in sheets:
        for _, line in table_of(sheets.pop("Slopes")).iterrows():
            x = rows[line["Variable"]].astype(float).fillna(line.get("x if missing") or 0).to_numpy()
            slopes = to_eta(line.filter(like="per unit").to_numpy(float))
            eta += np.outer((x - line["Base value"]) / line["Unit"], slopes)
    for sheet in sheets.values():

        def read(labels, name, note=sheet[1][0]):
            extends = f"of {name}, as the summary says. Beyond them, extend" in note
            return shares(list(labels), rows[name], extends)

        if not str(sheet[4][0]).endswith("→"):
            table = table_of(sheet)
            first = 3 if "To under" in table else 1
            numbers = table.iloc[:, first : first + n_outputs].to_numpy(float)
            eta += read(table.iloc[:, 0], sheet[0][0]) @ to_eta(numbers)
            continue
        down, across = sheet[4][0].removesuffix(" →").split(" ↓  ")
        headings = [k for k, row in enumerate(sheet) if row[0] == sheet[4][0]] + [len(sheet) + 2]
        for output in range(n_outputs):
            heading, *lines = sheet[headings[output] : headings[output + 1] - 2]
            numbers = to_eta(np.array([line[1:] for line in lines], float))
            value = (read([line[0] for line in lines], down) @ numbers * read(heading[1:], across)).sum(axis=1)
            eta[:, output if n_outputs > 1 else slice(None)] += value if n_outputs > 1 else value[:, None]
    return eta, allowed
