"""The routes for sightings, and for the poses and thumbnails that were kept with them or with samples."""

from dataclasses import dataclass
from typing import Annotated, Any

from fastapi import APIRouter, Query, Response

from gaitsdk.errors import NotFound
from gaitsdk.gallery.paging import DEFAULT_PAGE_SIZE
from gaitsdk.gallery.sightings import Sighting
from gaitsdk.poses import Walk
from gaitsdk.results import json_result
from gaitsdk.server import bodies
from gaitsdk.server.responses import ResultResponse
from gaitsdk.server.routes.browsing import Limit
from gaitsdk.server.routes.json_route import JsonRoute
from gaitsdk.server.service import Service, Write

_JPEG_RESPONSE: dict[str, Any] = {
    "response_class": Response,
    "responses": {200: {"content": {"image/jpeg": {}}}},
}

router = APIRouter(prefix="/v1", tags=["Sightings"], route_class=JsonRoute)


@json_result
@dataclass(frozen=True)
class SightingPage:
    """Sightings, latest first. `next_cursor` is the `cursor` of the next page, or null after the last."""

    items: list[Sighting]
    next_cursor: str | None


@json_result
@dataclass(frozen=True)
class Poses:
    """COCO-17 keypoints of shape (frames, 17, 3), rounded to 0.01 pixels, and their frame rate."""

    keypoints: list[list[list[float]]]
    fps: float


@router.get("/sightings", response_model=SightingPage)
def list_sightings(
    service: Service,
    identity: str | None = None,
    source: str | None = None,
    since: bodies.Time | None = None,
    until: bodies.Time | None = None,
    limit: Limit = DEFAULT_PAGE_SIZE,
    cursor: Annotated[int | None, Query(description="The `next_cursor` of the previous page.")] = None,
) -> Response:
    """List the sightings that match every given filter. Times are seconds since 1970, or RFC 3339."""
    sightings = service.gallery.find_sightings(
        identity, source=source, since=since, until=until, limit=limit + 1, before_id=cursor
    )
    next_cursor = str(sightings[limit - 1].id) if len(sightings) > limit else None
    return ResultResponse(SightingPage(sightings[:limit], next_cursor))


@router.post("/remove/sightings")
def remove_sightings(body: bodies.RemoveSightingsBody, service: Service, write: Write) -> Response:
    """Erase sightings, with their poses and thumbnails."""
    gallery = service.gallery
    return write.run(gallery, lambda: gallery.remove_sightings(body.sighting_ids))


@router.get("/sightings/{sighting_id}/poses", response_model=Poses)
def get_sighting_poses(service: Service, sighting_id: int) -> Response:
    """Return the poses that were kept with a sighting."""
    return _build_poses_response(service.gallery.get_sighting_poses(sighting_id))


@router.get("/sightings/{sighting_id}/thumbnail", **_JPEG_RESPONSE)
def get_sighting_thumbnail(service: Service, sighting_id: int) -> Response:
    """Return the thumbnail that was kept with a sighting."""
    return _build_thumbnail_response(service.gallery.get_sighting_thumbnail(sighting_id))


@router.get("/samples/{sample_id}/poses", response_model=Poses)
def get_sample_poses(service: Service, sample_id: int) -> Response:
    """Return the poses that were kept with a sample."""
    return _build_poses_response(service.gallery.get_poses(sample_id))


@router.get("/samples/{sample_id}/thumbnail", **_JPEG_RESPONSE)
def get_sample_thumbnail(service: Service, sample_id: int) -> Response:
    """Return the thumbnail that was kept with a sample."""
    return _build_thumbnail_response(service.gallery.get_thumbnail(sample_id))


def _build_poses_response(walk: Walk | None) -> Response:
    if walk is None:
        raise NotFound("No poses were kept with this record.")
    return ResultResponse({"keypoints": walk.keypoints.astype(float).round(2), "fps": walk.fps})


def _build_thumbnail_response(thumbnail: bytes | None) -> Response:
    if thumbnail is None:
        raise NotFound("No thumbnail was kept with this record.")
    return Response(thumbnail, media_type="image/jpeg")
