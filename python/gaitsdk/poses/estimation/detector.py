"""Choosing the frames and the regions on which the pose model runs."""

import math

import numpy as np

from gaitsdk.poses.estimation.frames import Frame
from gaitsdk.poses.estimation.model import PoseModel, round_up_to_stride
from gaitsdk.poses.estimation.motion import MotionDetector
from gaitsdk.poses.estimation.networks import (
    Detections,
    compute_box_areas,
    compute_intersection_areas,
    suppress_overlaps,
)
from gaitsdk.validation import FloatArray

_IDLE_INTERVAL_SECONDS = 0.15
# Motion that yields no detection, such as rain or traffic, lengthens the interval between searches.
_MIN_SEARCH_INTERVAL_SECONDS, _MAX_SEARCH_INTERVAL_SECONDS, _SEARCH_BACKOFF_FACTOR = 0.15, 0.6, 1.2
# How long a person's region is examined after their last detection, and after the last motion.
_REGION_LIFETIME_SECONDS, _MOTION_HOLD_SECONDS = 0.45, 1.0
# The height in network pixels of a tracked person. Within these limits, a crop keeps the search's detail.
_MIN_PERSON_PIXELS, _MAX_PERSON_PIXELS = 200, 320
# In heights of the person: the margins of their region, and how far they move in a second.
_HALF_WIDTH, _VERTICAL_MARGIN, _MAX_SPEED = 0.36, 0.12, 1.0
_MIN_ZOOM = 1.3
_MAX_PERSON_COUNT = 100


