"""Runs at the start of each Python subprocess of a test, through the PYTHONPATH of `conftest.py`.

It imports nothing that Python has not loaded already, because tests check which modules a command
imports. Each hook waits until the process imports the module itself.
"""

import gc
import os
import sys


def execute_without_collections(execute_module, module):
    """Exempt a large import's objects from garbage collection, as the `taskqueue` command does.

    Scanning them, during the import and at exit, is a third of a short script's CPU time.
    """
    if not gc.isenabled():
        execute_module(module)
        return
    gc.disable()
    try:
        execute_module(module)
    finally:
        gc.freeze()
        gc.enable()


def execute_with_generic_sql(execute_module, module):
    execute_module(module)
    module.DIALECT.queries = sys.modules["taskqueue._database.dialects"].QueryBuilder()


LARGE_MODULES = (
    "django.db.models",
    "django.test",
    "fastapi",
    "flask",
    "psycopg",
    "sqlalchemy",
    "sqlalchemy.orm",
    "taskqueue._queue",
)
HOOKS_BY_MODULE = dict.fromkeys(LARGE_MODULES, execute_without_collections)
if os.environ.get("TEST_GENERIC_SQL"):
    HOOKS_BY_MODULE["taskqueue._database.dialects.sqlite"] = execute_with_generic_sql


class HookFinder:
    """A meta path finder that executes the modules in `HOOKS_BY_MODULE` through their hooks."""

    def find_spec(self, name, path, target=None):
        if name not in HOOKS_BY_MODULE:
            return None
        from importlib.machinery import PathFinder

        if spec := PathFinder.find_spec(name, path, target):
            execute_module = spec.loader.exec_module
            spec.loader.exec_module = lambda module: HOOKS_BY_MODULE[name](execute_module, module)
        return spec


sys.meta_path.insert(0, HookFinder())
