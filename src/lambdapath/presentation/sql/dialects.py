"""What differs between databases.

SQLGlot quotes the user's names and text, and translates each formula that calls a function or names a type. It
translates only syntax, so a `Dialect` records where a database gives the same syntax another meaning. SQLGlot loads
slowly, and is imported on first use.
"""

import re
from dataclasses import dataclass
from functools import cache, reduce
from typing import TYPE_CHECKING

from lambdapath.errors import Argument, InputError

if TYPE_CHECKING:
    from sqlglot import exp

HOLE = "\0"  # This marks the argument in a translated formula. The user's text cannot contain it.
MAX_INTEGER_LITERAL = 1e6  # Sums of integers below this cannot overflow any database's integer type.
# An OFFSET stops a subquery from being inlined, which would repeat a column's formula at each use.
OPTIMIZATION_FENCE = f"LIMIT {2**62 - 1} OFFSET 0"

# These characters often stand in for a space. A longer list would nest too deeply for SQLite's parser.
OTHER_SPACES = "\t\n\r\xa0\u2002\u2003\u2009\u202f\u3000"
SPACE_PASSES = 4  # Each pass halves every run of spaces.
NUMBER_PATTERN = "^ *[-+]?([0-9]+[.]?[0-9]*|[.][0-9]+)([eE][-+]?[0-9]+)? *$"
SPACES_BY_REPLACING = reduce(
    lambda text, space: f"REPLACE({text}, '{space}', ' ')", [*OTHER_SPACES, *["  "] * SPACE_PASSES], "x"
)


@dataclass(frozen=True)
class Dialect:
    """One database's rules. Its formulas are in SQLGlot's own dialect, and are functions of `x`."""

    name: str | None  # None for the query that suits SQLite, DuckDB and PostgreSQL alike
    max_name_bytes: int
    max_columns: float = float("inf")  # in one SELECT
    # The value as text that compares exactly, even if its column ignores letter case or accents.
    as_text: str = "CAST(x AS VARCHAR)"
    is_number: str = f"REGEXP_LIKE(CAST(x AS VARCHAR), '{NUMBER_PATTERN}')"  # NaN and infinity do not count.
    # The text with each run of white space as one space, or None if the database has no regular expressions.
    single_spaced: str | None = f"REGEXP_REPLACE(x, '[ {OTHER_SPACES}]+', ' ')"
    casts_booleans: bool = True  # If False, a query that casts a boolean column to a double does not compile.
    has_double_literals: bool = True  # If False, even 1E-30 is a decimal, whose digits and range are limited.
    is_fenced: bool = False  # On a cluster, a LIMIT would send every row through one machine.
    # In text, a client or a server setting may act on these characters even between quotes.
    active_characters: str | None = None
    unsafe_in_names: str | None = None
    illegal_in_results: str = "[\0-\x1f]"  # In the name of a result column, these become underscores.


PORTABLE = Dialect(
    None,
    max_name_bytes=63,
    # SQLite casts any text to a number, and has no regular expressions. The slow cast to text appears only once.
    is_number="LTRIM(REPLACE(NULLIF(LTRIM(LOWER(CAST(x AS VARCHAR)), ' +-.e'), ''), 'e-', 'e'), '0123456789.e+ ') = ''",
    single_spaced=None,
    casts_booleans=False,
    is_fenced=True,
    active_characters=r"\\|\$(?=[{(])",
    unsafe_in_names=r'\\("|$)|\$\{',
)
_NAMED = [
    Dialect(
        "duckdb",
        max_name_bytes=1000,
        as_text='CAST(x AS VARCHAR) COLLATE "C"',
        is_number="ISFINITE(TRY_CAST(x AS DOUBLE))",
        is_fenced=True,
    ),
    Dialect(
        "sqlite",
        max_name_bytes=1000,
        max_columns=2000,
        # A comparison with a number converts text only if all of it is a number.
        is_number="(TYPEOF(x) = 'integer' OR CAST(x AS DOUBLE) = x AND ABS(x) < 1E999)",
        single_spaced=None,
        is_fenced=True,
    ),
    Dialect(
        "postgres",
        max_name_bytes=63,
        max_columns=1664,
        as_text='CAST(x AS VARCHAR) COLLATE "C"',
        casts_booleans=False,
        is_fenced=True,
        active_characters=r"\\",
    ),
    Dialect(
        "mysql",
        max_name_bytes=64,
        max_columns=4096,
        as_text="CAST(x AS CHAR CHARACTER SET utf8mb4) COLLATE utf8mb4_bin",
        is_number=f"REGEXP_INSTR(x, '{NUMBER_PATTERN}') > 0",  # MariaDB has no REGEXP_LIKE.
        is_fenced=True,
        illegal_in_results="[\0-\x1f\U00010000-\U0010ffff]| $",
    ),
    Dialect(
        "snowflake",
        max_name_bytes=255,
        as_text="CAST(x AS VARCHAR) COLLATE ''",
        is_number="ABS(TRY_CAST(TRIM(CAST(x AS VARCHAR)) AS DOUBLE)) < CAST('inf' AS DOUBLE)",  # NaN exceeds infinity.
        casts_booleans=False,
        has_double_literals=False,
    ),
    Dialect(
        "bigquery",
        max_name_bytes=300,
        max_columns=10_000,
        as_text="COLLATE(CAST(x AS VARCHAR), '')",
        casts_booleans=False,
        illegal_in_results=r"\W",
    ),
    Dialect("spark", max_name_bytes=255, active_characters=r"\$(?=\{)", unsafe_in_names=r"\$\{"),
    Dialect(
        "tsql",
        max_name_bytes=128,
        max_columns=4096,
        as_text="CAST(x AS NVARCHAR(MAX)) COLLATE Latin1_General_100_BIN2",
        # Blank text would be cast to 0.
        is_number="TRY_CAST(NULLIF(TRIM(CAST(x AS NVARCHAR(4000))), '') AS DOUBLE) IS NOT NULL",
        single_spaced=None,
        active_characters=r"\\(?=[\r\n])|\$(?=\()",
    ),
]
DIALECTS = {str(dialect.name): dialect for dialect in _NAMED}


