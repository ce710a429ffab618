"""The server's log, which holds no names, tokens, search words or voice data."""

import logging
import traceback

log = logging.getLogger("superfactor.server")


def configure_logging() -> None:
    """Send the server's log to stderr, and silence the loggers that quote requests or names."""
    handler = logging.StreamHandler()
    handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s"))
    log.handlers, log.propagate = [handler], False
    log.setLevel(logging.INFO)
    # The library's warnings reach the client in each result.
    for name in "superfactor", "python_multipart":
        logging.getLogger(name).setLevel(logging.CRITICAL)


def log_exception(error: BaseException) -> None:
    """Log the type and the stack of `error`, but not its message, which can hold a name."""
    stack = "".join(traceback.format_tb(error.__traceback__)).rstrip()
    log.error("Unexpected %s:\n%s", type(error).__name__, stack)
