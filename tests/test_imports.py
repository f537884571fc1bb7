"""Imports in the library point one way, including those for annotations and those inside functions."""

import ast
from graphlib import CycleError, TopologicalSorter
from importlib.util import resolve_name
from pathlib import Path

import pytest

LIBRARY = Path(__file__).parent.parent / "eqlayers"


def import_graph(folder):
    """For each module of the package in `folder`, the modules of that package that it imports."""
    paths = {}
    for path in folder.rglob("*.py"):
        parts = path.relative_to(folder.parent).with_suffix("").parts
        paths[".".join(parts).removesuffix(".__init__")] = path
    graph = {}
    for module, path in paths.items():
        package = ".".join(path.relative_to(folder.parent).parent.parts)
        tree = ast.parse(path.read_text("utf-8"))
        graph[module] = set(imported_modules(tree, package, known=paths)) & paths.keys()
    return graph


def imported_modules(tree, package, known):
    """The module that each import names, at any depth of the source."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            origin = resolve_name("." * node.level + (node.module or ""), package)
            for alias in node.names:
                # `from . import actions` needs that submodule, and nothing that `__init__` defines.
                submodule = f"{origin}.{alias.name}"
                yield submodule if submodule in known else origin


def test_the_library_has_no_import_cycle():
    graph = import_graph(LIBRARY)
    assert "eqlayers.symmetry.field" in graph["eqlayers.symmetry.representation"]
    TopologicalSorter(graph).prepare()


@pytest.mark.parametrize(
    "backward_import",
    [
        "from ..upper import Upper",
        "from .. import upper",
        "from .. import Upper",
        "import toy.upper",
        "from toy.upper import Upper",
        "if TYPE_CHECKING:\n    from ..upper import Upper",
        "def late():\n    from ..upper import Upper",
    ],
)
def test_a_backward_import_is_found(backward_import, tmp_path):
    toy = tmp_path / "toy"
    (toy / "inner").mkdir(parents=True)
    (toy / "__init__.py").write_text("from .upper import Upper")
    (toy / "upper.py").write_text("from .inner import lower")
    (toy / "inner" / "__init__.py").touch()
    (toy / "inner" / "lower.py").touch()
    TopologicalSorter(import_graph(toy)).prepare()

    (toy / "inner" / "lower.py").write_text(backward_import)
    with pytest.raises(CycleError):
        TopologicalSorter(import_graph(toy)).prepare()
