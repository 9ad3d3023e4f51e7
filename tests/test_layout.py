"""The package's imports follow the table in docs/contributing.md, and only cli/ uses a terminal."""

import ast
import re
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

import isscodec

ROOT = Path(__file__).parents[1]
PACKAGE = ROOT / "isscodec"
FLAG = re.compile(r"(?<![\w-])(--[a-z][a-z-]+|-[fojq])(?![\w-])")


def get_module_name(path: Path) -> str:
    return ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")


def get_component(module_name: str) -> str:
    """Return the subpackage or top-level module. The package's own exports count as `api`."""
    parts = module_name.split(".")
    return "api" if len(parts) == 1 or parts[1] in isscodec.__all__ else parts[1]


@pytest.fixture(scope="module")
def syntax_trees() -> dict[str, ast.Module]:
    paths = sorted(set(PACKAGE.rglob("*.py")) - {PACKAGE / "__init__.py"})
    return {get_module_name(path): ast.parse(path.read_bytes()) for path in paths}


def read_row_indices() -> dict[str, int]:
    page = (ROOT / "docs" / "contributing.md").read_text(encoding="utf-8")
    table = page.split("| In `isscodec/` |")[1].split("\n\n")[0]
    cells = re.findall(r"^\| (`.*?) \|", table, re.MULTILINE)
    return {name: row for row, cell in enumerate(cells) for name in re.findall(r"`(\w+)", cell)}


def list_imports(nodes) -> set[str]:
    """Return dotted names. `from a import b` gives both `a` and `a.b`, as `b` may be a module."""
    names = set()
    for node in nodes:
        if isinstance(node, ast.Import):
            names.update(alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"relative import of {node.module}"
            names.update(f"{node.module}.{alias.name}" for alias in node.names)
            names.update({node.module} - {"isscodec"})
    return names


def test_layout_table_lists_every_component(syntax_trees):
    assert set(read_row_indices()) == set(map(get_component, syntax_trees))


def test_imports_refer_only_to_lower_rows(syntax_trees):
    row_indices, violations = read_row_indices(), []
    for module_name, tree in syntax_trees.items():
        component = get_component(module_name)
        for name in list_imports(ast.walk(tree)):
            if name.split(".")[0] != "isscodec" or get_component(name) == component:
                continue
            if row_indices[get_component(name)] <= row_indices[component]:
                violations.append(f"{module_name} imports {name}")
    assert not violations


def test_module_level_imports_have_no_cycle(syntax_trees):
    graph = {
        name: list_imports(tree.body) & set(syntax_trees) - {name}
        for name, tree in syntax_trees.items()
    }
    assert set(TopologicalSorter(graph).static_order()) == set(syntax_trees)


def test_library_neither_prints_nor_imports_click_or_soundfile(syntax_trees):
    for module_name, tree in syntax_trees.items():
        libraries = {name.split(".")[0] for name in list_imports(ast.walk(tree))}
        assert "soundfile" not in libraries, module_name  # it is only in the dev extra
        if get_component(module_name) != "cli":
            names = {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}
            assert "click" not in libraries and "print" not in names, module_name


def test_library_error_messages_name_no_flag(syntax_trees):
    violations = [
        f"{module_name}: {node.value}"
        for module_name, tree in syntax_trees.items()
        if get_component(module_name) != "cli"
        for statement in ast.walk(tree)
        if isinstance(statement, ast.Raise)
        for node in ast.walk(statement)
        if isinstance(node, ast.Constant) and FLAG.search(str(node.value))
    ]
    assert not violations
