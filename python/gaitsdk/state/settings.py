"""The options that a stored gallery remembers."""

from dataclasses import dataclass, field

from gaitsdk.errors import EmbedderMismatch
from gaitsdk.state.retention import Retention

DEFAULT_MODEL = "default"


@dataclass(frozen=True)
class Settings:
    """`model` is a path, with the SHA-256 of its file. The default has no digest: releases may improve it.

    `pose_model` is "LOCATION#DIGEST" for a model file, and otherwise any name.
    """

    embedder: str | None = None
    model: str = DEFAULT_MODEL
    model_digest: str | None = None
    target_fpir: float = 0.01
    retention: Retention = field(default_factory=Retention)
    keep_poses: bool = False
    pose_model: str | None = None


def check_same_embedder(stored_name: str | None, other_name: str | None) -> None:
    if stored_name and other_name and stored_name != other_name:
        raise EmbedderMismatch(
            f"The gallery was filled by the embedder {stored_name!r}, and its embeddings cannot be compared "
            f"with those of {other_name!r}. Use {stored_name!r}, or start a new gallery."
        )


def check_same_pose_model(stored_name: str | None, other_name: str | None) -> None:
    """Only the digests are compared, since a model file may have moved."""
    if stored_name and other_name and stored_name.rpartition("#")[2] != other_name.rpartition("#")[2]:
        raise EmbedderMismatch(
            f"The gallery was filled with the pose model {stored_name!r}, and its embeddings cannot be "
            f"compared with those from {other_name!r}.",
            parameter="pose_model",
            remedy="Pass {} with the original model, or start a new gallery.",
        )
