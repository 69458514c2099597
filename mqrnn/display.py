"""Tables for the terminal."""

import polars as pl


def render(table: pl.DataFrame) -> str:
    """Every row and column, with nothing cut short."""
    with pl.Config(
        tbl_formatting="ASCII_MARKDOWN",
        tbl_rows=-1,
        tbl_cols=-1,
        tbl_width_chars=-1,
        fmt_str_lengths=10_000,
        fmt_table_cell_list_len=-1,
        tbl_cell_numeric_alignment="RIGHT",
        tbl_hide_dataframe_shape=True,
        tbl_hide_column_data_types=True,
    ):
        return str(table)
