"""The workbook of `to_workbook()`: a model as rounded tables, from which it can be applied by hand.

`axes` chooses the levels, bands or round values at which a variable is listed, and `tariff` makes the tables and bounds
their error. `experience` sums the training rows by the tables' lines, `cells` formats the numbers, and `summary` and
`sheets` lay them out.
"""
