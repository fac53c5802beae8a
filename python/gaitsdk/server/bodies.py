"""The JSON bodies of requests. Each field is an argument of `Gallery`, which validates its value."""

from typing import Annotated, Any, Self

import numpy as np
from pydantic import AwareDatetime, BaseModel, ConfigDict, Field, JsonValue, model_validator

from gaitsdk.errors import InvalidArgument
from gaitsdk.poses import Walk, read_walks

MAX_BATCH_SIZE = 10_000

# Without fail_fast, a long list of invalid items would produce an error object for each.
_FAIL_FAST = Field(fail_fast=True)
_BATCH = Field(fail_fast=True, min_length=1, max_length=MAX_BATCH_SIZE)
Vector = Annotated[list[float], _FAIL_FAST]
Name = Annotated[str, Field(min_length=1, examples=["ada"])]
Names = Annotated[list[Name], _FAIL_FAST]
Ids = Annotated[list[int], _FAIL_FAST]
Time = float | Annotated[AwareDatetime, Field(strict=False)]
Metadata = dict[str, JsonValue]
Probability = Annotated[float, Field(gt=0, lt=1)]


class Body(BaseModel):
    """An unknown field is an error, so that a misspelled option is not ignored."""

    model_config = ConfigDict(extra="forbid", strict=True)

    def get_options(self, *skipped_names: str) -> dict[str, Any]:
        """Return the fields that are set, but the samples and `skipped_names`, as keyword arguments."""
        return {
            name: value
            for name, value in self.__dict__.items()
            if value is not None and name not in _SAMPLE_FIELDS and name not in skipped_names
        }


_SAMPLE_FIELDS = ("embedding", "embeddings", "walk", "walks")


class WalkBody(Body):
    """One person's poses, as `read_walks` takes an array."""

    keypoints: Annotated[
        list[Annotated[list[Annotated[list[float | None], _FAIL_FAST]], _FAIL_FAST]],
        Field(fail_fast=True, description="Shape (frames, joints, 2 to 5). A missing value is null."),
    ]
    fps: Annotated[float | None, Field(description="The frame rate. Default: 25.")] = None
    aspect_ratio: Annotated[
        float | None, Field(description="Width / height, for normalized coordinates.")
    ] = None
    skeleton: Annotated[str | None, Field(description="The joint order, if the count is ambiguous.")] = None
    last_column: Annotated[str | None, Field(description='"confidence" or "depth", if ambiguous.')] = None

    def to_walk(self) -> Walk:
        """Raises `InvalidArgument` or `PoseFileError` if the poses are invalid."""
        try:
            keypoints = np.array(self.keypoints, np.float64)
        except ValueError:
            raise InvalidArgument("keypoints must have the same shape in every frame.") from None
        return read_walks(keypoints, **self.get_options("keypoints"))[0]


class SingleSample(Body):
    embedding: Vector | None = None
    walk: WalkBody | None = None

    @model_validator(mode="after")
    def _check_one_input(self) -> Self:
        if (self.embedding is None) == (self.walk is None):
            raise ValueError('send either "embedding" or "walk"')
        return self

    def has_walks(self) -> bool:
        return self.walk is not None

    def to_probes(self) -> Any:
        """Return the embedding or the walk."""
        if self.walk:
            return self.walk.to_walk()
        with np.errstate(over="ignore"):
            return np.array(self.embedding, np.float32)


class SeveralSamples(Body):
    embeddings: Annotated[list[Vector], _BATCH] | None = None
    walks: Annotated[list[WalkBody], _BATCH] | None = None

    @model_validator(mode="after")
    def _check_one_input(self) -> Self:
        if (self.embeddings is None) == (self.walks is None):
            raise ValueError('send either "embeddings" or "walks"')
        return self

    def has_walks(self) -> bool:
        return self.walks is not None

    def to_probes(self) -> Any:
        """Return the embeddings or the walks."""
        return [walk.to_walk() for walk in self.walks] if self.walks else self.embeddings


class DecisionOptions(Body):
    exclude: Annotated[Names | None, Field(description="Identities that the probe cannot be.")] = None
    target_fpir: Probability | None = None
    prior: Annotated[Probability | None, Field(description="That the person is enrolled, beforehand.")] = None


class SampleFields(Body):
    time: Annotated[Time | None, Field(description="Seconds since 1970, or RFC 3339. Default: now.")] = None
    metadata: Metadata | None = None
    recording: Name | None = None
    source: Name | None = None


class BatchFields(Body):
    """Each field is one value for all samples, or a list with a value for each."""

    time: Time | Annotated[list[Time], _BATCH] | None = None
    metadata: Metadata | Annotated[list[Metadata | None], _BATCH] | None = None
    recording: Name | Annotated[list[Name | None], _BATCH] | None = None
    source: Name | Annotated[list[Name | None], _BATCH] | None = None


class IdentifyBody(DecisionOptions, SingleSample):
    source: Name | None = None


class IdentifyBatchBody(DecisionOptions, SeveralSamples):
    source: Name | Annotated[list[Name | None], _BATCH] | None = None


class IdentifyGroupBody(IdentifyBatchBody):
    recording: Name | Annotated[list[Name | None], _BATCH] | None = None


class EnrollBody(SampleFields, DecisionOptions, SingleSample):
    pass


class EnrollBatchBody(BatchFields, DecisionOptions, SeveralSamples):
    pass


class AddBody(SampleFields, SingleSample):
    identity: Name


class AddBatchBody(BatchFields, SeveralSamples):
    identities: Name | Annotated[list[Name], _BATCH]


class VerifyBody(SingleSample):
    identity: Name
    source: Name | None = None
    target_fpir: Probability | None = None


class VerifyBatchBody(SeveralSamples):
    identity: Name
    source: Name | None = None
    target_fpir: Probability | None = None


class SearchBody(SingleSample):
    k: Annotated[int, Field(ge=1, le=MAX_BATCH_SIZE)] = 10


class AssignmentBody(Body):
    sample_ids: Ids
    identity: Name


class RenameBody(Body):
    old: Name
    new: Name
    merge: Annotated[bool, Field(description="Merge the two identities if `new` exists.")] = False


class MergeBody(Body):
    source: Name
    into: Name


class RemoveBody(Body):
    identity: Name
    dry_run: Annotated[bool, Field(description="Report what would be erased, and change nothing.")] = False


class RemoveSamplesBody(Body):
    sample_ids: Ids


class RemoveSightingsBody(Body):
    sighting_ids: Ids
