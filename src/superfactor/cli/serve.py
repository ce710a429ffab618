"""`superfactor serve`."""

import ipaddress
import threading
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from superfactor.cli.gallery import check_new_path
from superfactor.cli.options import CoreCount, ModelName
from superfactor.cli.terminal import print_message
from superfactor.server.settings import Limits, Settings, create_token


def serve_archive(
    archive: Path = Path("archive.db"),
    /,
    *directories: Path,
    host: str = "127.0.0.1",
    port: int = 8000,
    browser: bool = True,
    token: Annotated[str | None, Parameter(env_var="SUPERFACTOR_TOKEN")] = None,
    allow_host: Annotated[tuple[str, ...], Parameter(negative=(), show_default=False)] = (),
    model: ModelName = None,
    jobs: CoreCount = None,
    limits: Annotated[Limits | None, Parameter(name="*", group="Limits")] = None,
) -> None:
    """Serve an archive as a web app and an HTTP API, making it if need be.

    Parameters
    ----------
    archive
        The archive or gallery.
    directories
        Directories of recordings that the app may index.
    host
        The address to listen on. By default, only this machine can connect.
    port
        The port, or 0 for a free one.
    browser
        Open the app in a browser.
    token
        The secret that clients must send. By default, a new one is made.
    allow_host
        A name by which clients reach a server on loopback, such as a reverse proxy's. Repeatable.
    """
    import webbrowser

    from superfactor.server.access import derive_session_key
    from superfactor.server.app import create_app
    from superfactor.server.runner import open_listener, run_server
    from superfactor.tasks.archive import Archive

    check_new_path(archive)
    with open_listener(host, port) as listener:
        address, port = listener.getsockname()[:2]
        is_loopback = ipaddress.ip_address(address).is_loopback
        settings = Settings(
            token=create_token() if token is None else token,
            directories=directories,
            allowed_hosts=(host, *allow_host) if is_loopback or allow_host else ("*",),
            is_model_fixed=model is not None,
            jobs=jobs,
            limits=limits or Limits(),
        )
        app = create_app(Archive(archive, model), settings)
        # A token that the user chose is not printed, since the output may be collected as a log.
        key = settings.token if token is None else derive_session_key(token)
        link = f"http://{_format_host(address)}:{port}/?token={key}"
        print(f"Serving {archive}. Open this link, or press Ctrl-C to stop:\n{link}", flush=True)
        if not is_loopback:
            print_message("Note: other machines can connect, without encryption. Use a TLS proxy.")
        if browser:
            # In a thread, since a browser's command may not return until it exits.
            threading.Thread(target=webbrowser.open, args=[link], daemon=True).start()
        run_server(app, listener)


def _format_host(address: str) -> str:
    """Return the host of a URL by which this machine reaches a listener on `address`."""
    address = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(address, address)
    return f"[{address}]" if ":" in address else address
