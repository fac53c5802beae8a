"""Measure the default decision model and embedder on real data, beside an oracle cosine threshold.

    python benchmarks/real_data.py [DATA_DIRECTORY] [--parts decisions streams poses]

docs/building.md gives the directory's layout, and docs/decision-model.md the protocols. Every random draw
is seeded.
"""

import argparse
import os
import re
from pathlib import Path

from measurement import normalize_rows, print_header, print_row  # isort: skip
import numpy as np

from gaitsdk import Embedder, GaitError, Gallery, UnusableWalk, read_walks
from gaitsdk.embedding_files import read_embeddings
from gaitsdk.evaluation.metrics import UNRANKED, Metrics, Predictions

# Each pair is the number of identities and the maximum number of samples for each.
GALLERY_SHAPES = ((5, 5), (20, 3), (20, 10), (100, 5))
GALLERY_COUNT, PROBES_PER_CLASS = 50, 40
MAX_ENROLLED_FRACTION, MIN_IDENTITY_COUNT = 2 / 3, 4
FNIR_OPERATING_FPIR = 0.05
STREAM_COUNT, STREAM_IDENTITY_COUNT, MAX_STREAM_SAMPLES_PER_IDENTITY = 20, 30, 8
MIN_ORACLE_PRECISION, ORACLE_THRESHOLD_COUNT = 0.85, 200
POSE_ENROLLED_FRACTION, POSE_GALLERIES_PER_RECORDING = 0.6, 25
NO_IDENTITY = -1


