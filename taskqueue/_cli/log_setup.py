"""Configuring the logging of a worker's processes."""

import logging

from taskqueue._logging import logger
lazy from taskqueue._cli.json_logs import use_json_format


def set_log_format(log_format: str) -> None:
    """Call it before importing the user's module, which may log."""
    if log_format == "json":
        use_json_format()


def configure_logging(verbose: bool) -> None:
    """Log to standard error, unless the user's module has configured a log handler."""
    if verbose:
        logger.setLevel(logging.INFO)
    if not logger.hasHandlers():
        logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
