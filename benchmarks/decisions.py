"""Error rates on simulated identities, from a generator that the default model was not trained on.

Usage: python benchmarks/decisions.py [rates] [labels] [drift] [sites]
"""

import sys

from measurement import EmbeddingGenerator, print_header, print_row, normalize_rows  # isort: skip
import numpy as np

from gaitsdk import BackgroundModel, Gallery

SAMPLES_PER_IDENTITY = 3
# Identity count, noise, and the number of galleries to pool. Larger galleries get less noise.
GALLERY_CONFIGURATIONS = [
    (2, 0.8, 400),
    (5, 0.8, 200),
    (20, 0.8, 100),
    (100, 0.8, 40),
    (1000, 0.7, 4),
    (10_000, 0.6, 1),
    (100_000, 0.5, 1),
]


def find_best_matches(probes, vectors):
    """Return each probe's maximum cosine, and the index of that row of `vectors`."""
    cosine_blocks = (probes[start : start + 200] @ vectors.T for start in range(0, len(probes), 200))
    matches = [(block.max(axis=1), block.argmax(axis=1)) for block in cosine_blocks]
    return tuple(map(np.concatenate, zip(*matches, strict=True)))


def build_trial(identity_count, noise, mated_count, non_mated_count, seed):
    """Return a gallery, probes, their identities, and the cosine matches to samples and to means."""
    generator = EmbeddingGenerator(identity_count + non_mated_count, 128, 48, noise, seed)
    identities = np.repeat(np.arange(identity_count), SAMPLES_PER_IDENTITY)
    samples, gallery = normalize_rows(generator.draw(identities)), Gallery()
    gallery.add(samples, identities)
    probe_identities = np.r_[
        generator.rng.integers(identity_count, size=mated_count), identity_count + np.arange(non_mated_count)
    ]
    probes = normalize_rows(generator.draw(probe_identities))
    cosine, row = find_best_matches(probes, samples)
    mean_matches = find_best_matches(
        probes, normalize_rows(samples.reshape(identity_count, SAMPLES_PER_IDENTITY, -1).sum(axis=1))
    )
    return gallery, probes, probe_identities, [(cosine, identities[row]), mean_matches]


def measure_error_rates():
    print_header("Identities", "`target_fpir`", "FPIR", "FNIR", "Oracle FNIR at that FPIR")
    for identity_count, noise, gallery_count in GALLERY_CONFIGURATIONS:
        mated_count, non_mated_count = 4000 // gallery_count, 20_000 // gallery_count
        is_correct, is_false_positive = {0.01: [], 0.001: []}, {0.01: [], 0.001: []}
        scores, baseline_is_correct = [], []
        for seed in range(gallery_count):
            gallery, probes, probe_identities, baselines = build_trial(
                identity_count, noise, mated_count, non_mated_count, seed
            )
            for fpir in is_false_positive:
                decisions = gallery.identify_many(probes, target_fpir=fpir)
                predicted = np.array([int(decision.identity or -1) for decision in decisions])
                is_correct[fpir].append((predicted == probe_identities)[:mated_count])
                is_false_positive[fpir].append(predicted[mated_count:] >= 0)
            scores.append([score for score, _ in baselines])
            baseline_is_correct.append([identity == probe_identities for _, identity in baselines])
        scores, baseline_is_correct = np.array(scores), np.array(baseline_is_correct)
        for fpir in is_false_positive:
            measured_fpir = np.mean(is_false_positive[fpir])
            thresholds = np.quantile(scores[..., mated_count:], 1 - measured_fpir, axis=(0, 2))
            is_identified = (scores > thresholds[:, None]) & baseline_is_correct
            oracle_fnir = 1 - is_identified[..., :mated_count].mean(axis=(0, 2)).max()
            print_row(
                f"{identity_count:,}",
                fpir,
                f"{measured_fpir:.4f}",
                f"{1 - np.mean(is_correct[fpir]):.3f}",
                f"{oracle_fnir:.3f}",
            )


