"""Accuracy of an embedder on real and simulated walks, of live tracks, and of adapting to a site.

    python benchmarks/walk_accuracy.py [DATA_DIRECTORY] [--embedder MODEL] [--parts PART ...]

docs/building.md gives the directory's layout, and docs/default-embedder.md the protocols. An unusable walk
counts as a miss. The parts `kgbd` and `adaptation` need the [train] extra.
"""

import argparse
import contextlib
import os
import re
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from measurement import print_header, print_row  # isort: skip
import numpy as np

from gaitsdk import Embedder, Gallery, LiveTracks, UnusableWalk, Walk, read_walks
from gaitsdk.walkers import PoseEstimator, simulate_walks

HOUSEHOLD_SIZE, HOUSEHOLD_COUNT = 5, 160
LAST_KTH_SELECTION_SUBJECT, LAST_KGBD_SELECTION_PERSON = 6, 100
COLUMNS = ("Rank-1", "Household identification rate", "Household FPIR")


class WalkSet(NamedTuple):
    """Columns with one entry for each walk. A probe is never compared with its own session."""

    walks: np.ndarray
    identities: np.ndarray
    sessions: np.ndarray
    cameras: np.ndarray

    @classmethod
    def from_rows(cls, rows):
        walks, *labels = zip(*rows, strict=True)
        return cls(np.fromiter(walks, object), *(np.array(column).astype(str) for column in labels))

    def select_rows(self, rows):
        return WalkSet(*(column[rows] for column in self))


class Evaluation:
    """The embeddings of a `WalkSet`, and the protocols."""

    def __init__(self, data, embedder):
        self.data, self.embedder = data, embedder
        self.embeddings = np.zeros((len(data.walks), embedder.dimension), np.float32)
        for embedding, walk in zip(self.embeddings, data.walks, strict=True):
            with contextlib.suppress(UnusableWalk):
                embedding[:] = embedder.embed(walk)
        self.is_usable = self.embeddings.any(axis=1)

    def identify_rows(self, gallery_rows, probe_rows):
        """Return a (decision, identity) pair for each usable probe."""
        gallery, probe_rows = Gallery(embedder=self.embedder), probe_rows[self.is_usable[probe_rows]]
        gallery.add(self.embeddings[gallery_rows], self.data.identities[gallery_rows].tolist())
        decisions = gallery.identify_many(self.embeddings[probe_rows], threads=1)
        return list(zip(decisions, self.data.identities[probe_rows], strict=True))

    def measure_rank1(self, is_probe=True, other_cameras=False):
        data, correct_count, probe_count = self.data, 0, 0
        cameras = data.cameras if other_cameras else np.zeros(len(data.walks))
        for session, camera in sorted(set(zip(data.sessions, cameras, strict=True))):
            is_stored = (
                self.is_usable & (data.sessions != session) & ((cameras != camera) | (not other_cameras))
            )
            is_mated = np.isin(data.identities, data.identities[is_stored])
            rows = np.flatnonzero(is_probe & is_mated & (data.sessions == session) & (cameras == camera))
            if len(rows):
                results = self.identify_rows(np.flatnonzero(is_stored), rows)
                correct_count += sum(decision.candidates[0].identity == name for decision, name in results)
                probe_count += len(rows)
        return correct_count / probe_count

    def measure_households(self, is_probe=True, other_cameras=False, walks_each=3):
        """Return the identification rate and the FPIR of five-person galleries."""
        data, rng = self.data, np.random.default_rng(0)
        identified_count, mated_count, false_positives = 0, 0, []
        for row in rng.choice(np.flatnonzero(is_probe & self.is_usable), HOUSEHOLD_COUNT):
            is_in_session, is_on_camera = (
                data.sessions == data.sessions[row],
                data.cameras == data.cameras[row],
            )
            is_reference = self.is_usable & ~is_in_session & (is_on_camera != other_cameras)
            residents = rng.choice(np.unique(data.identities[is_reference]), HOUSEHOLD_SIZE, replace=False)
            stored = [
                rng.permutation(np.flatnonzero(is_reference & (data.identities == name)))
                for name in residents
            ]
            probe_rows = np.flatnonzero(is_in_session & is_on_camera)
            mated_count += np.isin(data.identities[probe_rows], residents).sum()
            for decision, name in self.identify_rows(
                np.concatenate([r[:walks_each] for r in stored]), probe_rows
            ):
                if name in residents:
                    identified_count += decision.identity == name
                else:
                    false_positives.append(decision.status == "known")
        return identified_count / mated_count, np.mean(false_positives)

    def print_result(self, title, **protocol):
        rate, fpir = self.measure_households(**protocol)
        print_row(title, f"{self.measure_rank1(**protocol):.3f}", f"{rate:.3f}", f"{fpir:.3f}")


