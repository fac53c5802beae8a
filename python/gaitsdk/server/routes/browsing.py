"""The routes that list a gallery's content and assess it."""

from dataclasses import dataclass
from typing import Annotated

from fastapi import APIRouter, Query, Response

from gaitsdk.decisions.health import Health
from gaitsdk.gallery.paging import DEFAULT_PAGE_SIZE
from gaitsdk.results import Sample, json_result
from gaitsdk.results.browsing import Advice, IdentitySummary, Page, ReviewGroup, Summary, TimelineEntry
from gaitsdk.server.responses import ResultResponse
from gaitsdk.server.service import Service

MAX_PAGE_SIZE = 1000
Limit = Annotated[int, Query(ge=1, le=MAX_PAGE_SIZE)]
Cursor = Annotated[str | None, Query(description="The `next_cursor` of the previous page.")]

router = APIRouter(prefix="/v1", tags=["Browsing"])


@json_result
@dataclass(frozen=True)
class HealthReport:
    """The gallery's health, and the actions that would improve it."""

    health: Health
    advice: list[Advice]


@router.get("/gallery", response_model=Summary)
def get_summary(service: Service) -> Response:
    """Return the gallery's counts and settings."""
    return ResultResponse(service.gallery.get_summary())


@router.get("/identities", response_model=Page[IdentitySummary])
def list_identities(
    service: Service, search: str = "", limit: Limit = DEFAULT_PAGE_SIZE, cursor: Cursor = None
) -> Response:
    """List the identities whose name contains `search`."""
    return ResultResponse(service.gallery.list_identities(search=search, limit=limit, cursor=cursor))


@router.get("/samples", response_model=Page[Sample])
def list_samples(
    service: Service, identity: str | None = None, limit: Limit = DEFAULT_PAGE_SIZE, cursor: Cursor = None
) -> Response:
    """List the samples of `identity` with their embeddings, or without `identity` the unsure samples."""
    return ResultResponse(service.gallery.list_samples(identity, limit=limit, cursor=cursor))


@router.get("/samples/{sample_id}", response_model=Sample)
def get_sample(service: Service, sample_id: int) -> Response:
    """Return one sample, with its embedding."""
    return ResultResponse(service.gallery.sample(sample_id))


@router.get("/timeline", response_model=Page[TimelineEntry])
def get_timeline(
    service: Service, identity: str, limit: Limit = DEFAULT_PAGE_SIZE, cursor: Cursor = None
) -> Response:
    """List the samples and sightings of an identity, latest first."""
    return ResultResponse(service.gallery.get_timeline(identity, limit=limit, cursor=cursor))


@router.get("/review", response_model=Page[ReviewGroup])
def get_review_queue(service: Service, limit: Limit = DEFAULT_PAGE_SIZE, cursor: Cursor = None) -> Response:
    """List the unsure samples and automatic identities, grouped by likely person."""
    return ResultResponse(service.gallery.get_review_queue(limit=limit, cursor=cursor))


@router.get("/health", response_model=HealthReport)
def measure_health(service: Service) -> Response:
    """Measure how well the identities are separated, and give advice. Writes wait until it ends."""
    health = service.gallery.health()
    return ResultResponse(HealthReport(health, service.gallery.get_advice(health)))
