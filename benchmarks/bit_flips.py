"""Check that no single-bit flip changes a gallery without a StoreError, and that repair keeps every sample.

    python benchmarks/bit_flips.py --flips 10000

The gallery holds simulated samples, with merges, moves, metadata, sources, erasures and attachments.
"""

import argparse
import faulthandler
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support.corrupt_galleries import choose_bit_indices, create_gallery, dump_gallery, run_flip_trial

TRIAL_TIMEOUT_SECONDS = 300


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--flips", type=int, default=10_000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--repair-all", action="store_true", help="also check and repair harmless flips")
    arguments = parser.parse_args()
    outcomes: Counter[str] = Counter()
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory) / "original.gallery"
        create_gallery(path)
        expected, image = dump_gallery(path), path.read_bytes()
        for bit_index in choose_bit_indices(image, arguments.flips, arguments.seed):
            faulthandler.dump_traceback_later(TRIAL_TIMEOUT_SECONDS, exit=True)
            try:
                outcomes += run_flip_trial(
                    image, expected, bit_index, path.parent, repair_all=arguments.repair_all
                )
            except Exception as error:
                outcomes["FAILED"] += 1
                print(f"byte {bit_index // 8}, bit {bit_index % 8}: {error!r}", flush=True)
    print(f"{arguments.flips:,} flips in {len(image):,} bytes with {len(expected.samples)} samples")
    for outcome, count in outcomes.most_common():
        print(f"{count:8,} {outcome}")
    print(f"{time.process_time():.0f} CPU-seconds")
    sys.exit(bool(outcomes["FAILED"]))


if __name__ == "__main__":
    main()
