"""Time every operation at increasing gallery sizes, and measure tail latency, memory and start-up.

Usage: python benchmarks/growth.py [operations] [stalls] [memory] [startup]
Memory is read from /proc, so that part needs Linux; it also needs hnswlib.
"""

import subprocess
import sys
import time
from pathlib import Path

from measurement import (
    EmbeddingGenerator,
    measure_microseconds_per_item,
    measure_seconds,
    print_header,
    print_row,
    simulate_workload,
)

# isort: split
import numpy as np

from gaitsdk import Gallery

MILLION = 1_000_000


def time_operations(sample_count):
    _, samples, identities, probes = simulate_workload(sample_count)
    gallery, rows = Gallery(), list(probes)
    microseconds = {
        "bulk `add`, per sample": measure_seconds(gallery.add, samples, identities) / sample_count * 1e6
    }
    read_operations = {
        "`identify`": gallery.identify,
        "`verify`": lambda probe: gallery.verify(probe, 0),
        "`search`": gallery.search,
        "`identify` on float64": lambda probe: gallery.identify(probe.astype(float)),
    }
    microseconds |= zip(
        read_operations, measure_microseconds_per_item(list(read_operations.values()), rows), strict=True
    )
    microseconds["`health`"] = measure_seconds(gallery.health) * 1e6
    microseconds["`enroll`"] = (
        np.median([measure_seconds(gallery.enroll, probe) for probe in rows[:100]]) * 1e6
    )
    microseconds["`enroll_many`, per sample"] = measure_seconds(gallery.enroll_many, probes[100:200]) * 1e4
    microseconds["`add`"] = (
        np.median([measure_seconds(gallery.add, sample, "one more") for sample in samples[:20]]) * 1e6
    )
    microseconds["`resolve`"] = measure_seconds(gallery.resolve) * 1e6
    microseconds["`merge`"] = (
        np.median([measure_seconds(gallery.merge, identity, 0) for identity in (1, 2, 3)]) * 1e6
    )
    microseconds["`remove`"] = (
        np.median([measure_seconds(gallery.remove, identity) for identity in (4, 5, 6)]) * 1e6
    )
    return microseconds


def report_operations(sample_counts=(100, 1000, 10_000, 100_000, MILLION)):
    columns = [time_operations(sample_count) for sample_count in sample_counts]
    print_header("Microseconds", *(f"{sample_count:,} samples" for sample_count in sample_counts))
    for name in columns[0]:
        print_row(name, *(f"{column[name]:,.0f}" for column in columns))


def report_latency(sample_count=MILLION):
    """Time each `enroll` call. Every tenth probe is non-mated. CPU time leaves out other processes' load."""
    generator = EmbeddingGenerator(sample_count // 10 + 1, 128, 40, noise=0.35)
    gallery, times = Gallery(), np.empty(sample_count)
    Gallery().enroll([1, 0])  # Loads the model.
    for chunk_start in range(0, sample_count, 10_000):
        call_indices = np.arange(chunk_start, chunk_start + 10_000)
        identities = np.where(
            call_indices % 10, generator.rng.integers(call_indices // 10 + 1), call_indices // 10
        )
        for call_index, embedding in zip(call_indices.tolist(), generator.draw(identities), strict=True):
            start_time = time.thread_time()
            gallery.enroll(embedding)
            times[call_index] = time.thread_time() - start_time
    print_header("`enroll` at", "Median (us)", "99th percentile (us)", "Ratio", "Maximum (ms)")
    for low, high in [(1, 1000), (1000, 10_000), (10_000, 100_000), (100_000, MILLION)]:
        if high > sample_count:
            break
        median, percentile_99, maximum = np.percentile(times[low:high], [50, 99, 100]) * 1e6
        print_row(
            f"{low:,} to {high:,}",
            f"{median:.0f}",
            f"{percentile_99:.0f}",
            f"{percentile_99 / median:.1f}",
            f"{maximum / 1e3:.0f}",
        )


def run_in_subprocess(code):
    start_time = time.perf_counter()
    result = subprocess.run(
        [sys.executable, "-c", code], cwd=Path(__file__).parent, capture_output=True, check=True
    )
    return time.perf_counter() - start_time, result.stdout


RESIDENT_MB_EXPRESSION = "int(open('/proc/self/statm').read().split()[1]) * 4096 / 1e6"


def report_memory():
    """hnswlib's memory does not depend on ef_construction, so that is low here to save time."""
    gaitsdk_code = "index = gaitsdk.Gallery(); index.add(samples, identities)"
    hnswlib_code = (
        f"index = hnswlib.Index('ip', 128); index.init_index({MILLION}, 16, 1); index.add_items(samples)"
    )
    print_header("A million samples of 128", "gaitsdk (MB)", "hnswlib (MB)", "Ratio")

    def measure_megabytes(build_code, samples_per_identity):
        setup = (
            "import measurement, gaitsdk, hnswlib; "
            f"_, samples, identities, _ = measurement.simulate_workload({MILLION}, {samples_per_identity})"
        )
        warm_up = "gaitsdk.Gallery().add([1, 0], 'loads the model')"
        return float(
            run_in_subprocess(
                f"{setup}; {warm_up}; before = {RESIDENT_MB_EXPRESSION}; {build_code}; "
                f"print({RESIDENT_MB_EXPRESSION} - before)"
            )[1]
        )

    hnswlib_megabytes = measure_megabytes(hnswlib_code, 10)
    for samples_per_identity in (10, 2):
        gaitsdk_megabytes = measure_megabytes(gaitsdk_code, samples_per_identity)
        print_row(
            f"{samples_per_identity} per identity",
            f"{gaitsdk_megabytes:.0f}",
            f"{hnswlib_megabytes:.0f}",
            f"{gaitsdk_megabytes / hnswlib_megabytes:.2f}",
        )


def report_startup():
    decision_code = (
        "import gaitsdk; g = gaitsdk.Gallery(); g.add([[1, 0], [0, 1]], [1, 2]); g.identify([1, 1])"
    )
    runs = [
        [run_in_subprocess(code)[0] for code in (decision_code, "import numpy, onnxruntime")]
        for _ in range(15)
    ]
    decision_ms, import_ms = np.median(runs, axis=0) * 1e3
    resident = float(run_in_subprocess(f"{decision_code}; print({RESIDENT_MB_EXPRESSION})")[1])
    print_header("First decision (ms)", "`import numpy, onnxruntime` (ms)", "Ratio", "Resident (MB)")
    print_row(f"{decision_ms:.0f}", f"{import_ms:.0f}", f"{decision_ms / import_ms:.2f}", f"{resident:.0f}")


if __name__ == "__main__":
    parts = {
        "operations": report_operations,
        "stalls": report_latency,
        "memory": report_memory,
        "startup": report_startup,
    }
    for name in sys.argv[1:] or parts:
        parts[name]()
