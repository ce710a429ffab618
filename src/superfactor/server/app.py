"""The ASGI application: routes, pages, middleware and the worker of jobs."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib.metadata import version

from fastapi import APIRouter, FastAPI, Request, Response, Security
from fastapi.concurrency import run_in_threadpool
from fastapi.security import HTTPBearer
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest

from superfactor.server.access import AccessMiddleware
from superfactor.server.error_handlers import install_error_handlers
from superfactor.server.jobs import JobQueue
from superfactor.server.monitoring import Metrics, MonitoringMiddleware
from superfactor.server.neural_model import upgrade_empty_archive
from superfactor.server.pages import install_pages
from superfactor.server.responses import AsciiJSONResponse, ErrorDetails
from superfactor.server.routes import diarization, jobs, recordings, search, speakers, voices
from superfactor.server.settings import Settings
from superfactor.server.uploads import RequestQueue
from superfactor.tasks.archive import Archive

health_router, metrics_router = APIRouter(tags=["monitoring"]), APIRouter(tags=["monitoring"])


@health_router.get("/healthz")
async def get_health() -> dict[str, str]:
    """Return 200 while the server answers. This route alone needs no token."""
    return {"status": "ok"}


@metrics_router.get(
    "/metrics", response_class=Response, responses={200: {"content": {"text/plain": {}}}}
)
async def get_metrics(request: Request) -> Response:
    """Return the metrics in Prometheus's text format."""
    content = generate_latest(request.app.state.metrics.registry)
    return Response(content, media_type=CONTENT_TYPE_PLAIN_0_0_4)


PROTECTED_ROUTERS = (
    *(voices.router, diarization.router, search.upload_router, search.router, speakers.router),
    *(recordings.router, jobs.upload_router, jobs.router, metrics_router),
)


@asynccontextmanager
async def _run_job_worker(app: FastAPI) -> AsyncIterator[None]:
    app.state.job_queue.start_worker()
    try:
        yield
    finally:
        await run_in_threadpool(app.state.job_queue.stop_worker)


def create_app(archive: Archive, settings: Settings) -> FastAPI:
    """Return the application that serves `archive`, whose file is created if need be."""
    archive.create()
    upgrade_empty_archive(archive, settings)
    app = FastAPI(
        title="Superfactor",
        version=version("superfactor"),
        lifespan=_run_job_worker,
        default_response_class=AsciiJSONResponse,
        generate_unique_id_function=lambda route: route.name,
        redirect_slashes=False,
        # The framework's documentation pages load scripts from the network, and its telemetry
        # would export addresses and error messages.
        docs_url=None,
        redoc_url=None,
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
    )
    state = app.state
    state.archive, state.settings, state.metrics = archive, settings, Metrics()
    state.job_queue, state.request_queue = JobQueue(archive, settings), RequestQueue(settings)
    state.metrics.add_gauge(
        "unfinished_jobs", "Jobs that are running or queued.", state.job_queue.count_unfinished_jobs
    )
    state.metrics.add_gauge(
        "upload_requests",
        "Requests with uploads that are in progress or queued.",
        lambda: state.request_queue.request_count,
    )
    app.include_router(health_router)
    for router in PROTECTED_ROUTERS:
        app.include_router(
            router,
            # This only describes the token in the OpenAPI document. The middleware checks it.
            dependencies=[Security(HTTPBearer(auto_error=False))],
            responses={"4XX": {"model": ErrorDetails}, "5XX": {"model": ErrorDetails}},
        )
    install_pages(app)
    install_error_handlers(app)
    app.add_middleware(AccessMiddleware, settings=settings)
    app.add_middleware(MonitoringMiddleware, metrics=state.metrics)
    return app
