"""Imports the module that `-m` selects."""

import ast
import importlib
import importlib.util
import os
import sys
import warnings
from collections import defaultdict
from contextlib import suppress
from pathlib import Path
from types import ModuleType

from taskqueue._model.errors import InvalidSetting
lazy from taskqueue._queue import TaskQueue


def import_target(name: str) -> ModuleType:
    """Import a dotted name or a `.py` path. Raises `InvalidSetting` if it doesn't exist."""
    return _import_file(Path(name)) if name.endswith(".py") else _import_name(name)


def find_source_directory(target: str) -> Path | None:
    """Return the directory that holds the code of `-m target`, without importing it."""
    name = target if target.endswith(".py") else target.rpartition(":")[0] or target
    if name.endswith(".py"):
        path = Path(os.path.abspath(name))
        return _find_import_root(path) if path.is_file() else None
    with suppress(ImportError, ValueError):
        if (spec := importlib.util.find_spec(name.partition(".")[0])) and spec.has_location:
            return Path(str(spec.origin)).parent
    return None


def get_queues(module: ModuleType) -> dict[str, TaskQueue]:
    """Return the queues at the top level of `module`, by attribute name."""
    # Compare types, since `isinstance` would resolve a framework's lazy proxies.
    return {key: value for key, value in vars(module).items() if issubclass(type(value), TaskQueue)}


def reject_double_import() -> None:
    """Raise `InvalidSetting` if a file was imported under two names, and made a queue each time.

    Handlers that were registered on the second queue would never run.
    """
    modules_by_filename: defaultdict[str, list[tuple[str, ModuleType]]] = defaultdict(list)
    for name, module in sys.modules.copy().items():
        # Reading an attribute of a subclass could load a lazy module.
        if type(module) is ModuleType and isinstance(file := vars(module).get("__file__"), str):
            modules_by_filename[os.path.basename(file)].append((name, module))
    for modules in modules_by_filename.values():
        first_imports: dict[tuple[str, str], tuple[str, TaskQueue]] = {}
        for name, module in modules if len(modules) > 1 else ():
            for attribute, queue in get_queues(module).items():
                path = os.path.realpath(vars(module)["__file__"])
                first_name, first_queue = first_imports.setdefault((path, attribute), (name, queue))
                if first_queue is not queue:
                    names = sorted((first_name, name))
                    raise InvalidSetting(
                        f"{path} was imported twice, as {names[0]!r} and as {names[1]!r}, which "
                        f"created two TaskQueue objects named {attribute!r}. "
                        "Use one of those module names in every import, and in -m."
                    )


def _import_name(name: str) -> ModuleType:
    if not all(part.isidentifier() for part in name.split(".")):
        raise InvalidSetting(f"-m takes a dotted name or the path of a .py file, not {name!r}.")
    if os.getcwd() not in sys.path:
        sys.path.insert(0, os.getcwd())
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        if not f"{name}.".startswith(f"{error.name}."):
            raise  # It was found, and one of its own imports failed.
        raise InvalidSetting(
            f"There is no module {name!r} in {os.getcwd()} or on Python's path. "
            "Pass -m the full path of its .py file."
        ) from None


def _import_file(path: Path) -> ModuleType:
    """Import the file under the name that its sibling modules use, so that they share its queue."""
    path = Path(os.path.abspath(path))
    if not path.is_file():
        raise InvalidSetting(f"There is no file {path}. Check the path passed to -m.")
    root = _find_import_root(path)
    parts = [
        *path.parent.relative_to(root).parts,
        *([] if path.stem == "__init__" else [path.stem]),
    ]
    # It may import sibling modules relative to its own directory, or to the working directory.
    for directory in (path.parent, Path.cwd()):
        if directory != root and path.is_relative_to(directory):
            sys.path.append(str(directory))
    sys.path.insert(0, str(root))
    name = ".".join(parts)
    if "." not in path.stem and (parts[0] not in sys.modules or _is_loaded_from(parts[0], root)):
        return importlib.import_module(name)
    # Its name is that of a loaded module, such as `queue`, or is not importable.
    spec = importlib.util.spec_from_file_location(f"{path.stem.replace('.', '_')}_", path)
    assert spec and spec.loader
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _is_loaded_from(name: str, root: Path) -> bool:
    attributes = vars(sys.modules[name])
    locations = attributes.get("__path__") or [attributes.get("__file__") or ""]
    return any(Path(location).parent == root for location in locations)


def _find_import_root(path: Path) -> Path:
    """Return the directory above the file's top-level package, or else the file's own directory.

    A directory without `__init__.py` counts as a package if the file imports from it as one.
    """
    imported_names, relative_level = _scan_imports(path)
    root = path.parent
    for depth, directory in enumerate(path.parents, 1):
        if directory == root and (directory / "__init__.py").is_file():
            root = directory.parent
        elif not directory.name.isidentifier():
            break
        elif depth <= relative_level or (
            directory.name in imported_names and _is_namespace_package(directory, path.parent)
        ):
            root = directory.parent
    return root


def _scan_imports(path: Path) -> tuple[set[str], int]:
    """Return the top-level names that the file imports, and its deepest relative import level."""
    names: set[str] = set()
    relative_level = 0
    # The import itself reports errors and warnings.
    with suppress(SyntaxError, ValueError, OSError), warnings.catch_warnings(action="ignore"):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import):
                names.update(alias.name.partition(".")[0] for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and node.level:
                relative_level = max(relative_level, node.level)
            elif isinstance(node, ast.ImportFrom) and node.module:
                names.add(node.module.partition(".")[0])
    return names, relative_level


def _is_namespace_package(directory: Path, script_directory: Path) -> bool:
    """Return false if the directory's name imports another module, as `app` in `app/app.py`."""
    name = directory.name
    for parent in (script_directory, directory):
        if (parent / f"{name}.py").is_file() or (parent / name).is_dir():
            return False
    if (directory / "__init__.py").is_file():
        return True
    spec = importlib.util.find_spec(name)
    return spec is None or spec.origin is None
