"""`bundle --redact` on the results of made-up hosts: python -m benchmarks.redact_scale [HOSTS ...]

Each host has an 8-GPU matrix, with its own name, serial numbers and UUIDs. The time is linear if
the speed stays the same as hosts are added. Exits 1 if a name is left.
"""

import argparse
import json
import random
import re
import sys
import time
import uuid

from nvlinkmon.tools.bundle.redact import Redactor
from tests.unit.bwtest.compare.made_up import matrix

GPUS = 8


def saved_result(host: str, rng: random.Random, secrets: set[str]) -> str:
    document = matrix(host, lambda *_: rng.gauss(1, 0.01), GPUS)
    secrets.add(host)
    for gpu in document["provenance"]["gpus"]:
        gpu["serial"] = str(rng.randrange(10**12, 10**13))
        gpu["uuid"] = f"GPU-{uuid.UUID(int=rng.getrandbits(128))}"
        secrets |= {gpu["serial"], gpu["uuid"]}
    return json.dumps(document, indent=2)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("hosts", type=int, nargs="*", default=[10, 100, 1000])
    rng, leaks = random.Random(1), 0
    counts = parser.parse_args().hosts
    print("| hosts | MB | seconds of CPU | MB/s |\n|--:|--:|--:|--:|")
    for count in counts:
        secrets: set[str] = set()
        texts = [saved_result(f"node{number:04}", rng, secrets) for number in range(count)]
        start = time.process_time()
        redactor = Redactor([], texts)
        redacted = [redactor.text(text) for text in texts]
        seconds, megabytes = time.process_time() - start, sum(map(len, texts)) / 1e6
        print(f"| {count} | {megabytes:.1f} | {seconds:.2f} | {megabytes / seconds:.2f} |")
        leaks += sum(len(secrets.intersection(re.findall(r"[\w-]+", text))) for text in redacted)
    return 1 if leaks else 0


if __name__ == "__main__":
    sys.exit(main())
