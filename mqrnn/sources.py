"""Reads a project's files and runs its query, in DuckDB."""

import glob
from pathlib import Path

import duckdb
import polars as pl

from mqrnn.checks import check_names
from mqrnn.config import Project
from mqrnn.dataset import Dataset, build_dataset
from mqrnn.errors import InputError
from mqrnn.grid import Grid
from mqrnn.relations import brief, connect, fetch, literal, quote, statement

NUMBER = r"[+-]?((0|[1-9]\d*)(\.\d*)?|\.\d+)(e[+-]?\d+)?|[+-]?inf(inity)?"
AMOUNT = r"[+-]?\p{Sc} ?[\d.,]+|[+-]?[\d.,]+( ?[\p{Sc}%]| \S{1,4})?"  # $2.50, 1,200, 15%, 2.5 kg
TIMESTAMP = r"\d{4}-\d\d-\d\d([ T]\d\d:\d\d(:\d\d(\.\d+)?)?)?"
# A CSV column takes the first type that spells all of its values, so 007 stays text and 01/02/2024 is not guessed.
CSV_TYPES = {
    "bigint": r"0|-?[1-9]\d{0,17}",
    "double": NUMBER,
    "boolean": "true|false",
    "date": r"\d{4}-\d\d-\d\d",
    "timestamp": TIMESTAMP,
    "timestamptz": TIMESTAMP + r"(Z|[+-]\d\d(:?\d\d)?)",
}
NO_VALUE = ["", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "null", "NULL"]


def load_dataset(project: Project, grid: Grid | None = None) -> Dataset:
    return build_dataset(read_features(project), project.data, grid)


def read_features(project: Project) -> pl.DataFrame:
    data = project.data
    sources = {"source": data.source} if isinstance(data.source, str) else data.source
    if data.query is None and len(sources) != 1:
        raise InputError("data.source names several tables, so data.query must say how to join them")
    with connect() as connection:
        zones = [_attach(connection, name, pattern, project) for name, pattern in sources.items()]
        # DuckDB hands instants back in its own zone, which must be theirs for a local midnight to keep its date.
        connection.execute(f"set timezone = {literal(data.timezone or next(filter(None, zones), 'UTC'))}")
        connection.execute(f"set file_search_path = {literal(str(project.folder))}")
        try:
            *setup, query = _statements(connection, _query(project) or f"from {quote(next(iter(sources)))}")
            for each in setup:
                connection.execute(each)
            connection.execute(f"create view mqrnn_query as {query}")
            check_names(data.names, connection.table("mqrnn_query").columns)
            connection.execute("set variable wanted = ?", [data.names])
            return fetch(connection, statement("features"))
        except duckdb.Error as error:
            raise InputError(
                f"{'the query failed' if data.query else 'cannot read the data'}: {brief(error)}"
            ) from None


def _statements(connection: duckdb.DuckDBPyConnection, script: str) -> list[str]:
    statements = connection.extract_statements(script)
    if not statements or statements[-1].type != duckdb.StatementType.SELECT:
        raise InputError("data.query must end in a select statement")
    return [each.query for each in statements]


def _query(project: Project) -> str | None:
    query = project.data.query
    if query is None or not query.lower().endswith(".sql"):
        return query
    try:
        return (project.folder / query).read_text(encoding="utf-8-sig")
    except (OSError, UnicodeError) as error:
        raise InputError(f"cannot read data.query: {error}") from None


def _attach(connection: duckdb.DuckDBPyConnection, name: str, pattern: str, project: Project) -> str | None:
    """Make the files that match `pattern` the view `name`. Return the time zone that they record, if any."""
    if "://" in pattern:
        raise InputError(f"the source {name!r} is a URL; give the path of a Parquet or CSV file")
    path = Path(pattern).expanduser()
    # Path.glob takes no absolute pattern.
    matches = glob.glob(str(path), root_dir=project.folder, recursive=True)  # noqa: PTH207
    found = [project.folder / each for each in ([path] if (project.folder / path).is_file() else sorted(matches))]
    if not found:
        raise InputError(f"no file matches the source {pattern!r} in {project.folder}")
    files = f"[{', '.join(literal(glob.escape(str(file))) for file in found)}]"
    try:
        if pattern.lower().endswith((".parquet", ".pq")):
            connection.execute(f"create view {quote(name)} as from read_parquet({files}, union_by_name = true)")
            schema = pl.scan_parquet(found[0], glob=False).collect_schema()
            return next(
                (each.time_zone for each in schema.values() if isinstance(each, pl.Datetime) and each.time_zone), None
            )
        if pattern.lower().endswith((".csv", ".csv.gz")):
            _attach_csv(connection, name, files, project)
            return None
    except duckdb.Error as error:
        raise InputError(f"cannot read {pattern}: {brief(error)}") from None
    raise InputError(f"the source {pattern!r} is neither .parquet nor .csv")


def _attach_csv(connection: duckdb.DuckDBPyConnection, name: str, files: str, project: Project) -> None:
    # The dialect is fixed, since the sniffer drops rows of a ragged file to find one that fits.
    dialect = "header = true, delim = ',', quote = '\"', escape = '\"', comment = '', skip = 0, all_varchar = true"
    text = fetch(connection, f"from read_csv({files}, {dialect}, union_by_name = true)")
    if text.width == 1 and any(mark in text.columns[0] for mark in ";\t|"):
        raise InputError(f"the source {name!r} is not separated by commas: its header is {text.columns[0]!r}")
    text = text.filter(~pl.all_horizontal(pl.all().is_null()))  # spreadsheets save empty rows as commas
    typed = [_typed(column, project) for column in text]
    connection.register(f"{name} as text", text)
    connection.execute(f"create view {quote(name)} as select {', '.join(typed)} from {quote(f'{name} as text')}")


def _typed(column: pl.Series, project: Project) -> str:
    """The SQL that gives a CSV column its type."""
    name, data = quote(column.name), project.data
    values = column.drop_nulls().unique(maintain_order=True)
    if column.name in data.id:  # 1.10 and 1.1 are two items
        return f"{name}::bigint as {name}" if values.str.contains(f"^({CSV_TYPES['bigint']})$").all() else name
    values = values.str.strip_chars(" ")
    values = values.filter(~values.is_in(NO_VALUE))
    for kind, pattern in CSV_TYPES.items():
        if values.str.contains(f"(?i)^({pattern})$").all():
            empty = ", ".join(map(literal, NO_VALUE))
            return f"(case when trim({name}) not in ({empty}) then trim({name}) end)::{kind} as {name}"
    # A price with a stray word or a currency sign would otherwise be read as categories, unless the query mends it.
    numbers, amounts = (values.str.contains(f"(?i)^({pattern})$") for pattern in (NUMBER, AMOUNT))
    unmended = column.name in (*data.known, *data.past) and column.name not in (_query(project) or "")
    if unmended and (numbers | amounts).sum() > len(values) / 2:
        raise InputError(
            f"column {column.name!r} holds numbers, but also {values.filter(~numbers)[0]!r}; "
            "write plain numbers, or name the column in a query to read it as categories"
        )
    return name