def read_real_sets(directory):
    rows = []
    for path in sorted((directory / "walks" / "psymo").rglob("*[:_]*.json")):
        identity, camera, _, run, variation = re.split("[:_]", path.stem)
        rows.append((read_walks(path)[0], identity, variation + run, camera))
    sets = {"psymo": WalkSet.from_rows(rows)}
    for path in sorted((directory / "poses").glob("kth_*.npz")):
        with np.load(path) as file:
            walks = [
                Walk(part, float(file["fps"])) for part in np.split(file["keypoints"], file["offsets"][1:-1])
            ]
            sets[path.stem] = WalkSet.from_rows(
                zip(walks, file["identity"], file["session"], [0] * len(walks), strict=True)
            )
    return sets


def report_real(directory, embedder):
    evaluations = {name: Evaluation(data, embedder) for name, data in read_real_sets(directory).items()}
    print_header("Walks", *COLUMNS)
    for name, evaluation in evaluations.items():
        data = evaluation.data
        evaluation.print_result(name)
        if name == "psymo":
            evaluation.print_result("psymo, slow walks", is_probe=np.char.startswith(data.sessions, "wss"))
            evaluation.print_result("psymo, other cameras", other_cameras=True)
        else:
            held_out = data.select_rows(data.identities.astype(int) > LAST_KTH_SELECTION_SUBJECT)
            Evaluation(held_out, embedder).print_result(f"{name}, subjects 7 to 25")
    counts = (1, 3, 6, 12)
    print_header("Household identification rate by walks enrolled", *map(str, counts))
    for name, evaluation in evaluations.items():
        print_row(name, *(f"{evaluation.measure_households(walks_each=count)[0]:.3f}" for count in counts))


def report_adaptation(directory, embedder):
    """Adapt to every other subject and test on the rest, then swap the halves and average."""
    from gaitsdk_train.adaptation import adapt_embedder

    print_header("Walks", "Embedder", *COLUMNS, "Halves adapted", "CPU seconds")
    for name, data in read_real_sets(directory).items():
        halves = np.unique(data.identities.astype(int), return_inverse=True)[1] % 2
        for mode in ("bundled", "labelled", "unlabelled"):
            results = []
            for half in (0, 1):
                model, is_adapted, start = embedder, False, time.process_time()
                if mode != "bundled":
                    site = data.select_rows(halves == half)
                    labels = (site.identities.tolist(), site.sessions.tolist()) if mode == "labelled" else ()
                    with tempfile.TemporaryDirectory() as scratch:
                        path = Path(scratch, "site.onnx")
                        is_adapted = adapt_embedder(site.walks.tolist(), path, *labels).is_adapted
                        model = Embedder(path)
                seconds = time.process_time() - start
                evaluation = Evaluation(data.select_rows(halves != half), model)
                # A household needs people outside it, and half of PsyMo has none.
                households = evaluation.measure_households() if name != "psymo" else (np.nan, np.nan)
                results.append((evaluation.measure_rank1(), *households, is_adapted, seconds))
            *rates, adapted_fraction, seconds = np.mean(results, axis=0)
            print_row(
                name, mode, *(f"{rate:.3f}" for rate in rates), round(2 * adapted_fraction), f"{seconds:.1f}"
            )


def report_conditions(directory, embedder):
    """Vary one condition at a time, on 50 simulated people with five walks each."""
    baseline = {"seconds": 2.4, "fps": 25, "views": [60, 240], "degradation": 0.3}
    changes = {
        "views": ([0, 180], [30, 210], [90, 270], None),
        "degradation": (0.0, 1.0, 1.6),
        "fps": (5, 10, 60),
        "seconds": (1.2, 6.0),
    }
    print_header("Simulated condition", *COLUMNS)
    for change in ({}, *({name: value} for name, values in changes.items() for value in values)):
        settings = baseline | change
        estimator = PoseEstimator(degradation=(settings.pop("degradation"),) * 2)
        people = simulate_walks(50, 5, estimator=estimator, variability=0.7, seed=101, **settings)
        rows = [
            (walk, person, take, 0) for person, walks in enumerate(people) for take, walk in enumerate(walks)
        ]
        Evaluation(WalkSet.from_rows(rows), embedder).print_result(str(change or baseline))


