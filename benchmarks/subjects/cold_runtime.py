"""Imports one module, as Lambda's init does. Answers with the seconds taken and the clients made."""

import gc
import os
import sys
import time

if __name__ == "__main__":
    module, *folders = sys.argv[1:]
    sys.path[:0] = folders
    started = time.perf_counter()
    __import__(module)
    seconds = time.perf_counter() - started
    gc.unfreeze()  # or get_objects would leave out what the module froze
    client = sys.modules["botocore.client"].BaseClient
    made = sorted(type(each).__name__ for each in gc.get_objects() if issubclass(type(each), client))
    os.write(int(os.environ["BENCH_ANSWERS"]), f"{seconds} {' '.join(made)}\n".encode())
