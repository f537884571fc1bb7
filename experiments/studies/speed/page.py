"""The tables of a page of the manual. Each lies between `<!-- suite: NAME -->` and `<!-- end -->`."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path

import pandas as pd

from ...errors import InputError
from ...files import write_whole
from .every_layer import WAYS

RIVALS = ("torch", "escnn", "symm_learning", "e3nn", "cuequivariance")
_BLOCK = re.compile(r"(<!-- suite: (\w+) -->\n).*?(<!-- end -->)", re.DOTALL)


def check_page(page: Path) -> None:
    if not (page.is_file() and _BLOCK.search(page.read_text("utf-8"))):
        raise InputError(f"study.page={page}: expected a Markdown file with <!-- suite: NAME --> and <!-- end -->.")


def write_tables(page: Path, summary: pd.DataFrame) -> None:
    """Replace the tables of the suites in the summary, and leave all else."""
    tables = {str(suite): _table(rows) for suite, rows in summary.groupby("suite")}

    def replaced(block: re.Match[str]) -> str:
        return f"{block[1]}\n{tables[block[2]]}\n{block[3]}" if block[2] in tables else block[0]

    write_whole(page, _BLOCK.sub(replaced, page.read_text("utf-8")).encode())


def _table(rows: pd.DataFrame) -> str:
    rivals = [name for name in RIVALS if name in rows and rows[name].notna().any()]
    if (rows.suite == "every_layer").all():
        layers, ways = zip(*(case.split(": ") for case in rows.case))
        ratios = pd.Series(rows[rivals].min(axis=1).to_numpy(), pd.MultiIndex.from_arrays([layers, ways])).unstack()
        ratios = ratios.loc[list(dict.fromkeys(layers)), [way for way in WAYS if way in ways]]
        return _markdown(["Layer", *ratios], ([f"`{name}`", *map(_figure, row)] for name, row in ratios.iterrows()))
    columns = {"ms": "Our ms", **{name: name.replace("_", "-") for name in rivals}}
    columns |= {"like_for_like": "Like for like", "flop_bound": "FLOP bound", "memory": "Memory"}
    columns = {name: title for name, title in columns.items() if rows[name].notna().any()}
    cells = (
        [row["case"].replace("<=", " ≤ "), *(_figure(row[name]) for name in columns)] for _, row in rows.iterrows()
    )
    return _markdown(["Case", *columns.values()], cells)


def _figure(value: float) -> str:
    """With two digits."""
    return "" if pd.isna(value) else f"{value:,.0f}" if value >= 9.95 else f"{value:#.2g}"


def _markdown(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "".join(f"| {' | '.join(row)} |\n" for row in (header, ["---"] * len(header), *rows))
