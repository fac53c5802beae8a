"""Time the gallery beside faiss, hnswlib and usearch, and beside the paper's model on the fastest of them.

Needs the [bench] extra. A workload is SAMPLES[,PER_IDENTITY[,DIMENSION[,RANK]]] of simulated embeddings,
or an .npz file. Peers are tuned to the gallery's recall of the 16 nearest samples, up to 0.99.
"""

import argparse

import measurement  # isort: skip
import numpy as np
import peers
from measurement import measure_microseconds_per_item, measure_seconds, print_header, print_row

from gaitsdk import Gallery, _core

BATCH_SIZE = 4096


def measure_workload(workload, peer_names):
    samples, identities, probes = workload[1:]
    exact_ids = peers.build_faiss_flat(samples).search(probes)
    gallery = Gallery()
    build_seconds = measure_seconds(gallery.add, samples, identities)
    recall = peers.compute_recall(
        [gallery.search(probe, peers.K).sample_ids - 1 for probe in probes], exact_ids
    )
    build_seconds_by_peer = dict(
        peers.build_tuned_peers(peer_names, samples, probes, exact_ids, min(recall, 0.99))
    )
    rows = list(probes[:, None])
    fastest = list(build_seconds_by_peer)[
        measure_microseconds_per_item([peer.search for peer in build_seconds_by_peer], rows[:50], 3).argmin()
    ]
    reference = peers.build_reference_pipeline(fastest.search, samples, identities)

    identify_time, search_time = measure_microseconds_per_item(
        [gallery.identify, lambda probe: gallery.search(probe, peers.K)], list(probes)
    )
    reference_time, peer_time = measure_microseconds_per_item([reference, fastest.search], rows)
    batch = np.resize(probes, (BATCH_SIZE, probes.shape[1]))
    batch_functions = [
        lambda matrix: gallery.identify_many(matrix, threads=1),
        lambda matrix: gallery.identify_many(matrix, threads=2),
        lambda matrix: [reference(part) for part in np.split(matrix[: BATCH_SIZE // 4], 16)],
    ]
    batch_times = measure_microseconds_per_item(batch_functions, [batch], 3)
    one_core, two_cores, reference_batch_time = batch_times / [BATCH_SIZE, BATCH_SIZE, BATCH_SIZE // 4]
    build_speed_up = {
        peer.name: f"{peer_seconds / build_seconds:.1f}x"
        for peer, peer_seconds in build_seconds_by_peer.items()
    }.get("hnswlib", "")
    print_row(
        workload.label,
        f"{identify_time:.1f} / {reference_time:.0f} = **{reference_time / identify_time:.1f}x**",
        f"{search_time:.1f} / {peer_time:.1f} = **{peer_time / search_time:.1f}x**",
        f"{fastest.name}, {recall:.3f}",
        f"{one_core:.1f} / {reference_batch_time:.0f} = **{reference_batch_time / one_core:.1f}x**",
        f"{one_core / two_cores:.2f}x",
        build_speed_up,
    )
    return len(samples), identify_time, reference_time, search_time, peer_time


def plot_latency(results, path):
    from matplotlib.figure import Figure

    sizes, *times = np.array(results).T
    labels = ["identify", "the reference pipeline", "search", "the fastest peer's search"]
    figure = Figure(figsize=(6.5, 4), layout="constrained")
    axes = figure.subplots()
    for values, label, style in zip(times, labels, ["C0-o", "C1-o", "C0--s", "C1--s"], strict=True):
        axes.loglog(sizes, values, style, label=label)
    axes.set(xlabel="Samples in the gallery", ylabel="Microseconds per call")
    axes.grid(alpha=0.3, which="both")
    axes.legend()
    figure.savefig(path, dpi=110)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=["100", "1000", "10000", "100000"])
    parser.add_argument("--peers", nargs="+", choices=peers.PEER_BUILDERS, default=list(peers.PEER_BUILDERS))
    parser.add_argument("--simd", choices=_core.list_simd_variants(), default=_core.get_simd_variant())
    parser.add_argument("--plot", help="a .png of time against size")
    arguments = parser.parse_args()
    _core.use_simd_variant(arguments.simd)
    Gallery().add([1, 0], "loads the model")
    print("Microseconds per probe, gaitsdk / peer.")
    print_header(
        "Samples", "`identify`", "`search`", "Peer, recall", "`identify_many`", "Second core", "`add`"
    )
    results = []
    for specification in arguments.workloads:
        workload = (
            measurement.load_workload(specification)
            if specification.endswith(".npz")
            else measurement.simulate_workload(*map(int, specification.split(",")))
        )
        results.append(measure_workload(workload, arguments.peers))
    if arguments.plot:
        plot_latency(results, arguments.plot)


if __name__ == "__main__":
    main()
