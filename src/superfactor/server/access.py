"""Authentication, and the checks that keep other websites out."""

import hmac
import ipaddress
import re
from urllib.parse import urlencode

from fastapi import Request, Response
from fastapi.responses import RedirectResponse
from starlette.datastructures import MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from superfactor.server.error_handlers import create_error_response, is_api_request
from superfactor.server.responses import RequestError
from superfactor.server.settings import Settings

SECURITY_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
        "media-src 'self'; connect-src 'self'; form-action 'self'; base-uri 'none'; "
        "frame-ancestors 'none'"
    ),
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    # Otherwise the browser would keep names and voices on disk.
    "Cache-Control": "no-store",
}
HOST_PATTERN = re.compile(r"(?:\[(?P<ipv6>[0-9a-f:.]+)\]|(?P<name>[\w.-]+))(?::(?P<port>\d+))?")


def derive_session_key(token: str) -> str:
    """Return the secret of a browser's session, which does not reveal `token`."""
    return hmac.new(token.encode(), b"session", "sha256").hexdigest()[:32]


class AccessMiddleware:
    """Refuses a request before its body is read, unless it has the token or the session cookie."""

    def __init__(self, app: ASGIApp, settings: Settings) -> None:
        self._app, self._token = app, settings.token
        self._session_key = derive_session_key(settings.token)
        self._allowed_hosts = {"localhost", *(name.lower() for name in settings.allowed_hosts)}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            return await self._app(scope, receive, send)
        request = Request(scope)
        try:
            handler = self._authorize_request(request) or self._app
        except RequestError as error:
            handler = await create_error_response(request, error)

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                for name, value in SECURITY_HEADERS.items():
                    headers.setdefault(name, value)
            await send(message)

        return await handler(scope, receive, send_with_headers)

    def _authorize_request(self, request: Request) -> Response | None:
        """Return the response to a sign-in link, or None if `request` may proceed, or raise."""
        # Browsers share cookies among the ports of a host, so each server needs its own name.
        cookie_name = f"superfactor_{self._check_host(request)}"
        _check_origin(request)
        if request.scope["path"] == "/healthz":
            return None
        scheme, _, credentials = request.headers.get("Authorization", "").partition(" ")
        if scheme.lower() == "bearer" and _is_equal(credentials.strip(), self._token):
            return None
        if request.method == "GET" and request.scope["path"] == "/":
            key = request.query_params.get("token", "")
            if _is_equal(key, self._token) or _is_equal(key, self._session_key):
                return self._start_session(request, cookie_name)
        if _is_equal(request.cookies.get(cookie_name, ""), self._session_key):
            _check_initiator(request)
            return None
        raise RequestError(
            401,
            "unauthorized",
            "The token is missing or wrong. Open the link that `superfactor serve` printed, or "
            "send the header 'Authorization: Bearer TOKEN'.",
            {"WWW-Authenticate": "Bearer"},
        )

    def _check_host(self, request: Request) -> str:
        """Return the port in the Host header. Refuse a name that DNS rebinding could have sent."""
        match = HOST_PATTERN.fullmatch(request.headers.get("Host", "").lower())
        if match and (
            self._allowed_hosts & {"*", match["name"]}
            or _is_ip_address(match["ipv6"] or match["name"])
        ):
            return match["port"] or "default"
        raise RequestError(
            403,
            "forbidden",
            "The Host header does not name this server. Use its IP address or localhost, or "
            "start it with --allow-host NAME.",
        )

    def _start_session(self, request: Request, cookie_name: str) -> Response:
        """Return a redirect that sets the cookie and removes the token from the address."""
        query = urlencode([item for item in request.query_params.items() if item[0] != "token"])
        response = RedirectResponse(f"/?{query}" if query else "/", 303)
        response.set_cookie(
            cookie_name,
            self._session_key,
            secure=request.scope["scheme"] == "https",
            httponly=True,
            samesite="strict",
        )
        return response


def _check_origin(request: Request) -> None:
    origin = request.headers.get("Origin")
    if origin is not None and origin.partition("://")[2].lower() != request.headers["Host"].lower():
        raise _create_cross_site_error()


def _check_initiator(request: Request) -> None:
    """Refuse a cookie that another site made the browser send, as one on another port can."""
    headers, is_read = request.headers, request.method in ("GET", "HEAD")
    is_link = is_read and headers.get("Sec-Fetch-Dest") == "document"
    if headers.get("Sec-Fetch-Site") in ("same-site", "cross-site") and (
        not is_link or is_api_request(request)
    ):
        raise _create_cross_site_error()
    # No other origin can omit Origin and also set a custom header.
    if not (is_read or "Origin" in headers or "X-Requested-With" in headers):
        raise _create_cross_site_error()


def _create_cross_site_error() -> RequestError:
    return RequestError(403, "forbidden", "Requests from other websites are refused.")


def _is_equal(candidate: str, secret: str) -> bool:
    return hmac.compare_digest(candidate.encode(errors="replace"), secret.encode())


def _is_ip_address(name: str) -> bool:
    try:
        ipaddress.ip_address(name)
    except ValueError:
        return False
    return True
