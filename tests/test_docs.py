"""Every example in the README, the manual and the docstrings runs."""

import doctest
import importlib
import re
from pathlib import Path

import pytest
from zoo import e3nn, escnn

ROOT = Path(__file__).parent.parent
BLOCK = re.compile(r"^```python\n(.*?)^```", re.DOTALL | re.MULTILINE)
PAGES = [
    page for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))) if BLOCK.search(page.read_text("utf-8"))
]
MODULES = [
    ".".join(("eqlayers", *path.relative_to(ROOT).with_suffix("").parts)).replace("eqlayers.eqlayers", "eqlayers")
    for folder in ("eqlayers", "experiments")
    for path in sorted((ROOT / folder).rglob("*.py"))
    if ">>> " in path.read_text("utf-8")
]
PAGES.remove(ROOT / "docs" / "robots.md")  # It needs a robot: see `tests/robots/test_recipes.py`.
PAGES.remove(ROOT / "docs" / "molecules.md")  # It needs a run: see `tests/experiments/test_molecules.py`.

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_page(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    code = "\n".join(BLOCK.findall(page.read_text("utf-8")))
    if "import escnn" in code:
        escnn()
    if "from e3nn" in code:
        e3nn()
    exec(compile(code, page.name, "exec"), {"__name__": "__main__"})


@pytest.mark.parametrize("name", MODULES)
def test_docstrings(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    result = doctest.testmod(importlib.import_module(name))
    assert result.attempted and not result.failed
