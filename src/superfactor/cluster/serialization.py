"""Pickling of steps and items, so that objects shared between passes are sent only once."""

import io
import pickle
import threading
from collections.abc import Callable, Mapping
from typing import Any

from superfactor.errors import import_extra


def serialize_value(
    value: object, get_id: Callable[[object], str | None] = lambda _: None
) -> bytes:
    """Pickle `value`, closures included. Omit the objects for which `get_id` returns an id."""
    cloudpickle = import_extra("cloudpickle", "cluster", "Running on a Dask cluster")

    class ReferencePickler(cloudpickle.Pickler):  # type: ignore[misc, name-defined]
        def persistent_id(self, part: object) -> str | None:
            return None if part is value else get_id(part)

    ReferencePickler(buffer := io.BytesIO(), pickle.HIGHEST_PROTOCOL).dump(value)
    return buffer.getvalue()


class SerializedValue:
    """A pickled value on a worker, loaded once for all tasks, and transferred still pickled."""

    def __init__(self, content: bytes) -> None:
        self.content = content
        self._values: list[Any] = []
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[type[SerializedValue], tuple[bytes]]:
        return SerializedValue, (self.content,)

    def __sizeof__(self) -> int:
        """Return the size for Dask's memory budget: the content plus the loaded value."""
        return 2 * len(self.content)

    def load_value(self, residents: Mapping[str, SerializedValue]) -> Any:
        """Return the unpickled value. `residents` holds the objects that were omitted."""

        class ReferenceUnpickler(pickle.Unpickler):
            def persistent_load(self, name: str) -> object:
                return residents[name].load_value(residents)

        with self._lock:
            if not self._values:
                self._values.append(ReferenceUnpickler(io.BytesIO(self.content)).load())
            return self._values[0]
