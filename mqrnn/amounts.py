"""Reads numbers as people spell them: decimal commas, thousands marks, currency signs and percentages."""

import polars as pl

from mqrnn.errors import AmbiguousError

PLAIN = r"(?i)^([+-]?((0|[1-9]\d*)(\.\d*)?|\.\d+)(e[+-]?\d+)?|[+-]?inf(inity)?)$"
SPACES = " '\u2019\u00a0\u202f\u2009"
OTHER = {".": ",", ",": "."}


def pattern(decimal: str) -> str:
    """Matches a number with this decimal mark. Zeros in front make a code, not a number."""
    marks = f"[{OTHER[decimal]}{SPACES}]"
    whole = rf"(0|[1-9]\d*|[1-9]\d{{0,2}}({marks}\d{{3}})+|[1-9]\d?(,\d\d)+{marks}\d{{3}})"
    digits = rf"({whole}([{decimal}]\d*)?|[{decimal}]\d+)(e[+-]?\d+)?"
    amount = rf"(\p{{Sc}}\s?[-−]?)?{digits}(\s?[\p{{Sc}}%])?"
    return rf"(?i)^([+\-−]?{amount}|\({amount}\)|{amount}-|[+-]?inf(inity)?)$"


def find_decimal(columns: list[pl.Series], separator: str) -> str:
    """The decimal mark of a file, from the distinct values of its columns."""
    fits = [{mark for mark in OTHER if column.str.contains(pattern(mark)).all()} for column in columns]
    if evidence := [marks.pop() for marks in fits if len(marks) == 1]:
        return max(OTHER, key=evidence.count)
    for column in (column for column, marks in zip(columns, fits, strict=True) if len(marks) == 2):
        marked = column.filter(column.str.contains(r"[.,]"))
        if marked.is_empty():
            continue
        # A writer that keeps the zeros of 1.200 would have written 950 as 950.000.
        padded = len(marked) < len(column) and marked.str.contains(r"\.\d\d0").any()
        commas = marked.str.contains(",").any()
        if padded or separator == ";" or (commas and (separator != "," or len(marked) == len(column))):
            cause = f"the mark in {marked[0]!r}, in column {column.name!r}, may divide thousands or decimals"
            raise AmbiguousError(cause, "decimal", [",", "."] if separator == ";" else [".", ","])
    return "."


def number_sql(text: str, decimal: str, values: pl.Series) -> str:
    """The SQL that reads the expression `text`, whose distinct `values` all fit `pattern(decimal)`."""
    if decimal == "." and values.str.contains(PLAIN).all():
        return f"{text}::double"
    digits = f"regexp_replace({text}, '^[^0-9{decimal}i]+|[^0-9{decimal}fy]+$|[^-+0-9{decimal}a-z]', '', 'gi')"
    sign = rf"if(regexp_matches({text}, '^[^0-9]*[-−(]|-$'), -1, 1)"
    return f"{sign} * replace({digits}, ',', '.')::double / if(ends_with({text}, '%'), 100, 1)"
