"""The routes whose body is a video file. They need the [video] extra and a pose model."""

import hashlib
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Query, Request, Response
from fastapi.concurrency import run_in_threadpool

from gaitsdk.errors import PoseFileError, UnusableWalk
from gaitsdk.gallery import Gallery
from gaitsdk.poses import Walk
from gaitsdk.poses.bystanders import sort_subject_first
from gaitsdk.results import Decision, Verification
from gaitsdk.server.bodies import Probability, Time
from gaitsdk.server.responses import ResultResponse
from gaitsdk.server.routes.deciding import DecisionList, SampleIdList, count_decision, count_decisions
from gaitsdk.server.service import IdempotencyKey, Service, build_write_request

MAX_VIDEO_SECONDS = 600
_VIDEO_BODY: dict[str, Any] = {
    "requestBody": {
        "required": True,
        "content": {"application/octet-stream": {"schema": {"type": "string", "format": "binary"}}},
    }
}
Everyone = Annotated[
    bool, Query(description="Use every usable walk, in order of appearance, not only the longest.")
]
StartTime = Annotated[
    Time | None, Query(description="When the walks were seen. Default: as the video records.")
]

router = APIRouter(prefix="/v1", tags=["Video"])


@dataclass(frozen=True)
class UploadedVideo:
    """The walks in the request's body, in order of appearance, and the body's SHA-256."""

    walks: list[Walk]
    digest: bytes

    def select_walks(self, gallery: Gallery, *, everyone: bool = False) -> list[Walk]:
        """Return the subject's walk, or with `everyone` all that `gallery` can embed, if there are any."""
        usable_walks = list(_filter_usable_walks(self.walks, gallery)) if everyone else []
        return usable_walks or sort_subject_first(self.walks)[:1]


def _filter_usable_walks(walks: list[Walk], gallery: Gallery) -> Iterator[Walk]:
    if (embedder := gallery.embedder) is None:
        return
    for walk in walks:
        try:
            embedder.embed(walk)
        except UnusableWalk:
            continue
        yield walk


async def _read_video(request: Request, service: Service) -> UploadedVideo:
    model = await run_in_threadpool(service.get_pose_model)
    from gaitsdk.poses.estimation.reading import read_video_walks

    # The file has no name, so a killed worker leaves no video on the disk.
    with tempfile.TemporaryFile() as file:
        digest = hashlib.sha256()
        async for chunk in request.stream():
            digest.update(chunk)
            file.write(chunk)
        file.seek(0)
        try:
            async with service.video_lock:
                path = f"/dev/fd/{file.fileno()}"
                walks = await run_in_threadpool(read_video_walks, path, model, max_seconds=MAX_VIDEO_SECONDS)
        except PoseFileError as error:
            raise error.with_prefix("The uploaded video: ") from None
    return UploadedVideo(walks, digest.digest())


Video = Annotated[UploadedVideo, Depends(_read_video)]


@router.post("/identify/video", response_model=DecisionList, openapi_extra=_VIDEO_BODY)
def identify_video(
    service: Service,
    video: Video,
    everyone: Everyone = False,
    source: str | None = None,
    prior: Probability | None = None,
    target_fpir: Probability | None = None,
) -> Response:
    """Decide on the walks in a video, and store nothing."""
    gallery = service.get_gallery_for_walks(stores_samples=False)
    walks = video.select_walks(gallery, everyone=everyone)
    decisions = gallery.identify_many(walks, source=source, prior=prior, target_fpir=target_fpir)
    return ResultResponse(count_decisions(service, decisions))


@router.post("/verify/video", response_model=Verification, openapi_extra=_VIDEO_BODY)
def verify_video(
    service: Service,
    video: Video,
    identity: str,
    source: str | None = None,
    target_fpir: Probability | None = None,
) -> Response:
    """Check the longest walk in a video against a claimed identity."""
    gallery = service.get_gallery_for_walks(stores_samples=False)
    verification = gallery.verify(
        video.select_walks(gallery)[0], identity, source=source, target_fpir=target_fpir
    )
    count_decision(service, verification.decision)
    return ResultResponse(verification)


@router.post("/add/video", response_model=SampleIdList, openapi_extra=_VIDEO_BODY)
def add_video(
    request: Request,
    service: Service,
    video: Video,
    identity: str,
    source: str | None = None,
    recording: str | None = None,
    time: StartTime = None,
    idempotency_key: IdempotencyKey = None,
) -> Response:
    """Store the longest walk in a video as a labelled sample."""
    gallery = service.get_gallery_for_walks(stores_samples=True)
    (walk,) = video.select_walks(gallery)

    def add_walk() -> SampleIdList:
        return SampleIdList(
            gallery.add(walk, identity, time=time or walk.start_time, recording=recording, source=source)
        )

    return build_write_request(request, idempotency_key, video.digest).run(gallery, add_walk)


@router.post("/enroll/video", response_model=DecisionList, openapi_extra=_VIDEO_BODY)
def enroll_video(
    request: Request,
    service: Service,
    video: Video,
    everyone: Everyone = False,
    source: str | None = None,
    recording: str | None = None,
    time: StartTime = None,
    idempotency_key: IdempotencyKey = None,
) -> Response:
    """Enroll the walks in a video, all or none. People who are in view together never share an identity."""
    gallery = service.get_gallery_for_walks(stores_samples=True)
    walks = video.select_walks(gallery, everyone=everyone)

    def enroll_walks() -> DecisionList:
        decisions: list[Decision] = []
        with gallery.transaction():
            for walk in walks:
                earlier = zip(walks, decisions, strict=False)
                names = [
                    decision.identity
                    for other, decision in earlier
                    if decision.identity and other.last_frame >= walk.first_frame
                ]
                decisions.append(
                    gallery.enroll(
                        walk, time=time or walk.start_time, recording=recording, source=source, exclude=names
                    )
                )
        return count_decisions(service, decisions)

    return build_write_request(request, idempotency_key, video.digest).run(gallery, enroll_walks)