class LabelledEmbeddings:
    """Embeddings with identities numbered from 0, and the row indices of each identity."""

    def __init__(self, embeddings, identities, recordings):
        self.embeddings, self.recordings = np.asarray(embeddings), np.asarray(recordings)
        self.identities = np.unique(identities, return_inverse=True)[1]
        self.identity_count = self.identities.max(initial=-1) + 1
        self.rows_by_identity = [np.flatnonzero(self.identities == i) for i in range(self.identity_count)]

    def split_identity(self, identity, rng):
        """Return shuffled gallery rows and probe rows: one recording, or a quarter of the only one."""
        rows = rng.permutation(self.rows_by_identity[identity])
        is_probe = self.recordings[rows] == self.recordings[rows[0]]
        if is_probe.all():
            is_probe[max(1, len(rows) // 4) :] = False
        return rows[~is_probe], rows[is_probe]

    def draw_trial(self, identity_count, max_sample_count, rng):
        """Return the rows of a gallery, and of equally many mated and non-mated probes."""
        eligible = [i for i in rng.permutation(self.identity_count) if len(self.rows_by_identity[i]) > 1]
        enrolled = eligible[: min(identity_count, int(MAX_ENROLLED_FRACTION * self.identity_count))]
        gallery_rows, held_out_rows = zip(*(self.split_identity(i, rng) for i in enrolled), strict=True)
        mated_rows = [
            rng.choice(held_out_rows[i]) for i in rng.integers(len(enrolled), size=PROBES_PER_CLASS)
        ]
        non_mated_rows = rng.choice(np.flatnonzero(~np.isin(self.identities, enrolled)), PROBES_PER_CLASS)
        return np.concatenate([rows[:max_sample_count] for rows in gallery_rows]), np.r_[
            mated_rows, non_mated_rows
        ]


def run_trial(data, gallery_rows, probe_rows):
    """Return named arrays with one value for each probe, from a gallery and from two cosine baselines."""
    samples, identities = data.embeddings[gallery_rows], data.identities[gallery_rows]
    probes, expected = data.embeddings[probe_rows], data.identities[probe_rows]
    gallery = Gallery()
    gallery.add(samples, identities)
    decisions = gallery.identify_many(probes, threads=1)
    predicted = np.array([int(decision.identity or NO_IDENTITY) for decision in decisions])
    columns = {
        "is_mated": np.isin(expected, identities),
        "is_known": predicted != NO_IDENTITY,
        "is_identified": predicted == expected,
        "model_score": np.array([decision.probability for decision in decisions]),
        "model_is_correct": np.array([int(d.candidates[0].identity) for d in decisions]) == expected,
    }
    samples, enrolled = normalize_rows(samples), np.unique(identities)
    means = normalize_rows((enrolled[:, None] == identities) @ samples)
    for method, references, labels in (("sample", samples, identities), ("mean", means, enrolled)):
        cosines = normalize_rows(probes) @ references.T
        columns[f"{method}_score"] = cosines.max(axis=1)
        columns[f"{method}_is_correct"] = labels[cosines.argmax(axis=1)] == expected
    return columns


def summarize_trials(trials):
    """Pool the probes. Return MCC, oracle MCC, FNIR, oracle FNIR, FPIR and the identification rate."""
    columns = {name: np.concatenate([trial[name] for trial in trials]) for name in trials[0]}
    is_mated = columns["is_mated"]

    def compute_mcc_and_fnir(method, threshold=None):
        scores, ranks = columns[f"{method}_score"], np.where(columns[f"{method}_is_correct"], 1, UNRANKED)
        if threshold is None:
            threshold = Metrics(is_mated, Predictions(scores, is_mated, ranks)).find_oracle_threshold()
        metrics = Metrics(is_mated, Predictions(scores, scores >= threshold, ranks))
        summary = metrics.compute_summary(fpirs=[FNIR_OPERATING_FPIR])
        return summary["mcc"], summary[f"fnir_at_{FNIR_OPERATING_FPIR:g}"]

    mcc, fnir = compute_mcc_and_fnir("model", 0.5)
    oracle_mccs, oracle_fnirs = zip(*map(compute_mcc_and_fnir, ("sample", "mean")), strict=True)
    fpir, identification_rate = (
        columns["is_known"][~is_mated].mean(),
        columns["is_identified"][is_mated].mean(),
    )
    return mcc, max(oracle_mccs), fnir, min(oracle_fnirs), fpir, identification_rate


def measure_decisions(data):
    """The oracle threshold is chosen for each gallery shape, and the shapes are averaged."""
    rng = np.random.default_rng(0)
    summaries = [
        summarize_trials([run_trial(data, *data.draw_trial(*shape, rng)) for _ in range(GALLERY_COUNT)])
        for shape in GALLERY_SHAPES
    ]
    return np.mean(summaries, axis=0)


def compute_b_cubed(identities, clusters):
    """Return B-cubed F and precision, from the contingency table of two labellings."""
    counts = np.zeros((identities.max() + 1, clusters.max() + 1))
    np.add.at(counts, (identities, clusters), 1)
    overlaps = counts[identities, clusters]
    precision = np.mean(overlaps / counts.sum(axis=0)[clusters])
    recall = np.mean(overlaps / counts.sum(axis=1)[identities])
    return 2 / (1 / precision + 1 / recall), precision


def cluster_with_gallery(embeddings):
    """Return a cluster index for each row. A sample that stays unsure is a cluster of its own."""
    gallery = Gallery()
    sample_ids = [gallery.enroll(embedding).sample_id for embedding in embeddings]
    gallery.resolve()
    labels = [gallery.sample(sample_id).identity or str(sample_id) for sample_id in sample_ids]
    return np.unique(labels, return_inverse=True)[1]


def link_to_earlier_samples(embeddings):
    """Return each row's nearest earlier row and their cosine, which is -inf for the first row."""
    normalized = normalize_rows(embeddings)
    cosines = np.where(np.tri(len(embeddings), k=-1, dtype=bool), normalized @ normalized.T, -np.inf)
    return cosines.argmax(axis=1), cosines.max(axis=1)


def cluster_with_threshold(nearest_rows, cosines, threshold):
    """Keep the links above `threshold`, and return each row's root."""
    roots = np.where(cosines > threshold, nearest_rows, np.arange(len(cosines)))
    while (roots != roots[roots]).any():
        roots = roots[roots]
    return roots


def measure_streams(data):
    """Return the gallery's B-cubed F, the oracle threshold's, and the gallery's precision."""
    rng, streams = np.random.default_rng(0), []
    for _ in range(STREAM_COUNT):
        rows = [
            rng.permutation(data.rows_by_identity[identity])[:MAX_STREAM_SAMPLES_PER_IDENTITY]
            for identity in rng.permutation(data.identity_count)[:STREAM_IDENTITY_COUNT]
        ]
        streams.append(rng.permutation(np.concatenate(rows)))
    links = [link_to_earlier_samples(data.embeddings[rows]) for rows in streams]
    link_cosines = np.concatenate([cosines[1:] for _, cosines in links])

    def compute_mean_scores(clusterings):
        pairs = zip(streams, clusterings, strict=True)
        return np.mean([compute_b_cubed(data.identities[rows], clusters) for rows, clusters in pairs], axis=0)

    f_score, precision = compute_mean_scores(cluster_with_gallery(data.embeddings[rows]) for rows in streams)
    threshold_scores = [
        compute_mean_scores(cluster_with_threshold(*link, threshold) for link in links)
        for threshold in np.quantile(link_cosines, np.linspace(0, 1, ORACLE_THRESHOLD_COUNT))
    ]
    return f_score, max(f for f, p in threshold_scores if p >= MIN_ORACLE_PRECISION), precision


def report_embedding_sets(directory, measure_set, column_names):
    paths, rows = sorted((directory / "embeddings").glob("*.npz")), []
    if not paths:
        print(f"Skipped: {directory / 'embeddings'} has no .npz files.")
        return
    print_header("Embeddings", *column_names)
    for path in paths:
        embedding_set = read_embeddings(path)
        data = LabelledEmbeddings(embedding_set.embeddings, embedding_set.identity, embedding_set.recording)
        if sum(len(identity_rows) > 1 for identity_rows in data.rows_by_identity) < MIN_IDENTITY_COUNT:
            raise SystemExit(f"{path} needs at least {MIN_IDENTITY_COUNT} identities with two or more rows.")
        rows.append(measure_set(data))
        print_row(path.stem, *(f"{value:.3f}" for value in rows[-1]))
    print_row("Mean", *(f"{value:.3f}" for value in np.mean(rows, axis=0)))


def report_decisions(directory):
    fnir_name = f"FNIR at {FNIR_OPERATING_FPIR:.0%} FPIR"
    column_names = ("MCC", "Oracle MCC", fnir_name, "Oracle FNIR", "FPIR", "Identification rate")
    report_embedding_sets(directory, measure_decisions, column_names)


def report_streams(directory):
    report_embedding_sets(directory, measure_streams, ("B-cubed F", "Oracle B-cubed F", "Precision"))


def embed_psymo_files(paths):
    """Embed each file's main walk, omitting unusable ones. A recording is one round trip."""
    embedder, rows = Embedder(), []
    for path in paths:
        identity, _viewpoint, _direction, run, variation = re.split("[:_]", path.stem)
        try:
            rows.append((embedder.embed(read_walks(path)[0]), identity, f"{variation}-{run}"))
        except UnusableWalk:
            continue
    return LabelledEmbeddings(*zip(*rows, strict=True))


def report_poses(directory):
    """Each round trip probes a gallery of the others. An unusable file counts as a rank-1 miss."""
    paths = sorted((directory / "walks" / "psymo").rglob("*[:_]*.json"))
    if not paths:
        print(f"Skipped: {directory / 'walks' / 'psymo'} has no pose files.")
        return
    data, rng = embed_psymo_files(paths), np.random.default_rng(0)
    enrolled_count = round(POSE_ENROLLED_FRACTION * data.identity_count)
    correct_count, trials = 0, []
    for recording in np.unique(data.recordings):
        is_probe = data.recordings == recording
        correct_count += run_trial(data, ~is_probe, is_probe)["model_is_correct"].sum()
        for _ in range(POSE_GALLERIES_PER_RECORDING):
            is_enrolled = np.isin(data.identities, rng.permutation(data.identity_count)[:enrolled_count])
            trials.append(run_trial(data, is_enrolled & ~is_probe, is_probe))
    mcc, oracle_mcc, _, _, fpir, identification_rate = summarize_trials(trials)
    print_header("Pose files", "Unusable", "Rank-1", "MCC", "Oracle MCC", "FPIR", "Identification rate")
    print_row(
        f"PsyMo: {len(paths)} files, {data.identity_count} people",
        len(paths) - len(data.embeddings),
        *(f"{v:.3f}" for v in (correct_count / len(paths), mcc, oracle_mcc, fpir, identification_rate)),
    )


REPORTS = {"decisions": report_decisions, "streams": report_streams, "poses": report_poses}


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("directory", nargs="?", type=Path, default=os.environ.get("GAITSDK_DATA") or None)
    parser.add_argument("--parts", nargs="+", choices=REPORTS, default=list(REPORTS))
    arguments = parser.parse_args()
    if arguments.directory is None or not arguments.directory.is_dir():
        parser.error("Pass an existing data directory, or set GAITSDK_DATA to one.")
    try:
        for part in arguments.parts:
            REPORTS[part](arguments.directory)
    except GaitError as error:
        raise SystemExit(str(error)) from None


if __name__ == "__main__":
    main()