class PoseDetector:
    """Runs a pose model on one video: only on frames with motion, at `fps`, and on crops around people."""

    def __init__(self, model: PoseModel, source_fps: float) -> None:
        self.fps = source_fps / max(int(source_fps / model.min_fps + 0.01), 1)
        self._model, self._motion = model, MotionDetector()
        self._tolerance_seconds = 0.5 / source_fps
        # The last box of each person who was seen recently, and its time.
        self._boxes, self._box_times = np.empty((0, 4), np.float32), np.empty(0)
        self._last_tick = -1
        self._next_sample_time = self._last_motion_time = self._last_search_time = -math.inf
        self._search_interval = _MIN_SEARCH_INTERVAL_SECONDS

    def detect(self, frame: Frame) -> FloatArray | None:
        """Return the poses in `frame`, of shape (people, 17, 3), or None if it was not examined.

        Examined frames have distinct values of `round(frame.time * fps)`.
        """
        tick = round(frame.time * self.fps)
        if tick <= self._last_tick or frame.time < self._next_sample_time - self._tolerance_seconds:
            return None
        is_recent = self._box_times >= frame.time - max(_REGION_LIFETIME_SECONDS, 1.5 / self.fps)
        self._boxes, self._box_times = self._boxes[is_recent], self._box_times[is_recent]
        if has_motion := self._motion.update(frame):
            self._last_motion_time = frame.time
        elif frame.time - self._last_motion_time > _MOTION_HOLD_SECONDS:
            self._search_interval = _MIN_SEARCH_INTERVAL_SECONDS
        is_search_due = has_motion and frame.time - self._last_search_time >= self._search_interval
        if len(self._boxes) and frame.time - self._last_motion_time <= _MOTION_HOLD_SECONDS:
            detections = self._follow_people(frame, is_search_due)
        elif is_search_due and self._motion.has_motion_outside(Detections.create_empty().boxes):
            detections = self._search_frame(frame)
        else:
            detections = Detections.create_empty()
        self._remember_boxes(detections.boxes, frame.time)
        tick_count = 1 if len(self._boxes) else math.ceil(_IDLE_INTERVAL_SECONDS * self.fps)
        self._last_tick, self._next_sample_time = tick, (tick + tick_count) / self.fps
        return _clear_joints_outside(detections.poses[:_MAX_PERSON_COUNT], frame.size)

    def _search_frame(self, frame: Frame) -> Detections:
        detections = self._model.detect(frame.image)
        self._last_search_time = frame.time
        self._search_interval = (
            _MIN_SEARCH_INTERVAL_SECONDS
            if len(detections.scores) > len(self._boxes)
            else min(self._search_interval * _SEARCH_BACKOFF_FACTOR, _MAX_SEARCH_INTERVAL_SECONDS)
        )
        return detections

    def _follow_people(self, frame: Frame, is_search_due: bool) -> Detections:
        regions, heights = self._predict_regions(frame)
        crops = self._plan_crops(frame, regions, heights)
        if not crops:
            return self._search_frame(frame)
        parts = [self._detect_in_crop(frame, region, scale) for region, scale in crops]
        if is_search_due and self._motion.has_motion_outside(regions):
            # The crops have the better poses, so the search contributes only other people.
            searched, cropped_boxes = self._search_frame(frame), np.concatenate([p.boxes for p in parts])
            parts.append(searched.select(~_find_covered_boxes(searched.boxes, cropped_boxes)))
        return suppress_overlaps(Detections(*map(np.concatenate, zip(*parts, strict=True))))

    def _predict_regions(self, frame: Frame) -> tuple[FloatArray, FloatArray]:
        """Return the region (N, 4) in which each recent person must be, and their heights (N,)."""
        centers, sizes = (
            (self._boxes[:, :2] + self._boxes[:, 2:]) / 2,
            self._boxes[:, 2:] - self._boxes[:, :2],
        )
        heights = np.maximum(sizes.max(axis=1), 8)
        travel = _MAX_SPEED * (frame.time - self._box_times) * heights
        half_widths = np.maximum(_HALF_WIDTH * heights, 0.6 * sizes[:, 0]) + travel
        extents = np.stack([half_widths, (0.5 + _VERTICAL_MARGIN) * heights + travel / 4], axis=1)
        regions = np.clip(np.hstack([centers - extents, centers + extents]), 0, frame.size * 2)
        return regions.astype(np.float32), heights

    def _plan_crops(
        self, frame: Frame, regions: FloatArray, heights: FloatArray
    ) -> list[tuple[FloatArray, float]]:
        """Return regions and scales, or an empty list if the whole frame is the better input."""
        model, network = self._model, self._model.network
        if network is None or (compute_box_areas(regions) < 1).any():
            return []
        search_scale = model.get_search_scale(frame.size)
        if not network.fixed_size:
            scales = np.clip(
                min(search_scale, 1), _MIN_PERSON_PIXELS / heights, _MAX_PERSON_PIXELS / heights
            ).tolist()
            crops = [
                _expand_to_stride(r, scale, frame.size) for r, scale in zip(regions, scales, strict=True)
            ]
            pixel_count = sum(float(compute_box_areas(region)) * scale**2 for region, scale in crops)
            # One crop is always used, so that the scale of a lone walker does not depend on their position.
            if len(crops) == 1 or pixel_count <= math.prod(frame.size) * search_scale**2:
                return crops
        union = np.concatenate([regions[:, :2].min(axis=0), regions[:, 2:].max(axis=0)])
        scale = min(
            model.get_search_scale(tuple((union[2:] - union[:2]).tolist())),
            _MAX_PERSON_PIXELS / float(heights.min()),
        )
        return [(union, scale)] if scale >= _MIN_ZOOM * search_scale else []

    def _detect_in_crop(self, frame: Frame, region: FloatArray, scale: float) -> Detections:
        """A person whom the crop cuts belongs to another crop, or is left to the next search."""
        detections = self._model.detect(frame.image, region, scale)
        is_inner_edge = np.concatenate([region[:2] > 0.5, region[2:] < np.array(frame.size) - 0.5])
        margins = (detections.boxes - region) * (1, 1, -1, -1) * scale
        is_cut = np.asarray(((margins < 2) & is_inner_edge).any(axis=1))
        # If the only detection is cut, the prediction was too small, and its box corrects the next one.
        return detections if is_cut.all() and len(self._boxes) == 1 else detections.select(~is_cut)

    def _remember_boxes(self, boxes: FloatArray, time: float) -> None:
        is_missed = ~_find_covered_boxes(self._boxes, boxes)
        self._boxes = np.concatenate([boxes, self._boxes[is_missed]])[:_MAX_PERSON_COUNT]
        self._box_times = np.r_[np.full(len(boxes), time), self._box_times[is_missed]][:_MAX_PERSON_COUNT]


def _find_covered_boxes(boxes: FloatArray, others: FloatArray) -> np.ndarray:
    """Return a mask of the `boxes` that overlap one of `others` by over a third of the smaller area."""
    areas = compute_box_areas(others)
    return np.array(
        [
            (3 * compute_intersection_areas(box, others) > np.minimum(compute_box_areas(box), areas)).any()
            for box in boxes
        ],
        bool,
    )


def _expand_to_stride(region: FloatArray, scale: float, size: tuple[int, int]) -> tuple[FloatArray, float]:
    """Grow `region` within the frame, so that the network's padding shows image instead."""
    lengths = [round_up_to_stride(length * scale) / scale for length in (region[2:] - region[:2]).tolist()]
    extent = np.minimum(lengths, size)
    start = np.clip((region[:2] + region[2:] - extent) / 2, 0, size - extent)
    return np.minimum(np.concatenate([start, start + extent]), size * 2).astype(np.float32), scale


def _clear_joints_outside(poses: FloatArray, size: tuple[int, int]) -> FloatArray:
    """Mark the joints that are outside the frame, or not finite, as missing."""
    is_inside = ((poses[..., :2] >= 0) & (poses[..., :2] <= size)).all(axis=2) & (poses[..., 2] > 0)
    poses[~is_inside] = 0
    return poses[is_inside.any(axis=1)]
