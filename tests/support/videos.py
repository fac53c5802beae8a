"""Simulated videos, stand-in pose networks that can read them, and a camera on the loopback interface.

Each joint is drawn as a dot of its own color. The networks return the centroid of each color, in the input
and output conventions of the real exports.
"""

import io
import itertools
import re
import socket
import struct
import threading
import time
from contextlib import suppress
from fractions import Fraction

import av
import numpy as np
import onnx
from onnx import numpy_helper, parser
from PIL import Image, ImageDraw

from gaitsdk.walkers import simulate_walks

FPS, SIZE = 25, (400, 240)
_BACKGROUND = (114, 114, 114)
_COLORS = np.array([color for color in itertools.product((0, 128, 255), repeat=3) if np.ptp(color)][:17])
_OUTPUT_NODES = {
    "raw": (
        "float[1, 56, n] output0",
        """sum = Add(low, high) center = Mul(sum, half) extent = Sub(high, low)
        row = Concat<axis=1>(center, extent, score, flat) output0 = Unsqueeze(row, axis2)""",
    ),
    "end-to-end": (
        "float[1, n, 57] output0",
        "label = Sub(score, score) row = Concat<axis=1>(low, high, score, label, flat) "
        "output0 = Unsqueeze(row, axis1)",
    ),
    "rtmo": (
        "float[1, n, 5] dets, float[1, n, 17, 3] keypoints",
        "row = Concat<axis=1>(low, high, score) dets = Unsqueeze(row, axis1) "
        "keypoints = Unsqueeze(pose, axis1)",
    ),
}
_GRAPH = """<ir_version: 10, opset_import: ["": 17]>
stand_in (float[1, 3, {height}, {width}] images) => ({outputs}) {{
    dot = Conv(images, weights, biases) square = Mul(images, images) norm = Conv(square, norm_weights)
    match = Sub(dot, norm) mask = Relu(match)
    columns = ReduceSum<keepdims=0>(mask, axis2) rows = ReduceSum<keepdims=0>(mask, axis3)
    mass = ReduceSum(rows, axis2) safe_mass = Add(mass, epsilon)
    column_sums = CumSum<reverse=1>(columns, two) x_sum = ReduceSum(column_sums, axis2)
    row_sums = CumSum<reverse=1>(rows, two) y_sum = ReduceSum(row_sums, axis2)
    sums = Concat<axis=2>(x_sum, y_sum) ratio = Div(sums, safe_mass) points = Sub(ratio, half)
    confidence = Min(mass, one) pose = Concat<axis=2>(points, confidence) flat = Flatten(pose)
    absence = Sub(one, confidence) penalty = Mul(absence, large)
    raised = Add(points, penalty) low = ReduceMin<axes=[1], keepdims=0>(raised)
    lowered = Sub(points, penalty) high = ReduceMax<axes=[1], keepdims=0>(lowered)
    score = ReduceMean<axes=[1], keepdims=0>(confidence)
    {nodes}
}}"""


def write_pose_network(path, contract="raw", size=None):
    """Write a one-person network. `size` is its fixed (width, height), or None for dynamic shapes."""
    width, height = size or ("width", "height")
    outputs, nodes = _OUTPUT_NODES[contract]
    model = parser.parse_model(_GRAPH.format(width=width, height=height, outputs=outputs, nodes=nodes))
    colors, unit = (_COLORS[:, ::-1], 1) if contract == "rtmo" else (_COLORS, 255)
    radius_squared = 45.0**2
    constants = {
        "weights": (2 * unit * colors / radius_squared)[..., None, None],
        "biases": 1 - (colors**2).sum(axis=1) / radius_squared,
        "norm_weights": np.full((1, 3, 1, 1), unit**2 / radius_squared),
        **{"epsilon": 1e-6, "half": 0.5, "one": 1.0, "large": 1e4},
    }
    arrays = {name: np.array(value, np.float32) for name, value in constants.items()}
    arrays |= {"two": np.array(2), **{f"axis{axis}": np.array([axis]) for axis in (1, 2, 3)}}
    model.graph.initializer.extend(numpy_helper.from_array(array, name) for name, array in arrays.items())
    onnx.helper.set_model_props(model, {"imgsz": "[320, 320]"})
    onnx.save(model, path)
    return path


def simulate_pass(identity=0, sequence=0, seconds=3.0):
    """Return (frames, 17, 3) of one walker who crosses the middle of the frame from left to right."""
    walks = simulate_walks(identity + 1, sequence + 1, seconds=seconds, fps=FPS, views=[45])
    poses = walks[identity][sequence].filled()
    points = poses[..., :2] - poses[:, 11:13, :2].mean(axis=1, keepdims=True)
    points *= 170 / np.median(np.ptp(points[..., 1], axis=1))
    points += np.linspace((90, 115), (310, 115), len(poses))[:, None]
    return np.concatenate([points, np.ones_like(poses[..., :1])], axis=2)


