"""`make e2e`: the CDK CLI deploys the shop to ministack, whose own triggers then run the real Lambdas."""

import argparse
import gzip
import json
import os
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from subprocess import Popen

import boto3

from e2e import gaps
from e2e.emulator import LEAN_CALLS, ministack
from e2e.image import HOST_ARCHITECTURE, Container, unpack_image
from e2e.processes import ROOT, CheckFailed, expect, finish, passed, running, wait_for
from e2e.shop import Shop
from functions import app
from functions.events import PaymentOverdue
from postroom import ops

_STACK = "Shop"
_METERS = "Meters"
_Running = AbstractContextManager[Popen[bytes]]


def deploy(work: Path) -> Container:
    """Deploy the shop and the meters. Returns the image of the shop's worker, unpacked."""
    assembly, meters = work / "cdk.out", work / "meters.out"
    environment = os.environ | {
        "CDK_HOME": str(work / "cdk-home"),
        "CDK_S3_FORCE_PATH_STYLE": "true",
        "CDK_DISABLE_CLI_TELEMETRY": "true",
        "CDK_DISABLE_VERSION_CHECK": "true",
    }

    def cdk(command: str, *arguments: str) -> _Running:
        # Outside the project, bootstrap doesn't synthesize the app too.
        folder = work if command == "bootstrap" else ROOT
        line = ["cdk", command, *arguments, "--no-notices"]
        return running(line, environment, work / f"cdk-{command}.log", folder)

    account = boto3.client("sts").get_caller_identity()["Account"]
    with (
        cdk("synth", "-q", "-o", str(assembly), "-c", f"postroom:architecture={HOST_ARCHITECTURE}") as synth,
        cdk("bootstrap", f"aws://{account}/{os.environ['AWS_REGION']}") as bootstrap,
    ):
        finish(bootstrap, "cdk bootstrap")
        passed("cdk bootstrap")
        finish(synth, "cdk synth")
        passed("cdk synth")
    container = unpack_image(assembly, _STACK, work / "container")
    gaps.drop_image_assets(assembly, _STACK)
    gaps.drop_refused_resources(assembly, _STACK)
    with cdk("deploy", "--app", str(assembly), "--require-approval=never") as deployment:
        with cdk("synth", "-q", "-o", str(meters), "--app", "python -m e2e.meters_stack") as synth:
            finish(synth, "cdk synth of the meters")
        finish(deployment, "cdk deploy")
    gaps.drop_refused_resources(meters, _METERS)
    with cdk("deploy", "--app", str(meters), "--require-approval=never") as deployment:
        finish(deployment, "cdk deploy of the meters")
    passed("cdk deploy")
    return container


@contextmanager
def worker(container: Container, aws: dict[str, str], work: Path) -> Iterator[None]:
    """Run the deployed task definition's command, with its environment, from the image's files."""
    ecs = boto3.client("ecs")
    (arn,) = ecs.list_task_definitions()["taskDefinitionArns"]
    (task,) = ecs.describe_task_definition(taskDefinition=arn)["taskDefinition"]["containerDefinitions"]
    environment = aws | container.environment | {each["name"]: each["value"] for each in task["environment"]}
    environment["TMPDIR"] = str(work / "container")

    def start(command: list[str]) -> _Running:
        return running(command, environment, work / "worker.log", container.folder)

    with start(task["command"]) as process:
        yield
        # From the template, since ministack's task definition forgets the health check.
        with start(container.definition["HealthCheck"]["Command"][1:]) as check:
            finish(check, "the task's health check")
        process.terminate()
        finish(process, "the worker after SIGTERM", container.definition["StopTimeout"])
    passed("the worker was healthy, and stopped cleanly on SIGTERM")


def check_smoke() -> None:
    with Popen([sys.executable, "-m", "e2e.smoke", "--wait=60"]) as smoke:
        finish(smoke, "the smoke test")
    passed("the smoke test")


