"""The routes for monitoring."""

from fastapi import APIRouter, Response
from fastapi.responses import PlainTextResponse
from prometheus_client import CONTENT_TYPE_LATEST

from gaitsdk.errors import GaitError
from gaitsdk.results.browsing import Summary
from gaitsdk.server.guard import READINESS_PATH
from gaitsdk.server.responses import ResultResponse
from gaitsdk.server.service import GalleryService, Service

router = APIRouter(tags=["Operating"])


@router.get(READINESS_PATH, response_model=dict[str, bool], openapi_extra={"security": []})
def check_readiness(service: Service) -> Response:
    """Return 200 while the gallery can be read, and otherwise 503. It needs no token, and reveals no more."""
    is_ready = _try_get_summary(service) is not None
    return ResultResponse({"ready": is_ready}, 200 if is_ready else 503)


@router.get("/metrics", response_class=PlainTextResponse)
def get_metrics(service: Service) -> Response:
    """Return the metrics of all workers, in Prometheus's text format."""
    return Response(service.metrics.render(_try_get_summary(service)), media_type=CONTENT_TYPE_LATEST)


def _try_get_summary(service: GalleryService) -> Summary | None:
    try:
        return service.gallery.get_summary()
    except GaitError:
        return None