def draw_frame(pose=None, size=SIZE):
    image = Image.new("RGB", size, _BACKGROUND)
    draw = ImageDraw.Draw(image)
    for (x, y, _), color in zip(
        () if pose is None else pose.round().tolist(), _COLORS.tolist(), strict=False
    ):
        draw.rectangle((x - 3, y - 3, x + 2, y + 2), tuple(color))
    return np.asarray(image)


def draw_frames(*segments):
    """Return the frames of passes and pauses. A pause is a number of seconds."""
    frames = []
    for segment in segments:
        frames += [draw_frame()] * round(segment * FPS) if np.isscalar(segment) else map(draw_frame, segment)
    return frames


def write_video(path, frames, times=None, format_name=None, configure=None, options=None):
    """Write H.264 without chroma subsampling. `configure(container, stream)` runs before the first frame."""
    with av.open(path, "w", format_name, container_options=options) as container:
        stream = container.add_stream("libx264", FPS, {"crf": "10", "preset": "ultrafast", "g": "12"})
        context = stream.codec_context
        context.height, context.width = frames[0].shape[:2]
        context.pix_fmt, context.thread_count = "yuv444p", 1
        context.time_base = time_base = Fraction(1, FPS if times is None else 1000)
        if configure:
            configure(container, stream)
        for index, pixels in enumerate(frames):
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(pixels), "rgb24")
            frame.pts, frame.time_base = index if times is None else round(1000 * times[index]), time_base
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def encode_transport_stream(frames):
    return write_video(io.BytesIO(), frames, format_name="mpegts").getvalue()


class LoopbackCamera:
    """Serves HTTP on 127.0.0.1. Each connection runs the next of `scripts`, a function of its socket."""

    def __init__(self, *scripts, content_type="video/mp2t"):
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._header = f"HTTP/1.0 200 OK\r\nContent-Type: {content_type}\r\n\r\n".encode()
        self.url = f"http://admin:hunter2@127.0.0.1:{self._listener.getsockname()[1]}/live"
        threading.Thread(target=self._serve, args=[scripts], daemon=True).start()

    def _serve(self, scripts):
        with self._listener:
            for script in scripts:
                with self._listener.accept()[0] as connection, suppress(OSError):
                    connection.recv(1 << 16)
                    connection.sendall(self._header)
                    script(connection)


class LoopbackRtspCamera(LoopbackCamera):
    """Serves H.264 as RTP over TCP. Each connection plays the next of `clips` at `speed` times real time."""

    _DESCRIPTION = b"v=0\r\ns=-\r\nm=video 0 RTP/AVP 96\r\na=rtpmap:96 H264/90000\r\na=control:track\r\n"

    def __init__(self, *clips, speed=1):
        self._interval_seconds = 1 / FPS / speed
        super().__init__(*map(self._packetize, clips))
        self.url = self.url.replace("http", "rtsp")

    @staticmethod
    def _packetize(content):
        sequence_numbers, chunks = itertools.count(), []
        with av.open(io.BytesIO(content)) as container:
            for index, packet in enumerate(filter(None, map(bytes, container.demux(video=0)))):
                units, chunk = re.split(b"\0?\0\0\1", packet)[1:], b""
                for unit in units:
                    payload_type, timestamp = 96 | (unit is units[-1]) << 7, index * 90000 // FPS
                    header = 12 + len(unit), 128, payload_type, next(sequence_numbers), timestamp, 1
                    chunk += b"$\0" + struct.pack(">HBBHII", *header) + unit
                chunks.append(chunk)
        return chunks

    def _serve(self, scripts):
        with self._listener:
            for chunks in scripts:
                with self._listener.accept()[0] as connection, suppress(OSError):
                    request = b""
                    while not request.startswith(b"PLAY") and (request := connection.recv(1 << 16)):
                        body = self._DESCRIPTION if request.startswith(b"DESCRIBE") else b""
                        connection.sendall(
                            b"RTSP/1.0 200 OK\r\n%b\r\nSession: 1\r\nContent-Length: %d\r\n"
                            b"Transport: RTP/AVP/TCP;unicast;interleaved=0-1\r\n\r\n%b"
                            % (re.search(rb"CSeq: \d+", request)[0], len(body), body)
                        )
                    send_paced(connection, chunks, self._interval_seconds)


def send_paced(connection, chunks, interval_seconds):
    start_time = time.monotonic()
    for index, chunk in enumerate(chunks):
        time.sleep(max(start_time + index * interval_seconds - time.monotonic(), 0))
        connection.sendall(chunk)