def run_live_track(gallery, identity, walk):
    """Return whether the track is mated, ever identified, ever misidentified, and when it was identified."""
    first_time_by_name, live = {}, LiveTracks(gallery)
    for frame, pose in enumerate(walk.keypoints):
        decision = live.update(0, pose, frame / walk.fps)
        first_time_by_name.setdefault(decision and decision.identity, frame / walk.fps)
    decision = live.end(0)
    first_time_by_name.setdefault(decision and decision.identity, walk.seconds)
    return (
        identity in gallery,
        identity in first_time_by_name,
        bool(first_time_by_name.keys() - {None, identity}),
        first_time_by_name.get(identity, np.nan),
    )


def report_tracks(title, outcomes):
    is_mated, is_identified, is_misidentified, seconds = map(np.array, zip(*outcomes, strict=True))
    print(
        f"{title}: {is_misidentified[~is_mated].sum()} of {(~is_mated).sum()} non-mated tracks ever known; "
        f"of {is_mated.sum()} mated, {is_identified[is_mated].mean():.0%} identified "
        f"(median {np.nanmedian(seconds):.1f} s) and {is_misidentified[is_mated].sum()} ever misidentified"
    )


def report_simulated_tracks(directory, embedder):
    for seconds, fps, site_count in ((10, 30, 4), (10, 5, 4), (60, 15, 4)):
        outcomes = []
        for site in range(site_count):
            settings = {"views": [45], "seed": site}
            gallery = Gallery(embedder=embedder)
            # The same seed gives the same identities, and a different walk count gives them different walks.
            for identity, walks in enumerate(simulate_walks(200, 5, **settings)[:50]):
                gallery.add(walks, identity)
            tracks = simulate_walks(200, 1, seconds=seconds, fps=fps, **settings)
            outcomes += [
                run_live_track(gallery, str(identity), walk) for identity, (walk,) in enumerate(tracks)
            ]
        report_tracks(f"Simulated live tracks, {seconds} s at {fps} fps", outcomes)


def read_kgbd(directory, views, frame_count=None):
    """Project the people who were not used for model selection through a virtual camera at each view."""
    from gaitsdk_train.datasets import read_data_set
    from gaitsdk_train.datasets.cameras import project_to_camera

    data, rng, rows, sessions = (
        read_data_set(directory / "walks" / "kgbd.npz"),
        np.random.default_rng(0),
        [],
        {},
    )
    for labelled in data.walks:
        if int(labelled.identity) > LAST_KGBD_SELECTION_PERSON:
            sessions[labelled.identity] = session = sessions.get(labelled.identity, -1) + 1
            joints = labelled.walk.keypoints
            for view in views:
                start = 0 if frame_count is None else rng.integers(max(len(joints) - frame_count, 1))
                walk = Walk(project_to_camera(joints[None, start:][:, :frame_count], view)[0], data.fps)
                rows.append((walk, labelled.identity, session, view))
    return WalkSet.from_rows(rows)


def report_kgbd(directory, embedder):
    print_header("KGBD 101-164", *COLUMNS)
    Evaluation(read_kgbd(directory, [90]), embedder).print_result("whole walk, side view")
    clips = read_kgbd(directory, [0, 36, 72, 108, 144, 180], frame_count=48)
    Evaluation(clips, embedder).print_result("48 frames, five other views", other_cameras=True)


def report_kgbd_tracks(directory, embedder):
    data, outcomes = read_kgbd(directory, [90]), []
    for parity in (0, 1):
        for session in np.unique(data.sessions):
            stored = data.select_rows(
                (data.identities.astype(int) % 2 == parity) & (data.sessions != session)
            )
            gallery = Gallery(embedder=embedder)
            gallery.add(stored.walks.tolist(), stored.identities.tolist())
            probes = data.select_rows(data.sessions == session)
            outcomes += [
                run_live_track(gallery, str(name), walk) for walk, name, *_ in zip(*probes, strict=True)
            ]
    report_tracks("KGBD 101-164 as live tracks, side view", outcomes)


REPORTS = {
    "real": report_real,
    "kgbd": report_kgbd,
    "conditions": report_conditions,
    "adaptation": report_adaptation,
    "tracks": report_simulated_tracks,
    "kgbd-tracks": report_kgbd_tracks,
}
SIMULATED_PARTS = ("conditions", "tracks")


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("directory", nargs="?", type=Path, default=os.environ.get("GAITSDK_DATA") or None)
    parser.add_argument("--embedder")
    parser.add_argument("--parts", nargs="+", choices=REPORTS, default=list(REPORTS))
    arguments = parser.parse_args()
    for part in arguments.parts:
        if arguments.directory is None and part not in SIMULATED_PARTS:
            print(f"Skipped {part}: pass a data directory, or set GAITSDK_DATA.")
        else:
            REPORTS[part](arguments.directory, Embedder(arguments.embedder))


if __name__ == "__main__":
    main()
