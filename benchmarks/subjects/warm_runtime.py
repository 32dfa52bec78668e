"""Runs a Lambda handler on each line of standard input, and answers with its result and its time."""

import importlib
import json
import os
import sys
import time


class Context:
    def __init__(self) -> None:
        self._deadline = time.monotonic() + 70

    def get_remaining_time_in_millis(self) -> int:
        return int(1000 * (self._deadline - time.monotonic()))


def main(entry: str) -> None:
    module, _, name = entry.rpartition(".")
    handler = getattr(importlib.import_module(module), name)
    for line in sys.stdin:
        event, context = json.loads(line), Context()
        started = time.perf_counter()
        result = handler(event, context)
        answer = json.dumps([time.perf_counter() - started, result])
        os.write(int(os.environ["BENCH_ANSWERS"]), f"{answer}\n".encode())


if __name__ == "__main__":
    main(sys.argv[1])
