"""The input and output contracts of the supported ONNX pose networks."""

import re
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gaitsdk.errors import InvalidArgument, ModelError
from gaitsdk.inference import OnnxSession
from gaitsdk.poses.skeleton import JOINT_COUNT
from gaitsdk.validation import FloatArray

STRIDE_PIXELS = 32
PADDING_VALUE = 114
DEFAULT_INPUT_SIZE = 640
# RTMO's grid of priors is fixed at export, even where the input's declared shape is symbolic.
_RTMO_INPUT_SIZES = (640, 416)
_KEYPOINT_VALUE_COUNT = 3 * JOINT_COUNT
# Before the keypoints, a raw YOLO anchor has a box and a score. An end-to-end row also has a class.
_RAW_WIDTH, _END_TO_END_WIDTH = 5 + _KEYPOINT_VALUE_COUNT, 6 + _KEYPOINT_VALUE_COUNT
_MIN_YOLO_SCORE, _MIN_RTMO_SCORE = 0.25, 0.3
_MAX_BOX_IOU = 0.65
_MAX_CANDIDATE_COUNT = 3000
_PROBE_SIZE = (128, 128)
_INPUT_DTYPES = {"tensor(float)": np.float32, "tensor(float16)": np.float16}


class Detections(NamedTuple):
    """Boxes (N, 4) as left, top, right and bottom; scores (N,); and COCO poses (N, 17, 3). All in pixels."""

    boxes: FloatArray
    scores: FloatArray
    poses: FloatArray

    @classmethod
    def create_empty(cls) -> "Detections":
        shapes = (0, 4), (0,), (0, JOINT_COUNT, 3)
        return cls(*(np.empty(shape, np.float32) for shape in shapes))

    def select(self, rows: NDArray[Any] | list[int]) -> "Detections":
        return Detections(self.boxes[rows], self.scores[rows], self.poses[rows])


class PoseNetwork:
    """A YOLO-pose or RTMO network. `fixed_size` is its (width, height), or None if any size is accepted."""

    def __init__(self, session: OnnxSession, input_size: int | None) -> None:
        self._session, inputs = session, session.session.get_inputs()
        if len(inputs) != 1 or len(inputs[0].shape) != 4 or inputs[0].type not in _INPUT_DTYPES:
            shapes = ", ".join(f"{value.type} {value.shape}" for value in inputs)
            raise _create_contract_error(session.path, f"its input is {shapes}")
        self._input_name, self._dtype = inputs[0].name, _INPUT_DTYPES[inputs[0].type]
        batch_size, _, height, width = inputs[0].shape
        self._batch_size = batch_size if isinstance(batch_size, int) else 1
        self._is_rtmo = {"dets", "keypoints"} <= {value.name for value in session.session.get_outputs()}
        self.fixed_size = (width, height) if isinstance(width, int) and isinstance(height, int) else None
        if self._is_rtmo and not self.fixed_size:
            self.fixed_size = self._probe_rtmo_size((input_size,) if input_size else _RTMO_INPUT_SIZES)
        if self.fixed_size and input_size not in (None, max(self.fixed_size)):
            raise InvalidArgument(
                f"input_size is {input_size}, but {str(session.path)!r} was exported for "
                f"{self.fixed_size[0]}x{self.fixed_size[1]} only. Omit it, or export with dynamic shapes."
            )
        self.input_size = max(self.fixed_size or [input_size or self._read_export_size()])
        # The outputs of a dynamic export have no declared shape, so only a run can check them.
        self.run(_create_blank_image(self.fixed_size or _PROBE_SIZE))

    def run(self, image: NDArray[np.uint8]) -> Detections:
        """Detect the people in an RGB image of shape (height, width, 3) that has the network's size."""
        # RTMO reads BGR from 0 to 255, and YOLO reads RGB from 0 to 1.
        channels = (image[..., ::-1] if self._is_rtmo else image).transpose(2, 0, 1)
        batch = np.zeros((self._batch_size, *channels.shape), self._dtype)
        np.multiply(channels, np.float32(1 if self._is_rtmo else 1 / 255), out=batch[0], casting="unsafe")
        output_names = ["dets", "keypoints"] if self._is_rtmo else None
        outputs = self._session.run({self._input_name: batch}, output_names)
        shapes = [np.shape(output) for output in outputs]
        if self._is_rtmo and [shape[2:] for shape in shapes] == [(5,), (JOINT_COUNT, 3)]:
            rows, poses = (output[0].astype(np.float32) for output in outputs)
            detections = Detections(rows[:, :4], rows[:, 4], poses)
            return suppress_overlaps(detections.select(detections.scores > _MIN_RTMO_SCORE))
        if not self._is_rtmo and len(shapes) == 1 and len(shapes[0]) == 3:
            if shapes[0][2] == _END_TO_END_WIDTH and shapes[0][1] != _RAW_WIDTH:
                return _decode_yolo_rows(outputs[0][0], has_corner_boxes=True)
            if shapes[0][1] == _RAW_WIDTH:
                return _decode_yolo_rows(outputs[0][0].T, has_corner_boxes=False)
        raise _create_contract_error(self._session.path, f"its outputs have the shapes {shapes}")

    def _read_export_size(self) -> int:
        text = self._session.session.get_modelmeta().custom_metadata_map.get("imgsz", "")
        return max(map(int, re.findall(r"\b\d{2,4}\b", text)), default=DEFAULT_INPUT_SIZE)

    def _probe_rtmo_size(self, sizes: tuple[int, ...]) -> tuple[int, int]:
        for size in sizes[:-1]:
            try:
                self.run(_create_blank_image((size, size)))
            except ModelError:
                continue
            return size, size
        return sizes[-1], sizes[-1]


