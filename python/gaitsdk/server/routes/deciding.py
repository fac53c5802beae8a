"""The routes that add, enroll, identify and verify embeddings and walks."""

from dataclasses import dataclass

from fastapi import APIRouter, Response

from gaitsdk.gallery import Gallery
from gaitsdk.results import Decision, Neighbours, Verification, json_result
from gaitsdk.server import bodies
from gaitsdk.server.responses import ResultResponse
from gaitsdk.server.routes.json_route import JsonRoute
from gaitsdk.server.service import GalleryService, Service, Write


@json_result
@dataclass(frozen=True)
class DecisionList:
    """A decision for each sample, in order."""

    decisions: list[Decision]


@json_result
@dataclass(frozen=True)
class VerificationList:
    """A verification for each sample, in order."""

    verifications: list[Verification]


@json_result
@dataclass(frozen=True)
class SampleIdList:
    """The id of each stored sample, in order."""

    sample_ids: list[int]


router = APIRouter(prefix="/v1", tags=["Deciding"], route_class=JsonRoute)


@router.post("/identify", response_model=Decision)
def identify_sample(body: bodies.IdentifyBody, service: Service) -> Response:
    """Decide whether a sample is known, new or unsure, and store nothing."""
    decision = _select_gallery(service, body).identify(body.to_probes(), **body.get_options())
    return ResultResponse(count_decision(service, decision))


@router.post("/identify/batch", response_model=DecisionList)
def identify_batch(body: bodies.IdentifyBatchBody, service: Service) -> Response:
    """Decide on each sample separately."""
    decisions = _select_gallery(service, body).identify_many(body.to_probes(), **body.get_options())
    return ResultResponse(count_decisions(service, decisions))


@router.post("/identify/group", response_model=Decision)
def identify_group(body: bodies.IdentifyGroupBody, service: Service) -> Response:
    """Make one decision from several samples of one person."""
    decision = _select_gallery(service, body).identify_group(body.to_probes(), **body.get_options())
    return ResultResponse(count_decision(service, decision))


@router.post("/verify", response_model=Verification)
def verify_sample(body: bodies.VerifyBody, service: Service) -> Response:
    """Check a claimed identity."""
    verification = _select_gallery(service, body).verify(body.to_probes(), **body.get_options())
    count_decision(service, verification.decision)
    return ResultResponse(verification)


@router.post("/verify/batch", response_model=VerificationList)
def verify_batch(body: bodies.VerifyBatchBody, service: Service) -> Response:
    """Check each sample separately against one claimed identity."""
    gallery, options = _select_gallery(service, body), body.get_options()
    verifications = [gallery.verify(probe, **options) for probe in body.to_probes()]
    service.metrics.count_decisions(verification.decision for verification in verifications)
    return ResultResponse(VerificationList(verifications))


@router.post("/search", response_model=Neighbours)
def search_samples(body: bodies.SearchBody, service: Service) -> Response:
    """Find the nearest samples by cosine distance."""
    return ResultResponse(_select_gallery(service, body).search(body.to_probes(), body.k))


@router.post("/enroll", response_model=Decision)
def enroll_sample(body: bodies.EnrollBody, service: Service, write: Write) -> Response:
    """Decide on a sample, and store it: with its identity, as a new identity, or as unsure."""
    probe, gallery = body.to_probes(), _select_gallery(service, body, stores_samples=True)
    return write.run(gallery, lambda: count_decision(service, gallery.enroll(probe, **body.get_options())))


@router.post("/enroll/batch", response_model=DecisionList)
def enroll_batch(body: bodies.EnrollBatchBody, service: Service, write: Write) -> Response:
    """Enroll each sample in turn, all or none."""
    probes, gallery = body.to_probes(), _select_gallery(service, body, stores_samples=True)
    return write.run(
        gallery, lambda: count_decisions(service, gallery.enroll_many(probes, **body.get_options()))
    )


@router.post("/enroll/group", response_model=Decision)
def enroll_group(body: bodies.EnrollBatchBody, service: Service, write: Write) -> Response:
    """Make one decision from several samples of one person, and store them together."""
    probes, gallery = body.to_probes(), _select_gallery(service, body, stores_samples=True)
    return write.run(
        gallery, lambda: count_decision(service, gallery.enroll_group(probes, **body.get_options()))
    )


@router.post("/add", response_model=SampleIdList)
def add_sample(body: bodies.AddBody, service: Service, write: Write) -> Response:
    """Store a labelled sample."""
    probe, gallery = body.to_probes(), _select_gallery(service, body, stores_samples=True)
    return write.run(
        gallery, lambda: SampleIdList(gallery.add(probe, body.identity, **body.get_options("identity")))
    )


@router.post("/add/batch", response_model=SampleIdList)
def add_batch(body: bodies.AddBatchBody, service: Service, write: Write) -> Response:
    """Store labelled samples, all or none."""
    probes, gallery = body.to_probes(), _select_gallery(service, body, stores_samples=True)
    return write.run(gallery, lambda: SampleIdList(gallery.add(probes, **body.get_options())))


def count_decision(service: GalleryService, decision: Decision) -> Decision:
    """Count `decision` in the metrics, and return it."""
    service.metrics.count_decisions((decision,))
    return decision


def count_decisions(service: GalleryService, decisions: list[Decision]) -> DecisionList:
    """Count `decisions` in the metrics, and return them."""
    service.metrics.count_decisions(decisions)
    return DecisionList(decisions)


def _select_gallery(
    service: GalleryService,
    body: bodies.SingleSample | bodies.SeveralSamples,
    *,
    stores_samples: bool = False,
) -> Gallery:
    return (
        service.get_gallery_for_walks(stores_samples=stores_samples) if body.has_walks() else service.gallery
    )
