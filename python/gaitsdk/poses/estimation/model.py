"""`PoseModel`: a pose estimator that can be applied to any region of a frame."""

import hashlib
import math
import os
from collections.abc import Callable, Sequence, Sized
from pathlib import Path
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray
from PIL import Image

from gaitsdk import validation
from gaitsdk.errors import InvalidArgument, ModelError
from gaitsdk.inference import OnnxSession, Provider
from gaitsdk.poses.estimation import RECOMMENDED_REPOSITORY
from gaitsdk.poses.estimation.networks import PADDING_VALUE, STRIDE_PIXELS, Detections, PoseNetwork
from gaitsdk.poses.estimation.references import locate_model_file
from gaitsdk.poses.skeletons import convert_keypoints
from gaitsdk.poses.walk import validate_fps
from gaitsdk.validation import FloatArray

PoseFunction: TypeAlias = Callable[[NDArray[np.uint8]], ArrayLike | None]
PoseModelLike: TypeAlias = "PoseModel | PoseFunction | str | os.PathLike[str]"

DEFAULT_MIN_FPS = 12.0
_MIN_INPUT_SIZE, _MAX_INPUT_SIZE = 64, 4096
_DIGEST_LENGTH = 12
_FUNCTION_PREFIX = "python:"


class PoseModel:
    """A multi-person pose estimator with COCO-17 keypoints.

    Args:
        model: An ONNX file of YOLO-pose or RTMO; a reference `hf://OWNER/REPOSITORY[@REVISION][/FILE]`,
            which is downloaded unless it is cached; or a function from an RGB uint8 image of shape
            (height, width, 3) to poses in pixels, (people, joints, 2 or 3), in any known skeleton.
        name: For a function, the name that galleries remember. The default is its qualified name.
        input_size: For a network with dynamic shapes, the longer side in pixels at which whole frames are
            searched. The default is the size of the export, usually 640.
        min_fps: Frames are subsampled by the largest whole factor that leaves at least this rate.
        threads: The number of threads for inference and for decoding.
        providers: ONNX Runtime's execution providers, in order of preference.
        allow_download: If false, a reference must be in the local cache.

    Attributes:
        name: `LOCATION#DIGEST` for a file. Galleries compare the digest, so the file may move.

    Raises:
        ModelError: The file is missing, cannot be downloaded, or is not a supported pose model.
        InvalidArgument: `input_size`, `min_fps` or `threads` is out of range.
    """

    def __init__(
        self,
        model: PoseFunction | str | os.PathLike[str],
        *,
        name: str | None = None,
        input_size: int | None = None,
        min_fps: float = DEFAULT_MIN_FPS,
        threads: int = 1,
        providers: Sequence[Provider] = ("CPUExecutionProvider",),
        allow_download: bool = True,
    ) -> None:
        self.threads = validation.validate_count(threads, "threads")
        self.min_fps = validate_fps(min_fps)
        self.network: PoseNetwork | None = None
        if input_size is not None and input_size not in range(_MIN_INPUT_SIZE, _MAX_INPUT_SIZE + 1):
            raise InvalidArgument(
                f"input_size must be from {_MIN_INPUT_SIZE} to {_MAX_INPUT_SIZE} pixels, not {input_size!r}."
            )
        if isinstance(model, str | os.PathLike):
            path, location = locate_model_file(model, allow_download=allow_download)
            session = OnnxSession(path, providers, self.threads)
            session.check_providers()
            self.network = PoseNetwork(session, input_size)
            self.name = f"{location}#{hashlib.sha256(session.content).hexdigest()[:_DIGEST_LENGTH]}"
        elif callable(model):
            self._function = model
            default_name = getattr(model, "__qualname__", type(model).__qualname__)
            self.name = _FUNCTION_PREFIX + validation.validate_name(default_name if name is None else name)
        else:
            raise InvalidArgument(
                f"pose_model must be a path, an hf:// reference or a function, not {type(model).__name__}."
            )

    def __call__(self, image: NDArray[np.uint8]) -> FloatArray:
        """Return the poses, (people, 17, 3) in pixels, in an RGB uint8 image of shape (height, width, 3)."""
        return self.detect(Image.fromarray(image)).poses

    def get_search_scale(self, size: tuple[float, float]) -> float:
        """Return the factor that fits a region of `size` (width, height) into the network's input."""
        if self.network is None:
            return 1.0
        width, height = self.network.fixed_size or (self.network.input_size,) * 2
        return min(width / size[0], height / size[1])

    def detect(
        self, image: Image.Image, region: FloatArray | None = None, scale: float | None = None
    ) -> Detections:
        """Detect the people in `region` (left, top, right, bottom) of `image`, magnified by `scale`.

        The defaults are the whole image at the search scale. A function always gets the whole image.
        """
        if self.network is None:
            return self._call_function(image)
        left, top, right, bottom = (0, 0, *image.size) if region is None else region.tolist()
        scale = scale or self.get_search_scale((right - left, bottom - top))
        width, height = max(round((right - left) * scale), 1), max(round((bottom - top) * scale), 1)
        input_width, input_height = self.network.fixed_size or map(round_up_to_stride, (width, height))
        pixels = np.full((input_height, input_width, 3), PADDING_VALUE, np.uint8)
        resized = image.resize(
            (width, height), Image.Resampling.BILINEAR, (left, top, right, bottom), reducing_gap=1.5
        )
        pixels[:height, :width] = np.asarray(resized)
        boxes, scores, poses = self.network.run(pixels)
        factors = np.array([(right - left) / width, (bottom - top) / height], np.float32)
        origin = np.array([left, top], np.float32)
        poses[..., :2] = poses[..., :2] * factors + origin
        return Detections(boxes * np.tile(factors, 2) + np.tile(origin, 2), scores, poses)

    def _call_function(self, image: Image.Image) -> Detections:
        result = self._function(np.array(image))
        if result is None or (isinstance(result, Sized) and not len(result)):
            return Detections.create_empty()
        try:
            poses = convert_keypoints(result)
        except InvalidArgument as error:
            raise ModelError(
                f"The pose model {self.name!r} must return shape (people, joints, 2 or 3). {error}"
            ) from None
        poses = poses[poses[..., 2].any(axis=1)]
        points = np.where(poses[..., 2:] > 0, poses[..., :2], np.nan)
        boxes = np.hstack([np.nanmin(points, axis=1), np.nanmax(points, axis=1)])
        return Detections(boxes, poses[..., 2].mean(axis=1), poses)

    def __repr__(self) -> str:
        return f"PoseModel({self.name!r})"


