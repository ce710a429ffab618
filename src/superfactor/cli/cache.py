"""`superfactor cache`."""

from cyclopts import App

from superfactor.cli.terminal import print_result
from superfactor.io import cache as disk_cache
from superfactor.report.text import format_count

cache = App(name="cache", help="Show or clear the cache of features and statistics.")


@cache.default
@cache.command(name="info")
def show_cache() -> None:
    """Print the cache's directory and size."""
    sizes = [status.st_size for _, status in disk_cache.list_entries()]
    usage = f"{format_count(len(sizes), 'file')}: {_format_size(sum(sizes))}"
    print_result(
        f"{disk_cache.get_directory()} holds {usage}, of at most "
        f"{_format_size(disk_cache.get_size_limit())}."
    )


def _format_size(size: float) -> str:
    power = sum(size >= 1000**power for power in (1, 2, 3))
    return f"{round(size / 1000**power, 1):g} {('bytes', 'kB', 'MB', 'GB')[power]}"


@cache.command(name="clear")
def clear_cache() -> None:
    """Delete everything in the cache."""
    disk_cache.evict_entries(-1)
    show_cache()