class SqlWriter:
    """Writes names, text, numbers and formulas in one dialect."""

    def __init__(self, dialect: str | None) -> None:
        import sqlglot

        self.dialect = PORTABLE if dialect is None else DIALECTS[dialect]
        self._nodes = sqlglot.exp
        self._generator = sqlglot.Dialect.get_or_raise(dialect).generator()

    def name(self, name: str) -> str:
        _refuse_null_character(name)
        if self.dialect.unsafe_in_names and (found := re.search(self.dialect.unsafe_in_names, name)):
            advice = [" Rename it."] if self.dialect.name else [" Rename it, or pass ", Argument("dialect"), "."]
            message = f"The name {name!r} cannot be quoted safely: a database may act on its {found[0]!r}."
            raise InputError(message, *advice)
        return self._generator.sql(self._nodes.to_identifier(name, quoted=True))

    def column(self, name: str) -> str:
        """Refer to a column through the table's alias, because SQLite reads an unknown quoted name as a string."""
        return f"t.{self.name(name)}"

    def result_name(self, name: str) -> str:
        """Return the nearest name that the database allows for a new column."""
        illegal = "|".join(filter(None, [self.dialect.illegal_in_results, self.dialect.unsafe_in_names]))
        return re.sub(illegal, "_", self.truncated(name))

    def truncated(self, name: str) -> str:
        return name.encode()[: self.dialect.max_name_bytes].decode(errors="ignore")

    def text(self, text: str) -> str:
        """Quote a string. A filler follows each active character to disarm it, and REPLACE then removes the fillers."""
        _refuse_null_character(text)
        active = self.dialect.active_characters
        if not (active and re.search(active, text)):
            return self._generator.sql(_string(self.dialect.name, text))
        filler = next(chr(code) for code in (ord("~"), *range(0xE000, 0xF900)) if chr(code) not in text)
        disarmed = _string(self.dialect.name, re.sub(active, rf"\g<0>{filler}", text))
        return f"REPLACE({self._generator.sql(disarmed)}, {self.text(filler)}, '')"

    def texts(self, texts: list[str]) -> str:
        return f"({', '.join(map(self.text, texts))})"

    def number(self, value: float) -> str:
        """Write a number. It has an exponent, without which SQL would read it as a decimal and not as a double."""
        if value % 1 == 0 and abs(value) < MAX_INTEGER_LITERAL:
            return str(int(value))
        text = repr(float(value)).upper()
        if not self.dialect.has_double_literals:
            return self.as_double(f"'{text}'")
        return text if "E" in text else f"{text}E0"

    def formula(self, formula: str, x: str) -> str:
        """Translate a function of `x`, and apply it to an expression that needs no brackets."""
        return _translated(formula, self.dialect.name).replace(HOLE, x)

    def as_double(self, x: str) -> str:
        # SQLGlot's own name for the type is not one that PostgreSQL knows.
        return self.formula("CAST(x AS DOUBLE)", x) if self.dialect.name else f"CAST({x} AS DOUBLE PRECISION)"

    def subquery(self, query: str) -> str:
        """Wrap a query as the table t. It is not indented, because a quoted name may contain a line break."""
        return f"(\n{query}\n{OPTIMIZATION_FENCE}\n) t" if self.dialect.is_fenced else f"(\n{query}\n) t"


@cache
def _translated(formula: str, dialect: str | None) -> str:
    from sqlglot import ErrorLevel, exp, parse_one

    def prepared(node: exp.Expr) -> exp.Expr:
        if isinstance(node, exp.Column) and node.name == "x":
            return exp.Var(this=HOLE)
        if isinstance(node, exp.TryCast):
            node.set("requires_string", True)  # Otherwise Snowflake's generator would write a plain CAST.
        return _string(dialect, node.name) if isinstance(node, exp.Literal) and node.is_string else node

    return parse_one(formula).transform(prepared).sql(dialect, unsupported_level=ErrorLevel.RAISE)


def _string(dialect: str | None, text: str) -> "exp.Expr":
    from sqlglot import exp

    # Without the prefix N, SQL Server converts a literal to the database's code page.
    return exp.National(this=text) if dialect == "tsql" and not text.isascii() else exp.Literal.string(text)


def _refuse_null_character(text: str) -> None:
    if HOLE in text:
        raise InputError(f"{text!r} holds a null character, which SQL cannot represent.")


def case(cases: list[str], depth: int, subject: str = "") -> str:
    """Write a CASE expression with each of its cases on a line, indented by `depth` steps."""
    return f"\n{'  ' * depth}".join([f"CASE {subject}".rstrip(), *cases]) + " END"
