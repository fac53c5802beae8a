"""`gaitsdk demo`."""

import time
from collections import Counter
from typing import Annotated

import numpy as np
import typer
from rich.table import Table

from gaitsdk.cli.serve import PortOption
from gaitsdk.cli.terminal import console
from gaitsdk.gallery import Gallery
from gaitsdk.results import Status
from gaitsdk.server.settings import ServerSettings

_WALK_SECONDS, _VIEW_DEGREES = 6, 45
_LABELLED_FRACTION = 0.6
_MAX_PRINTED_VISITS = 14
_STYLES = {Status.KNOWN: "green", Status.NEW: "cyan", Status.UNSURE: "yellow"}


def run_demo(
    people: Annotated[int, typer.Option(min=2, max=300, help="Simulated people.")] = 20,
    visits: Annotated[int, typer.Option(min=1, max=30, help="Unlabelled walks of each person.")] = 7,
    labelled: Annotated[
        int, typer.Option(min=0, max=10, help="Labelled walks of each pre-enrolled person; 0 starts empty.")
    ] = 3,
    seed: Annotated[int, typer.Option(min=0)] = 0,
    serve: Annotated[bool, typer.Option("--serve", help="Open the review page on these people.")] = False,
    port: PortOption = ServerSettings.port,
) -> None:
    """Enroll simulated people who walk past a camera, from skeletons to decisions."""
    from gaitsdk.embedder import Embedder  # Loads ONNX Runtime.
    from gaitsdk.walkers import simulate_walks

    walks = simulate_walks(people, labelled + visits, seconds=_WALK_SECONDS, views=[_VIEW_DEGREES], seed=seed)
    resident_count = round(_LABELLED_FRACTION * people) if labelled else 0
    if serve:
        from gaitsdk.cli.demo_site import serve_simulated_site

        serve_simulated_site(walks, resident_count, labelled, seed, port)
        return
    names = [f"walker {number + 1}" for number in range(people)]
    embedder = Embedder()
    gallery = Gallery(embedder=embedder)
    # The true name of each gallery identity, which the gallery does not see.
    ground_truth = {name: name for name in names[:resident_count]}
    for name, identity_walks in zip(ground_truth, walks, strict=False):
        gallery.add(identity_walks[:labelled], name)
    console.print(
        f"{people} simulated people each walk past one camera {visits} times, for {_WALK_SECONDS} s. "
        f"The gallery starts with labelled walks of {len(ground_truth)} of them.\n"
    )

    stream = [
        (name, walk)
        for name, identity_walks in zip(names, walks, strict=True)
        for walk in identity_walks[labelled:]
    ]
    table = Table("visit", "truth", "status", "identity", "P(enrolled)", "correct", box=None)
    status_counts: Counter[Status] = Counter()
    correct_counts: Counter[Status] = Counter()
    timings = []
    for visit, row in enumerate(np.random.default_rng(seed).permutation(len(stream)), 1):
        name, walk = stream[row]
        start = time.perf_counter()
        embedding = embedder.embed(walk)
        embedding_end = time.perf_counter()
        status, identity, probability, *_ = gallery.enroll(embedding)
        timings.append((embedding_end - start, time.perf_counter() - embedding_end))

        is_correct = (
            name not in ground_truth.values()
            if status is Status.NEW
            else ground_truth.get(identity or "") == name
        )
        if identity is not None:
            ground_truth.setdefault(identity, name)
        status_counts[status] += 1
        correct_counts[status] += is_correct
        if visit <= _MAX_PRINTED_VISITS:
            mark = "" if status is Status.UNSURE else "yes" if is_correct else "NO"
            table.add_row(
                str(visit), name, status, identity, f"{probability:.3f}", mark, style=_STYLES[status]
            )

    embedding_time, decision_time = np.median(timings, axis=0) * 1e6
    console.print(table)
    console.print(f"\nOver all {len(stream)} visits:")
    for status in Status:
        outcome = (
            "stored without an identity" if status is Status.UNSURE else f"{correct_counts[status]} correct"
        )
        console.print(f"  {status:7}{status_counts[status]:5}   {outcome}", style=_STYLES[status])
    console.print(
        f"Median microseconds: {embedding_time:.0f} to embed a walk, {decision_time:.0f} to decide and store."
    )
    console.print("Real walks are harder. Try one of your own: gaitsdk show FILE")
