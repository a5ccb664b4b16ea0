"""The imports of the whole package, those inside functions too."""

import ast
import re
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


def import_graph(package):
    """For each module of the folder, the others that it imports."""
    files = {
        ".".join(path.relative_to(package.parent).with_suffix("").parts).removesuffix(".__init__"): path
        for path in package.rglob("*.py")
    }
    graph = {}
    for module, path in files.items():
        graph[module] = set()
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import):
                graph[module] |= {alias.name for alias in node.names} & files.keys()
            elif isinstance(node, ast.ImportFrom):
                above = path.relative_to(package.parent).parts[: -node.level] if node.level else ()
                base = ".".join(filter(None, [*above, node.module]))
                names = (f"{base}.{alias.name}" for alias in node.names)
                graph[module] |= {name if name in files else base for name in names} & files.keys()
    return graph


def documented_layers():
    """Each package's row in the table of the architecture page."""
    section = (ROOT / "docs/architecture.md").read_text(encoding="utf-8").split("## Packages")[1].split("\n## ")[0]
    cells = re.findall(r"(?m)^\|([^|]*)\|", section)
    return {name: row for row, cell in enumerate(cells) for name in re.findall(r"`(\w+)`", cell)}


def test_no_circle_and_no_import_against_the_documented_layers():
    graph = import_graph(ROOT / "neptune")
    TopologicalSorter(graph).prepare()
    layers = documented_layers()
    package_of = {module: module.split(".")[1] for module in graph if module not in ("neptune", "neptune.__main__")}
    assert set(package_of.values()) - layers.keys() == set(), "add these to docs/architecture.md"
    against = [
        f"{module} imports {other}"
        for module, package in package_of.items()
        for other in graph[module] & package_of.keys()
        if layers[package_of[other]] > layers[package]
    ]
    assert against == []


def test_a_circle_inside_a_function_is_seen(tmp_path):
    (package := tmp_path / "house").mkdir()
    (package / "a.py").write_text("from house import b")
    (package / "b.py").write_text("def f():\n    from .a import g")
    with pytest.raises(CycleError):
        TopologicalSorter(import_graph(package)).prepare()
