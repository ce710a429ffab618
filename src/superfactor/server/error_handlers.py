"""The choice between an error page and JSON."""

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from superfactor.errors import SuperfactorError
from superfactor.server.pages import render_error
from superfactor.server.responses import AsciiJSONResponse, describe_error

API_PREFIXES = ("/v1/", "/openapi.json", "/metrics", "/healthz")


def is_api_request(request: Request) -> bool:
    return bool(request.scope["path"].startswith(API_PREFIXES))


async def create_error_response(request: Request, error: Exception) -> Response:
    """Return `error` as JSON for a request to the API, and as a page otherwise."""
    status_code, details = describe_error(error)
    response = (
        AsciiJSONResponse(vars(details), status_code)
        if is_api_request(request)
        else render_error(status_code, details.message)
    )
    response.headers.update(getattr(error, "headers", None) or {})
    return response


def install_error_handlers(app: FastAPI) -> None:
    """Handle the expected errors. `MonitoringMiddleware` logs and answers all others."""
    for error_type in SuperfactorError, HTTPException, RequestValidationError, ClientDisconnect:
        app.add_exception_handler(error_type, create_error_response)
