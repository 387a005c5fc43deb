"""Turn a fitted path into things that people read: text, tables, SQL, figures and the HTML report.

Nothing here fits a model. The modules read the records in `results/`, and `api/` calls them.

- `formatting` writes numbers, names and HTML.
- `effects` lists the model at one λ variable by variable, and `paths` follows the coefficients along λ.
- `panels` has the data of each term's chart, and `findings` and `accuracy` the opening of the report.
- `summary`, `explanation`, `equation` and `evaluation` produce text.
- `tables` makes data frames, and `sql` makes a scoring query.
- `figures/` draws with Matplotlib, and `report/` writes the interactive HTML page.
"""
