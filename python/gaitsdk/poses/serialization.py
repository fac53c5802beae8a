"""A `Walk` as the bytes that a gallery stores. docs/file-format.md describes them."""

import struct

import numpy as np

from gaitsdk.poses.skeleton import JOINT_COUNT
from gaitsdk.poses.walk import Walk

_FPS = struct.Struct("<d")
_STORED_FLOAT = np.dtype("<f4")


def serialize_walk(walk: Walk) -> bytes:
    """Return the frame rate and the exact keypoints. The label is omitted, since it may name the person."""
    return _FPS.pack(walk.fps) + walk.keypoints.astype(_STORED_FLOAT).tobytes()


def deserialize_walk(content: bytes) -> Walk:
    keypoints = np.frombuffer(content, _STORED_FLOAT, offset=_FPS.size).reshape(-1, JOINT_COUNT, 3)
    return Walk(keypoints, *_FPS.unpack_from(content))