def check_dead_letter_and_delay(deployment: ops.Deployment) -> None:
    """A declined order is dead-lettered, then cancelled by an event that only the publisher can send."""
    shop = Shop(deployment.manifest)
    shop.table("stock").put_item(Item={"sku": "lamp", "available": 5})
    _, order_id = shop.order("declined", sku="lamp", total="20", card="declined")
    (letter,) = wait_for("a dead letter", lambda: list(ops.dead_letters(deployment, "take_payment")), 60)
    expect("the dead letter's reason", "the card was declined" in letter.reason, True)
    expect("the stock reserved for it", shop.row("stock", sku="lamp")["available"], 4)
    passed("a declined card became a dead letter")

    os.environ.update(deployment.manifest.config.environment())
    with app.transaction() as tx:
        tx.publish(PaymentOverdue(order_id=order_id), delay=10)
    wait_for("the cancellation", lambda: shop.row("orders", id=order_id)["status"] == "cancelled", 150)
    expect("the stock put back", shop.row("stock", sku="lamp")["available"], 5)
    passed("the scheduled publisher sent a delayed event, which cancelled the order")


def check_kinesis(deployment: ops.Deployment) -> None:
    """ministack's own mapping calls the forwarder, and a poison record holds up only its own meter."""
    kinesis = boto3.client("kinesis")
    (stream,) = kinesis.list_streams()["StreamNames"]
    kinesis.put_record(StreamName=stream, PartitionKey="broken", Data=b"\xff is not gzip")
    for meter, units in (("broken", 1), ("sound", 3), ("sound", 4)):
        data = gzip.compress(json.dumps({"meter": meter, "units": units}).encode())
        kinesis.put_record(StreamName=stream, PartitionKey=meter, Data=data)
    totals = boto3.resource("dynamodb").Table(deployment.manifest.config.table("totals"))
    wait_for("the sound meter's total", lambda: {"meter": "sound", "units": 7} in totals.scan()["Items"], 60)
    wait_for("a held record", lambda: ops.status(deployment).handlers[0].held == 1, 60)
    expect(
        "the dead letters' keys",
        [each.key for each in ops.dead_letters(deployment, "add_reading")],
        ["broken"],
    )
    expect("the meters with a total", [each["meter"] for each in totals.scan()["Items"]], ["sound"])
    passed("Kinesis records reached their handler, past a poison record of another key")


def check_lean_client(noted: Path) -> None:
    """These come from Lambdas, since the worker handled one message, and botocore makes each first call."""
    operations = set(noted.read_text().split()) if noted.exists() else set()
    missing = {"BatchGetItem", "PutItem", "TransactWriteItems", "UpdateItem"} - operations
    expect("the operations that no lean client sent", missing, set())
    passed("the consumers and the relay used the lean client")


def run(python: Path, work: Path) -> None:
    with ministack(python, work) as aws:
        for name in [name for name in os.environ if name.startswith(("AWS_", "CDK_", "POSTROOM_WIRING_"))]:
            del os.environ[name]
        os.environ.update(aws)
        container = deploy(work)
        deployment = ops.Deployment.find(app.name, _STACK)
        gaps.make_fifo(deployment.manifest.config.topic)
        with worker(container, aws, work):
            check_smoke()
        check_kinesis(ops.Deployment.find("meters", _METERS))
        check_dead_letter_and_delay(deployment)
        check_lean_client(work / LEAN_CALLS)


def memory_folder() -> str | None:
    """Each Lambda unpacks its own copy of the asset, and a slow disk takes minutes to delete them all."""
    with suppress(OSError):
        disk = os.statvfs("/dev/shm")
        if disk.f_bavail * disk.f_frsize > 2 * 2**30 and not disk.f_flag & os.ST_NOEXEC:
            return "/dev/shm"
    return None


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("python", type=Path, help="the Python that has ministack installed")
    python = parser.parse_args().python.absolute()
    work = Path(tempfile.mkdtemp(prefix="postroom-e2e-", dir=memory_folder()))
    try:
        run(python, work)
    except BaseException as error:
        for log in sorted(work.glob("*.log")):
            print(f"\n--- {log}", *log.read_text(errors="replace").splitlines()[-30:], sep="\n")
        if isinstance(error, CheckFailed):
            sys.exit(f"\ne2e failed: {error}")
        raise
    shutil.rmtree(work)


if __name__ == "__main__":
    main()
