"""`gaitsdk demo --serve`: the review page, on a temporary gallery of simulated people."""

import signal
import sys
import tempfile
import threading
import time
import webbrowser
from collections.abc import Sequence
from contextlib import suppress
from itertools import cycle
from pathlib import Path

import numpy as np

from gaitsdk.cli.serve import build_sign_in_url, check_serve_extra
from gaitsdk.cli.terminal import console
from gaitsdk.embedder import Embedder
from gaitsdk.errors import UnusableWalk
from gaitsdk.gallery import Gallery
from gaitsdk.poses import Walk
from gaitsdk.poses.skeleton import compute_body_size
from gaitsdk.server.settings import ServerSettings
from gaitsdk.server.tokens import generate_tokens, read_environment_tokens

_NAMES = ("Ada", "Bo", "Chidi", "Dana", "Emil", "Farah", "Goro", "Hana", "Ines", "Jun", "Kofi", "Lena")
# The corridor camera has a brief, noisy view, so that some of its walks are left unsure.
_CORRIDOR_SECONDS, _CORRIDOR_NOISE_FRACTION = 3.0, 0.012
_HISTORY_SECONDS = 3 * 24 * 3600


def serve_simulated_site(
    walks: Sequence[Sequence[Walk]], resident_count: int, labelled_count: int, seed: int, port: int
) -> None:
    """Fill a gallery as `fill_gallery` does, and serve it until interrupted. It is then deleted."""
    check_serve_extra()
    from gaitsdk.server.runner import run_server

    environment_tokens = read_environment_tokens()
    tokens = environment_tokens or generate_tokens()

    def open_page(url: str) -> None:
        # The user's own token may also open a real gallery, so it is not printed.
        link = url if environment_tokens else build_sign_in_url(url, tokens)
        console.print(
            f"Listening on {url}. Everyone in this gallery is simulated. Press Ctrl+C to stop.",
            soft_wrap=True,
        )
        console.print(f"Review page: {link}", soft_wrap=True)
        if sys.stdout.isatty():
            # A browser that runs in the terminal would block until the server, which starts next, answers.
            threading.Thread(target=webbrowser.open, args=[link], daemon=True).start()

    # The server raises SIGTERM again after its shutdown, which would skip the deletion.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    with tempfile.TemporaryDirectory(prefix="gaitsdk-demo-") as directory:
        path = Path(directory) / "simulated.gallery"
        with Gallery(path, embedder=Embedder(), keep_poses=True) as gallery:
            fill_gallery(gallery, walks, resident_count, labelled_count, seed)
        run_server(ServerSettings(str(path), port=port, log_level="warning"), tokens, open_page)


def fill_gallery(
    gallery: Gallery, walks: Sequence[Sequence[Walk]], resident_count: int, labelled_count: int, seed: int
) -> None:
    """Add the first `labelled_count` walks of `resident_count` people, and enroll everyone's other walks."""
    rng, start_time = np.random.default_rng(seed), time.time() - _HISTORY_SECONDS
    # The first resident has a single walk, so that the health page has advice to show.
    visitors = walks[1:] if resident_count else walks
    stream = [walk for person_walks in visitors for walk in person_walks[labelled_count:]]
    times = np.sort(start_time + _HISTORY_SECONDS * rng.random(len(stream)))
    with gallery.transaction():
        for index, name in zip(range(resident_count), cycle(_NAMES)):
            unique_name = name if index < len(_NAMES) else f"{name} {index // len(_NAMES) + 1}"
            gallery.add(walks[index][: labelled_count if index else 1], unique_name, time=start_time)
        for row, seconds in zip(rng.permutation(len(stream)), times.tolist(), strict=True):
            if rng.random() < 0.7:
                gallery.enroll(stream[row], time=seconds, source="front door")
            else:
                with suppress(UnusableWalk):
                    gallery.enroll(_degrade_walk(stream[row], rng), time=seconds, source="corridor")


def _degrade_walk(walk: Walk, rng: np.random.Generator) -> Walk:
    keypoints = walk.keypoints[: round(_CORRIDOR_SECONDS * walk.fps)].copy()
    body_size = np.median(compute_body_size(walk.filled()[..., :2]))
    keypoints[..., :2] += rng.normal(0, _CORRIDOR_NOISE_FRACTION * body_size, keypoints[..., :2].shape)
    return Walk(keypoints, walk.fps)
