"""The options that several commands share."""

from pathlib import Path
from typing import Annotated, Literal

from cyclopts import Parameter

from unprior.userio.errors import UserError
from unprior.userio.settings import Table, parse_overrides

StoreOption = Annotated[Path | None, Parameter(help="The store's folder; by default UNPRIOR_STORE, else artifacts.")]
JsonOption = Annotated[bool, Parameter(help="Print only JSON on standard output.")]
SetOption = Annotated[
    list[str] | None, Parameter(name="--set", help="table.key=value, the value in TOML or a bare word. Repeatable.")
]
DaskOption = Annotated[str | None, Parameter(help="A Dask scheduler's address. Its workers share the long work.")]
ModelAgain = Annotated[
    str | None, Parameter(help="For a run of your own model: its module:Name, which is then imported.")
]
PhotosOption = Annotated[
    list[Path] | None, Parameter(help="A folder, a zip or a Parquet file of the dataset's photos. Repeatable.")
]
ColumnsOption = Annotated[
    list[str] | None,
    Parameter(
        consume_multiple=True,
        help="field=column, where a file has other names, such as prediction=out or answer=truth.",
    ),
]
EncodingOption = Annotated[str, Parameter(help="That of the text files, such as cp1252 or utf-16.")]
Task = Literal["vqa", "count"]
Split = Literal["train", "val", "test"]


def train_table(overrides: list[str] | None) -> Table:
    tables = parse_overrides(overrides or [])
    others = set(tables) - {"train"}
    if others:
        raise UserError(f"This takes only --set train.key=value, not [{min(others)}]. Stages are set with augment.")
    return tables.get("train", {})