def load_pose_model(
    model: "PoseModelLike | None",
    remembered_name: str | None = None,
    *,
    input_size: int | None = None,
    min_fps: float = DEFAULT_MIN_FPS,
    threads: int = 1,
) -> PoseModel:
    """Return `model` as a `PoseModel`, or else the one that a gallery remembers. That is never downloaded.

    Raises:
        ModelError: There is neither, or the remembered model is unavailable or has changed.
    """
    if isinstance(model, PoseModel):
        return model
    if model is not None:
        return PoseModel(model, input_size=input_size, min_fps=min_fps, threads=threads)
    if remembered_name is None:
        raise ModelError(
            "Video needs a pose model, and none is bundled.",
            parameter="pose_model",
            value=f"hf://{RECOMMENDED_REPOSITORY}",
            remedy="Pass {} to download RTMO (Apache-2.0) from Hugging Face. For a file whose path you can "
            f"pass instead, run: hf download {RECOMMENDED_REPOSITORY} onnx/model.onnx --local-dir rtmo",
        )
    location, _, digest = remembered_name.rpartition("#")
    if (
        location
        and not location.startswith(_FUNCTION_PREFIX)
        and ("://" in location or Path(location).is_file())
    ):
        loaded = PoseModel(
            location, input_size=input_size, min_fps=min_fps, threads=threads, allow_download=False
        )
        if loaded.name.endswith(f"#{digest}"):
            return loaded
    raise ModelError(
        f"The gallery was filled with the pose model {remembered_name!r}, which is missing or has changed.",
        parameter="pose_model",
        remedy="Pass that model with {}.",
    )


def round_up_to_stride(length: float) -> int:
    return math.ceil(length / STRIDE_PIXELS - 1e-3) * STRIDE_PIXELS
