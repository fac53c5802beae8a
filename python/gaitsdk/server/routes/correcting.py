"""The routes that correct and erase. Names are in bodies, because proxies log paths."""

from fastapi import APIRouter, Response

from gaitsdk.results import Removal, Resolution
from gaitsdk.server import bodies
from gaitsdk.server.routes.json_route import JsonRoute
from gaitsdk.server.service import Service, Write

router = APIRouter(prefix="/v1", tags=["Correcting"], route_class=JsonRoute)


@router.post("/assign")
def assign_samples(body: bodies.AssignmentBody, service: Service, write: Write) -> Response:
    """Move samples to an identity, which is created if necessary."""
    gallery = service.gallery
    return write.run(gallery, lambda: gallery.assign(body.sample_ids, body.identity))


@router.post("/reject")
def reject_samples(body: bodies.AssignmentBody, service: Service, write: Write) -> Response:
    """Record that samples do not belong to an identity. Those that it holds become unsure."""
    gallery = service.gallery
    return write.run(gallery, lambda: gallery.reject(body.sample_ids, body.identity))


@router.post("/rename")
def rename_identity(body: bodies.RenameBody, service: Service, write: Write) -> Response:
    """Rename an identity."""
    gallery = service.gallery
    return write.run(gallery, lambda: gallery.rename(body.old, body.new, merge=body.merge))


@router.post("/merge")
def merge_identities(body: bodies.MergeBody, service: Service, write: Write) -> Response:
    """Merge two identities. `source` becomes an alias of `into`."""
    gallery = service.gallery
    return write.run(gallery, lambda: gallery.merge(body.source, body.into))


@router.post("/resolve", response_model=Resolution)
def resolve_gallery(service: Service, write: Write) -> Response:
    """Decide again on the unsure samples, and merge automatic identities that are one person."""
    gallery = service.gallery
    return write.run(gallery, gallery.resolve)


@router.post("/remove", response_model=Removal)
def remove_identity(body: bodies.RemoveBody, service: Service, write: Write) -> Response:
    """Erase an identity, and the anonymous data that is plausibly the same person's."""
    gallery = service.gallery
    return write.run(gallery, lambda: gallery.remove(body.identity, dry_run=body.dry_run))


@router.post("/remove/samples")
def remove_samples(body: bodies.RemoveSamplesBody, service: Service, write: Write) -> Response:
    """Erase samples. An identity that is left with none is removed."""
    gallery = service.gallery
    return write.run(gallery, lambda: gallery.remove_samples(body.sample_ids))
