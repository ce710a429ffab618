"""`superfactor download`."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from superfactor.cli.options import Flag
from superfactor.cli.terminal import print_result


def download_network(
    *,
    source: Annotated[
        tuple[Path, ...], Parameter(name="--from", negative=(), show_default=False)
    ] = (),
    model: str = "neural",
    remove: Flag = False,
) -> None:
    """Get the two networks of the model `neural` (34 MB), which then becomes the default.

    Parameters
    ----------
    source
        Install this .onnx file, and fetch nothing. Repeat it to give both networks.
    model
        A model or gallery file whose encoder to download instead.
    remove
        Delete the networks of `neural`.
    """
    from superfactor.tasks.download import installation

    files = ", ".join(map(str, installation.download(source or None, model=model, remove=remove)))
    if not remove:
        print_result(f"Installed for the model {model}: {files}")
    else:
        print_result(f"Deleted {files}." if files else "The model neural was not installed.")
