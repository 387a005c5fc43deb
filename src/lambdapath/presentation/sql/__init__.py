"""The query of `to_sql()`: a model as one SELECT.

`query` writes the model's arithmetic, `columns` reads the table's values as `predict` would, and `dialects` holds what
differs between databases.
"""

from lambdapath.presentation.sql.dialects import DIALECTS, SqlWriter
from lambdapath.presentation.sql.query import SQL_UNSEEN_CHOICES, ScoringQuery

__all__ = ["DIALECTS", "SQL_UNSEEN_CHOICES", "ScoringQuery", "SqlWriter"]
