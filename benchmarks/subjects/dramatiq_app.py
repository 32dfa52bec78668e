"""Dramatiq on SQS. `python -m benchmarks.subjects.dramatiq_app N` prints N messages as it would send them.

dramatiq-sqs caps the prefetch at 10, whatever `dramatiq_queue_prefetch` says, so there is none to tune.
"""

import base64
import os
import sys

import dramatiq
from botocore.config import Config
from dramatiq.middleware import Retries
from dramatiq_sqs import SQSBroker

from benchmarks.subjects.job import CLIENT_OPTIONS, payload, work

dramatiq.set_broker(
    SQSBroker(
        middleware=[Retries()],  # only what redelivery needs ("Customizing Middleware", in the user guide)
        endpoint_url=os.environ["AWS_ENDPOINT_URL"],  # dramatiq-sqs's README
        config=Config(**CLIENT_OPTIONS),  # other options go to boto3 (SQSBroker's docstring)
    )
)


@dramatiq.actor(queue_name="jobs")
def handle(number: int, order_id: str, note: str) -> None:
    work(number)


if __name__ == "__main__":
    for number in range(int(sys.argv[1])):
        print(base64.b64encode(handle.message(**payload(number)).encode()).decode())
