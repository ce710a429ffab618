"""Running the application under uvicorn."""

import contextvars
import signal
import socket

import uvicorn
from fastapi import FastAPI

from superfactor.errors import InvalidArgumentError
from superfactor.server.logs import configure_logging

#: Seconds that requests in progress have to finish at shutdown.
SHUTDOWN_TIMEOUT = 5


def open_listener(host: str, port: int) -> socket.socket:
    """Return a socket that listens on `host` and `port`, or on a free port for 0."""
    if not 0 <= port <= 65535:
        raise InvalidArgumentError(f"`port=` is {port}. Give 1 to 65535, or 0 for a free one.")
    try:
        family, *_, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        listener = socket.create_server(address[:2], family=family)
    except (OSError, UnicodeError) as error:
        raise InvalidArgumentError(
            f"Cannot listen on {host}, port {port}: {getattr(error, 'strerror', error)}. "
            "Give another `port=` or `host=`."
        ) from error
    # Connections inherit this. Without it, a body waits 40 ms for the headers' acknowledgement.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def run_server(app: FastAPI, listener: socket.socket) -> None:
    """Serve `app` on `listener` until SIGINT or SIGTERM."""
    configure_logging()
    config = uvicorn.Config(
        app,
        ws="none",
        log_config=None,
        access_log=False,  # Its lines have the query, with tokens and search words.
        server_header=False,
        timeout_graceful_shutdown=SHUTDOWN_TIMEOUT,
    )
    server = uvicorn.Server(config)
    # Uvicorn restores these after its shutdown and raises the signal again, to no further effect.
    for number in signal.SIGINT, signal.SIGTERM:
        signal.signal(number, server.handle_exit)
    # An empty context, so that requests do not inherit the command line's progress bars.
    contextvars.Context().run(server.run, [listener])
