import ast
from pathlib import Path

ROOT = Path(__file__).parents[1]
LAYERS = [
    "kernels", "errors", "config", "sounds", "files", "graph", "offline", "api",
    "lab", "jobs", "live", "export", "monitor", "cli",
]  # fmt: skip


def get_imported_layers(path):
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.Import | ast.ImportFrom):
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            for package, layer, *_ in (f"{prefix}{alias.name}.".split(".") for alias in node.names):
                if package == "nullsteer":
                    yield layer if layer in LAYERS else "api"  # the package itself exports the API


def test_imports_go_only_to_lower_layers():
    modules = {path: path.relative_to(ROOT / "engine").parts[0] for path in ROOT.glob("engine/*/**/*.py")}
    modules |= dict.fromkeys(ROOT.glob("kernels/**/*.py"), "kernels") | {ROOT / "engine" / "errors.py": "errors"}
    violations = [
        f"{path} imports {imported}"
        for path, layer in modules.items()
        for imported in get_imported_layers(path)
        if LAYERS.index(imported) > LAYERS.index(layer)
    ]
    assert violations == []