def measure_label_noise():
    print_header("Identities x samples", "MCC", "With 5% of labels wrong")
    for identity_count, samples_per_identity in [(20, 4), (20, 10), (100, 5), (1000, 5)]:
        predictions_by_noise = {0: [], 0.05: []}
        for seed in range(4000 // identity_count):
            generator = EmbeddingGenerator(identity_count + 50, 128, 48, 0.8, seed)
            identities = np.repeat(np.arange(identity_count), samples_per_identity)
            samples = generator.draw(identities)
            probes = generator.draw(
                np.r_[generator.rng.integers(identity_count, size=50), identity_count + np.arange(50)]
            )
            for noise_fraction, predictions in predictions_by_noise.items():
                is_mislabelled, gallery = generator.rng.random(len(identities)) < noise_fraction, Gallery()
                label_offsets = is_mislabelled * generator.rng.integers(1, identity_count, len(identities))
                gallery.add(samples, (identities + label_offsets) % identity_count)
                predictions += [decision.probability >= 0.5 for decision in gallery.identify_many(probes)]
        is_mated = np.arange(len(predictions_by_noise[0])) % 100 < 50
        print_row(
            f"{identity_count} x {samples_per_identity}",
            *(
                f"{np.corrcoef(is_mated, predictions)[0, 1]:.3f}"
                for predictions in predictions_by_noise.values()
            ),
        )


def measure_drift(identity_count=1000, enrollment_count=100_000, drift_step=0.06):
    """Identities first appear during the first half, and each drifts by a random step per enrollment."""
    print_header(
        "Enrollments", "People seen", "Identities", "Identified", "Misidentified", "Purity", "Unsure"
    )
    generator = EmbeddingGenerator(identity_count, 128, 48, noise=0.5)
    gallery, seen_identities = Gallery(), set()
    majority_identities, identity_by_sample_id = {}, {}
    for completed_count in range(10_000, enrollment_count + 1, 10_000):
        outcomes = []
        active_count = min(identity_count, 2 * identity_count * completed_count // enrollment_count)
        for identity in generator.rng.integers(active_count, size=10_000).tolist():
            displacement = generator.rng.standard_normal(generator.centres.shape[1], np.float32)
            generator.centres[identity] *= (1 - drift_step**2) ** 0.5
            generator.centres[identity] += drift_step * displacement
            decision = gallery.enroll(generator.draw(identity))
            identity_by_sample_id[decision.sample_id] = identity
            majority_identity = majority_identities.setdefault(decision.identity, identity)
            if identity in seen_identities:
                outcomes.append((decision.status == "known") * (1 if majority_identity == identity else -1))
            seen_identities.add(identity)
        gallery.resolve()
        clusters = {
            name: [identity_by_sample_id[sample.id] for sample in gallery.samples(name)]
            for name in gallery.identities()
        }
        majority_identities = {name: np.bincount(cluster).argmax() for name, cluster in clusters.items()}
        majority_count = sum(cluster.count(majority_identities[name]) for name, cluster in clusters.items())
        purity = majority_count / sum(map(len, clusters.values()))
        identification_rate, misidentification_rate = (
            f"{np.mean(np.equal(outcomes, value)):.4f}" for value in (1, -1)
        )
        print_row(
            f"{completed_count:,}",
            len(seen_identities),
            len(gallery),
            identification_rate,
            misidentification_rate,
            f"{purity:.4f}",
            len(gallery.unsure()),
        )


def measure_sites(trial_count=40, noise=0.8):
    """Identities have three samples each. An offset is as long as an embedding."""
    print_header("Scenario", "FPIR", "Identification rate")
    # Identity count, background, offset of all samples, offset of the probes, probe size, source.
    scenarios = {
        "1 identity": (1, False, 0, 0, 1, False),
        "1 identity, background": (1, True, 0, 0, 1, False),
        "1 identity in a cone": (1, False, 3, 0, 1, False),
        "1 identity in a cone, background": (1, True, 3, 0, 1, False),
        "30 identities": (30, False, 0, 0, 1, False),
        "30 identities, groups of 3": (30, False, 0, 0, 3, False),
        "30 identities, second camera": (30, False, 0, 1, 1, False),
        "30 identities, second camera, `source`": (30, False, 0, 1, 1, True),
    }
    for title, (identity_count, has_background, cone, shift, group_size, has_source) in scenarios.items():
        false_positives, hits = [], []
        for seed in range(trial_count):
            generator = EmbeddingGenerator(identity_count + 130, 128, 48, noise, seed)
            axis, offset = generator.rng.standard_normal((2, 128), np.float32)
            labels = np.repeat(np.arange(identity_count + 50, identity_count + 130), 4)
            background = (
                BackgroundModel.fit(generator.draw(labels) + cone * axis, labels) if has_background else None
            )
            gallery, labels = Gallery(background=background), np.repeat(np.arange(identity_count), 3)
            gallery.add(generator.draw(labels) + cone * axis, labels, source="a" if has_source else None)
            source = "b" if has_source else None
            # At a second camera the strangers are enrolled, since a stored one could attract the others.
            decide = gallery.enroll_group if shift else gallery.identify_group
            for label in range(identity_count, identity_count + 50):
                probe = generator.draw([label] * group_size) + cone * axis + shift * offset
                false_positives.append(decide(probe, source=source).status == "known")
            for label in np.arange(30) % identity_count:
                probe = generator.draw([label] * group_size) + cone * axis + shift * offset
                hits.append(gallery.identify_group(probe, source=source).identity == str(label))
        print_row(title, f"{np.mean(false_positives):.3f}", f"{np.mean(hits):.2f}")


PARTS = {
    "rates": measure_error_rates,
    "labels": measure_label_noise,
    "drift": measure_drift,
    "sites": measure_sites,
}

if __name__ == "__main__":
    for part in sys.argv[1:] or PARTS:
        PARTS[part]()
