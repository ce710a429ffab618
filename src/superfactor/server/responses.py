"""Responses: JSON, attachments, and errors with the library's codes."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote

from fastapi import HTTPException
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from starlette.exceptions import HTTPException as StarletteHTTPException
from starlette.requests import ClientDisconnect

from superfactor import errors

#: The status of each library error. The others are about the request's content, and get 422.
STATUS_CODES: dict[type[errors.SuperfactorError], int] = {
    errors.NotFoundError: 404,
    errors.CancelledError: 409,
    errors.ModelNotFoundError: 409,
    errors.UnsupportedModelError: 409,
    errors.InsufficientDataError: 409,
    errors.LimitExceededError: 413,
    errors.CorruptDataError: 500,
    errors.StorageError: 503,
    errors.OutputError: 507,
}
#: The codes of the errors that the framework raises.
FRAMEWORK_CODES = {404: "not_found", 405: "method_not_allowed"}


@dataclass(frozen=True)
class ErrorDetails:
    #: Identifies the kind of error, and is stable across releases.
    code: str
    message: str


class RequestError(HTTPException):
    """An error that is the server's own, or whose status differs from that of its `code`."""

    def __init__(
        self, status_code: int, code: str, message: str, headers: Mapping[str, str] | None = None
    ) -> None:
        super().__init__(status_code, message, headers)
        self.code = code


class AsciiJSONResponse(JSONResponse):
    """JSON with escapes, because a file name that is not Unicode cannot be encoded as UTF-8."""

    def render(self, content: Any) -> bytes:
        return json.dumps(content, allow_nan=False, separators=(",", ":")).encode()


def create_queue_error(description: str) -> RequestError:
    """Return the 429 error for a queue that already holds `description`."""
    message = f"The server has {description}, which is its limit. Try again shortly."
    return RequestError(429, "queue_full", message, {"Retry-After": "1"})


def describe_error(error: Exception) -> tuple[int, ErrorDetails]:
    """Return the HTTP status and the body for `error`."""
    match error:
        case errors.SuperfactorError():
            return STATUS_CODES.get(type(error), 422), ErrorDetails(error.code, str(error))
        case RequestError():
            return error.status_code, ErrorDetails(error.code, error.detail)
        case StarletteHTTPException():
            code = FRAMEWORK_CODES.get(error.status_code, errors.InvalidInputError.code)
            return error.status_code, ErrorDetails(code, f"{error.detail.rstrip('.')}.")
        case RequestValidationError():
            messages = (
                f"{'.'.join(map(str, item['loc'][1:] or item['loc']))}: {item['msg']}."
                for item in error.errors()[:5]
            )
            return 422, ErrorDetails(errors.InvalidArgumentError.code, " ".join(messages))
        case ClientDisconnect():
            return 400, ErrorDetails(errors.CancelledError.code, "The request is incomplete.")
        case MemoryError():
            return 503, ErrorDetails("out_of_memory", "The server is out of memory.")
        case OSError():
            message = f"{error.strerror}. Check the server's permissions and free space."
            return 507, ErrorDetails("os_error", message)
    message = "This is a bug in Superfactor. The server's log has the traceback."
    return 500, ErrorDetails("internal_error", message)


def get_attachment_headers(name: str) -> dict[str, str]:
    """Return the headers that make a browser save a response as the file `name`."""
    encoded = quote(name, safe="", errors="replace")
    return {"Content-Disposition": f"attachment; filename*=UTF-8''{encoded}"}
