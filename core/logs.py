"""Logging to standard error, with no source text in it."""

import logging
import traceback

log = logging.getLogger("midspan")


def start_logging() -> None:
    logging.basicConfig(format="%(asctime)s midspan %(levelname)s: %(message)s")
    # Both quote whole messages and exceptions.
    for library in ("pygls", "asyncio"):
        logging.getLogger(library).setLevel(logging.CRITICAL + 1)


def log_failure(what: str, error: BaseException) -> None:
    """Log an exception's type and stack. Its message may quote the user's code, so not that."""
    stack = "".join(traceback.format_tb(error.__traceback__))
    log.error("%s failed with %s\n%s", what, type(error).__name__, stack.rstrip())
