"""ministack on loopback, and an environment that can reach nothing else."""

import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from e2e.processes import CheckFailed, running, wait_for

_LOOPBACK = "127.0.0.1"
_LAUNCHER = Path(__file__).with_name("ministack_launcher.py")
LEAN_CALLS = "lean-calls.txt"  # in the work folder


@contextmanager
def ministack(python: Path, work: Path) -> Iterator[dict[str, str]]:
    """Yields the variables that point an AWS client at it."""
    with socket.socket() as probe:
        probe.bind((_LOOPBACK, 0))
        port = probe.getsockname()[1]
    aws = {
        "AWS_ENDPOINT_URL": f"http://{_LOOPBACK}:{port}",
        "AWS_ACCESS_KEY_ID": "testing",
        "AWS_SECRET_ACCESS_KEY": "testing",
        "AWS_REGION": "us-east-1",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
    }
    (scratch := work / "ministack").mkdir()
    settings = {
        "BIND_HOST": _LOOPBACK,
        "MINISTACK_HOST": _LOOPBACK,
        "GATEWAY_PORT": str(port),
        "SFTP_ENABLED": "0",
        "IOT_MTLS_ENABLED": "0",
        "DOCKER_HOST": f"unix://{scratch}/no-docker.sock",
        "LEAN_CALLS": str(work / LEAN_CALLS),
        "TMPDIR": str(scratch),
    }
    with running([python, "-P", _LAUNCHER], aws | settings, work / "ministack.log", scratch) as process:

        def listening() -> bool:
            if process.poll() is not None:
                raise CheckFailed("ministack exited as it started")
            with socket.socket() as client:
                return client.connect_ex((_LOOPBACK, port)) == 0

        wait_for("ministack to listen", listening, 60)
        yield aws
