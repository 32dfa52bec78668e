"""Taskiq on SQS. `python -m benchmarks.subjects.taskiq_app N` prints N messages as it would send them.

The worker uses uvloop when it is installed, and it is. The broker takes no botocore options, and its
`enable_batching` is for sending only.
"""

import os
import sys

from taskiq_aio_sqs import SQSBroker

from benchmarks.subjects.job import payload, seconds_of, work

broker = SQSBroker(
    "jobs",
    endpoint_url=os.environ["AWS_ENDPOINT_URL"],
    region_name=os.environ["AWS_DEFAULT_REGION"],
    max_number_of_messages=10,  # taskiq-aio-sqs's README, under "Configuration"; the default is 1
    wait_time_seconds=20,
)


def on_a_thread(number: int, order_id: str, note: str) -> None:
    work(number)


async def on_the_loop(number: int, order_id: str, note: str) -> None:
    work(number)


# Whichever is faster. An async task keeps its slot while it is acknowledged, and a pool's thread doesn't.
handle = broker.register_task(on_a_thread if seconds_of(0) else on_the_loop, task_name="handle")

if __name__ == "__main__":
    for number in range(int(sys.argv[1])):
        print(broker.formatter.dumps(handle.kicker()._prepare_message(**payload(number))).message.decode())
