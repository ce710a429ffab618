"""Metrics and the log. Both name a request by its route, so neither holds any of its values."""

import asyncio
import logging
import time
from collections.abc import Callable
from http import HTTPMethod

from fastapi import Request
from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from superfactor.errors import CancelledError
from superfactor.server.error_handlers import create_error_response
from superfactor.server.logs import log, log_exception
from superfactor.server.responses import RequestError

#: The upper bounds of the histogram of response times, in seconds.
DURATION_BUCKETS = (0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 120, 600)


class Metrics:
    def __init__(self) -> None:
        self.registry = CollectorRegistry()
        ProcessCollector(registry=self.registry)
        self.request_count = Counter(
            "superfactor_requests",
            "Requests that were answered.",
            ["method", "route", "status"],
            registry=self.registry,
        )
        self.request_seconds = Histogram(
            "superfactor_request_seconds",
            "The time from a request's headers to the end of its response.",
            ["method", "route"],
            buckets=DURATION_BUCKETS,
            registry=self.registry,
        )

    def add_gauge(self, name: str, description: str, get_value: Callable[[], float]) -> None:
        Gauge(f"superfactor_{name}", description, registry=self.registry).set_function(get_value)


class MonitoringMiddleware:
    """Counts and logs each request, and answers the exceptions that no handler took."""

    def __init__(self, app: ASGIApp, metrics: Metrics) -> None:
        self._app, self._metrics = app, metrics

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            return await self._app(scope, receive, send)
        start_time, status_code = time.perf_counter(), 0

        async def send_message(message: Message) -> None:
            nonlocal status_code
            status_code = message.get("status", status_code)
            await send(message)

        async def send_error(error: Exception) -> None:
            if not status_code:
                response = await create_error_response(Request(scope), error)
                await response(scope, receive, send_message)

        try:
            await self._app(scope, receive, send_message)
        except asyncio.CancelledError:  # It outlasted the timeout of a shutdown.
            await send_error(RequestError(503, CancelledError.code, "The server is stopping."))
        except Exception as error:  # Uvicorn would log its message.
            log_exception(error)
            await send_error(error)
        self._record_request(scope, status_code, time.perf_counter() - start_time)
        return None

    def _record_request(self, scope: Scope, status_code: int, seconds: float) -> None:
        method = scope["method"] if scope["method"] in HTTPMethod else "other"
        route = getattr(scope.get("route"), "path", "other")
        self._metrics.request_count.labels(method, route, status_code).inc()
        self._metrics.request_seconds.labels(method, route).observe(seconds)
        # Browsers and monitors poll with GET.
        level = logging.DEBUG if method == "GET" and status_code < 400 else logging.INFO
        log.log(level, "%s %s %d %.0f ms", method, route, status_code, 1000 * seconds)
