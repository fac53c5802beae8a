"""The state of one live track, whose memory use is bounded."""

from collections import deque
from typing import NamedTuple

import numpy as np

from gaitsdk.live.evidence import SEGMENT_SECONDS, Evidence, FpirBudget
from gaitsdk.poses.resampling import resample_track
from gaitsdk.poses.skeleton import HIPS, SHOULDERS
from gaitsdk.poses.tracking import MAX_ABSENCE_SECONDS
from gaitsdk.poses.walk import Walk
from gaitsdk.results import Decision, Status
from gaitsdk.validation import FloatArray

WINDOW_SECONDS = 2.2
HOP_SECONDS = WINDOW_SECONDS / 2
# Timestamps are rounded to this rate. Nothing is interpolated.
_TICKS_PER_SECOND = 50
# Limits on torso displacement, in body heights: between frames, and per elapsed second.
_MAX_STEP_DISTANCE, _MAX_SPEED = 0.3, 2.0
_MAX_SIZE_RATIO = 1.6
_MIN_CONFIDENCE_RATIO = 0.3


class Observation(NamedTuple):
    """A pose, with the center and the length of its torso."""

    time: float
    pose: FloatArray
    center: complex
    torso_length: float

    @classmethod
    def from_pose(cls, pose: FloatArray, time: float) -> "Observation | None":
        """Return None unless a shoulder and a hip are visible. Scalar Python beats NumPy here."""
        weighted_sums, weights = [], []
        for pair in (SHOULDERS, HIPS):
            (x, y, weight), (other_x, other_y, other_weight) = pose[pair].tolist()
            weights.append(weight + other_weight)
            weighted_sums.append(complex(x, y) * weight + complex(other_x, other_y) * other_weight)
        # Low-confidence joints outside the image would be mistaken for a jump.
        if min(weights) <= _MIN_CONFIDENCE_RATIO * max(weights):
            return None
        shoulders, hips = weighted_sums[0] / weights[0], weighted_sums[1] / weights[1]
        return cls(time, pose, (shoulders + hips) / 2, abs(shoulders - hips))

    def can_follow(self, earlier: "Observation") -> bool:
        """Return whether position and size are consistent with `earlier` being the same person."""
        smaller, larger = sorted((self.torso_length, earlier.torso_length))
        seconds, height = self.time - earlier.time, 3.3 * larger
        is_near = abs(self.center - earlier.center) <= height * (_MAX_STEP_DISTANCE + _MAX_SPEED * seconds)
        return is_near and larger <= smaller * (_MAX_SIZE_RATIO + seconds)

    def compute_distance(self, other: "Observation") -> float:
        return abs(self.center - other.center) + abs(self.torso_length - other.torso_length)


def downgrade_to_unsure(decision: Decision) -> Decision:
    """Return `decision` with the status `unsure` and no identity."""
    return Decision(Status.UNSURE, None, decision.probability, decision.candidates)


class Track:
    """The recent poses, window embeddings and current decision of one track id."""

    def __init__(self, first: Observation, target_fpir: float, history_seconds: float = 0) -> None:
        self._history_seconds = max(history_seconds, SEGMENT_SECONDS + WINDOW_SECONDS)
        self.start = first.time
        # Added to an observation's time, it gives seconds since 1970.
        self.time_origin = 0.0
        self.latest = first
        self.next_evaluation_time = first.time + WINDOW_SECONDS
        # Observations too distant to be this person: a detection error, or an id switch.
        self.outliers: list[Observation] = []
        self.evidence, self.budget = Evidence(first.time), FpirBudget(target_fpir)
        self.decision: Decision | None = None
        # The decision that identified the track. `decision` differs while the identity is unconfirmed.
        self.identifying_decision: Decision | None = None
        self.sample_id: int | None = None
        self.refusal: str | None = None
        self.concurrent_identities: set[str] = set()
        self._frames = deque([(0, first.pose)])

    @property
    def identity(self) -> str | None:
        return None if self.identifying_decision is None else self.identifying_decision.identity

    @property
    def embedding(self) -> FloatArray | None:
        """The weighted mean of the evidence, or None if there is none."""
        if not self.evidence:
            return None
        embeddings, weights = self.evidence.get_group()
        mean: FloatArray = np.average(embeddings, 0, weights).astype(np.float32)
        return mean

    @property
    def is_identity_withheld(self) -> bool:
        return self.decision is not self.identifying_decision

    def has_expired(self, time: float) -> bool:
        """Return whether the track has timed out. A large backward step in time also ends it."""
        return abs(time - self.latest.time) > MAX_ABSENCE_SECONDS

    def continues_outliers(self, observation: Observation) -> bool:
        if not (self.outliers and observation.can_follow(self.outliers[-1])):
            return False
        return observation.compute_distance(self.outliers[-1]) < observation.compute_distance(self.latest)

    def revoke_identity(self) -> None:
        self.identifying_decision, self.decision = (
            None,
            None if self.decision is None else downgrade_to_unsure(self.decision),
        )
        self.evidence = Evidence(self.latest.time)
        self.budget.restart_schedule()

    def add_observation(self, observation: Observation) -> None:
        self.latest, frames = observation, self._frames
        tick = round((observation.time - self.start) * _TICKS_PER_SECOND)
        if tick > frames[-1][0]:
            frames.append((tick, observation.pose))
            while tick - frames[0][0] > self._history_seconds * _TICKS_PER_SECOND:
                frames.popleft()

    def build_walk(self, seconds: float) -> Walk:
        """Return the latest `seconds` of frames, and a little more, so that a slow camera fills them."""
        first_tick = self._frames[-1][0] - (seconds + 0.2) * _TICKS_PER_SECOND
        ticks, poses = zip(*(frame for frame in self._frames if frame[0] >= first_tick), strict=True)
        return Walk.from_frames(np.array(ticks), np.array(poses), _TICKS_PER_SECOND)

    def build_history(self) -> Walk:
        """Return all retained frames, at about the rate at which they came."""
        ticks, poses = map(np.array, zip(*self._frames, strict=True))
        step = float(np.median(np.diff(ticks))) if len(ticks) > 1 else 1
        return resample_track(ticks / _TICKS_PER_SECOND, poses, max(_TICKS_PER_SECOND / step, 1))

    def overlaps(self, other: "Track") -> bool:
        return self.start <= other.latest.time and other.start <= self.latest.time