def suppress_overlaps(detections: Detections) -> Detections:
    """Non-maximum suppression: keep the highest-scoring box of each group that overlaps."""
    remaining = np.argsort(-detections.scores, kind="stable")[:_MAX_CANDIDATE_COUNT]
    kept: list[int] = []
    areas = compute_box_areas(detections.boxes)
    while len(remaining):
        best, remaining = int(remaining[0]), remaining[1:]
        kept.append(best)
        intersections = compute_intersection_areas(detections.boxes[best], detections.boxes[remaining])
        unions = areas[best] + areas[remaining] - intersections
        remaining = remaining[intersections <= _MAX_BOX_IOU * unions]
    return detections.select(kept)


def compute_box_areas(boxes: FloatArray) -> FloatArray:
    areas: FloatArray = np.maximum(boxes[..., 2:] - boxes[..., :2], 0).prod(axis=-1)
    return areas


def compute_intersection_areas(box: FloatArray, boxes: FloatArray) -> FloatArray:
    return compute_box_areas(
        np.hstack([np.maximum(box[:2], boxes[:, :2]), np.minimum(box[2:], boxes[:, 2:])])
    )


def _decode_yolo_rows(rows: NDArray[Any], *, has_corner_boxes: bool) -> Detections:
    rows = rows[rows[:, 4] > _MIN_YOLO_SCORE].astype(np.float32)
    boxes = rows[:, :4]
    if not has_corner_boxes:
        boxes = np.hstack([boxes[:, :2] - boxes[:, 2:] / 2, boxes[:, :2] + boxes[:, 2:] / 2])
    poses = rows[:, -_KEYPOINT_VALUE_COUNT:].reshape(-1, JOINT_COUNT, 3)
    return suppress_overlaps(Detections(boxes, rows[:, 4], poses))


def _create_blank_image(size: tuple[int, int]) -> NDArray[np.uint8]:
    return np.full((size[1], size[0], 3), PADDING_VALUE, np.uint8)


def _create_contract_error(path: Path, cause: str) -> ModelError:
    return ModelError(
        f"{str(path)!r} is not a supported pose model: {cause}. Expected a YOLO-pose or RTMO export for "
        f"COCO's 17 keypoints, from images (batch, 3, height, width) to (batch, {_RAW_WIDTH}, anchors), "
        f"to (batch, people, {_END_TO_END_WIDTH}), or to 'dets' and 'keypoints'."
    )
