"""The package's loggers, which `logging.config` does not disable as a side effect.

By default `dictConfig` and `fileConfig` set `disabled` on every existing logger that the
configuration does not name, which would hide failed tasks. Only that assignment is ignored: a
level, filter or handler, `logging.disable` and a program's own `disabled = True` all apply.
"""

import logging
import sys


def _protect_logger(logger: logging.Logger) -> logging.Logger:
    base_class = type(logger)  # The program may have called `logging.setLoggerClass`.

    def set_attribute(self: logging.Logger, name: str, value: object) -> None:
        # The value alone does not show who assigned it, and `logging.config` has no hook.
        if name == "disabled" and sys._getframe(1).f_globals.get("__name__") == "logging.config":
            value = False
        base_class.__setattr__(self, name, value)

    logger.__class__ = type(base_class.__name__, (base_class,), {"__setattr__": set_attribute})
    if logger.disabled and _has_disabled_foreign_logger():
        logger.disabled = False  # `logging.config` ran before this module was imported.
    return logger


def _has_disabled_foreign_logger() -> bool:
    return any(
        isinstance(other_logger, logging.Logger) and other_logger.disabled
        for name, other_logger in logging.root.manager.loggerDict.copy().items()
        if name.partition(".")[0] != "taskqueue"
    )


logger = _protect_logger(logging.getLogger("taskqueue"))
task_logger = _protect_logger(logging.getLogger("taskqueue.task"))
