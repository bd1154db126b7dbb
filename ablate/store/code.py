"""The code that decides a stage's result: some modules and all that they import, comments and layout aside.

Imports are followed by reading the source, so nothing runs and torch stays out of the planner.
"""

import ast
import importlib.util
import json
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

from ..data.cache_home import cache_folder
from .keys import digest

OWN_PACKAGES = frozenset({"ablate", "ablate_trainers"})
# These declare settings and interfaces. What they decide reaches a key as resolved settings.
DECLARATIONS = frozenset({"ablate.errors", "ablate.hardware", "ablate.plugins", "ablate.protocol", "ablate.recipe"})
DECLARATIONS |= {"ablate.data.remote"}  # it only fetches files, and their content has its own key


def code_digests(roots: Iterable[str]) -> dict[str, str]:
    """A digest per module. Installed libraries are left out, unless a root belongs to them."""
    pending = list(roots)
    followed = OWN_PACKAGES | {root.partition(".")[0] for root in pending}
    digests: dict[str, str] = {}
    seen = set(DECLARATIONS)
    while pending:
        module = pending.pop()
        if module in seen:
            continue
        seen.add(module)
        path = _source_of(module)
        if path is None or (module.partition(".")[0] not in followed and _is_installed(path)):
            continue
        package = module if path.name == "__init__.py" else module.rpartition(".")[0]
        code, imports = _read(path.read_bytes(), package)
        if code:
            digests[module] = code
        pending += imports
    return dict(sorted(digests.items()))


def source_digests(modules: Iterable[str]) -> dict[str, str]:
    """Of the files as they are, which is far quicker. A module that is not found is left out."""
    paths = {module: _source_of(module) for module in modules}
    return {module: digest(path.read_text("latin-1")) for module, path in paths.items() if path}


def code_key(*roots: str) -> str:
    return digest(code_digests(roots))


def _is_installed(path: Path) -> bool:
    return not {"site-packages", "dist-packages"}.isdisjoint(path.parts)


def _source_of(module: str) -> Path | None:
    top, *inner = module.split(".")
    if top in sys.stdlib_module_names:
        return None
    if top == "__main__":
        script = getattr(sys.modules[top], "__file__", None)
        return Path(script) if script and not inner else None
    spec = importlib.util.find_spec(top)  # of a top-level name, this imports nothing
    if spec is None:
        return None
    if not inner:
        return Path(spec.origin) if spec.origin and spec.origin.endswith(".py") else None
    stems = [Path(folder, *inner) for folder in spec.submodule_search_locations or ()]
    return next(
        (path for stem in stems for path in (stem / "__init__.py", stem.with_suffix(".py")) if path.is_file()), None
    )


@cache
def _read(source: bytes, package: str) -> tuple[str, list[str]]:
    """The digest of a module's code (empty where it has none), and the names that it may import."""
    name = digest(source.decode("latin-1"), package, sys.version, _own_source())
    with suppress(OSError, ValueError):  # parsing all that a study uses takes seconds
        code, imports = json.loads((cache_folder("code") / name).read_bytes())
        return code, imports
    tree = _DropDocstrings().visit(ast.parse(source))
    code = ast.unparse(tree)
    result = digest(code) if code else "", list(_imports(tree, package))
    with suppress(OSError):
        (cache_folder("code") / name).write_text(json.dumps(result))  # half of it is no valid JSON
    return result


@cache
def _own_source() -> str:
    return digest(Path(__file__).read_text("latin-1"))


def _imports(tree: ast.AST, package: str) -> Iterator[str]:
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and (package or not node.level):
            module = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            yield module
            yield from (f"{module}.{alias.name}" for alias in node.names)


class _DropDocstrings(ast.NodeTransformer):
    def visit_Expr(self, node: ast.Expr) -> ast.Expr | None:
        return None if isinstance(node.value, ast.Constant) else node
