"""`postroom worker` and `postroom relay`: the long-lived processes. They need no extra."""

import argparse
import gc
import os
import signal
import sys
import threading
from collections.abc import Callable
from pathlib import Path

import boto3
from botocore.exceptions import BotoCoreError, ClientError

from postroom.cli.health import health_file
from postroom.cli.hints import with_hint
from postroom.cli.importing import import_app
from postroom.config import env
from postroom.config.manifest import Manifest
from postroom.consume.context import ConsumerContext
from postroom.consume.worker.bootstrap import bare_queue
from postroom.consume.worker.settings import WorkerSettings, queue_is_empty
from postroom.consume.worker.supervisor import run_worker
from postroom.errors import Misconfigured, PostroomError
from postroom.relay.poller import run_publisher
from postroom.runtime import Runtime
from postroom.service.app import declaration_of
from postroom.service.handlers import Declaration, Worker
from postroom.telemetry.logs import logger


def run_process(arguments: list[str]) -> int:
    options = _parser().parse_args(arguments)
    stop = _stop_on_signals()
    try:
        if options.profile or options.region:
            boto3.setup_default_session(profile_name=options.profile, region_name=options.region)
        options.run(declaration_of(import_app(options.app)), options, stop)
    except (PostroomError, BotoCoreError, ClientError) as error:
        text = "".join(each if each.isprintable() else " " for each in with_hint(error))
        print(f"postroom {arguments[0]}: {text}", file=sys.stderr)
        return 1
    return 0


def _worker(declaration: Declaration, options: argparse.Namespace, stop: threading.Event) -> None:
    if (handler := declaration.functions.get(options.name)) is None:
        workers = ", ".join(each.name for each in declaration.handlers.values() if isinstance(each, Worker))
        raise Misconfigured(
            f"service {declaration.name!r} has no worker {options.name!r}; it has: {workers or 'none'}"
        )
    if not isinstance(handler, Worker):
        raise Misconfigured(
            f"{handler.name!r} is a {handler.kind}, which runs on Lambda: declare it with @app.worker"
        )
    context = None
    if options.stack or not (os.environ.get(env.QUEUE_URL) or bare_queue(handler)):
        manifest = _adopt_stack(declaration, options.stack)
        if (deployed := manifest.handlers.get(handler.name)) is None:
            raise Misconfigured(
                f"stack {manifest.config.stack} has no handler {handler.name!r}: deploy it first"
            )
        runtime = Runtime.from_environment(declaration.name, declaration.store)
        context = ConsumerContext(handler, runtime, deployed.queue_url, deployed.dead_letter_url)
    elif os.environ.get(env.HANDLER, handler.name) != handler.name:
        raise Misconfigured(f"this environment is wired to {os.environ[env.HANDLER]!r}, not {handler.name!r}")
    settings = WorkerSettings(
        lease=options.lease,
        # A run that ends with the queue should learn soon that it is empty.
        poll_wait=min(options.poll_wait, 1) if options.until_empty else options.poll_wait,
        stop_timeout=options.stop_timeout,
        max_messages=options.max_messages,
        stop_policy=queue_is_empty if options.until_empty else None,
        health_file=_writable(health_file()),
    )
    logger.info("The worker is starting", handler=handler.name, concurrency=handler.concurrency)
    gc.freeze()  # what the imports made lives for good, and needn't be searched for garbage again
    report = run_worker(handler, settings, stop, context)
    logger.info(
        "The worker has stopped",
        handler=handler.name,
        received=report.received,
        most_held=report.most_in_flight,
    )


def _relay(declaration: Declaration, options: argparse.Namespace, stop: threading.Event) -> None:
    if options.stack or not os.environ.get(env.variable_for(declaration.name)):
        _adopt_stack(declaration, options.stack)
    logger.info("The polling publisher is starting")
    schedules = list(declaration.schedules.values())
    runtime = Runtime.from_environment(declaration.name, declaration.store)
    runtime.clients.use_lean_client()
    run_publisher(runtime, schedules, stop, longest_wait=options.longest_wait)


def _adopt_stack(declaration: Declaration, stack: str | None) -> Manifest:
    """Find the service's stack, and export its configuration as the stack would to its own processes.

    The user's code needs it in the environment, for `app.transaction()` and `table.physical_name`.
    """
    from postroom.ops import Deployment
    from postroom.ops.sql_schema import sql_store

    manifest = Deployment.find(declaration.name, stack=stack, session=boto3.DEFAULT_SESSION).manifest
    os.environ.update(manifest.config.environment())
    if manifest.config.database and env.database_url():
        store = sql_store(Runtime.from_environment(declaration.name, declaration.store))
        logger.info(
            f"{env.DATABASE_URL} overrides the address of the stack's database", using=store.location()
        )
    return manifest


def _writable(path: Path) -> Path | None:
    try:
        path.touch()
    except OSError as error:
        logger.warning("`postroom health` will fail: set POSTROOM_HEALTH_FILE", error_text=str(error))
        return None
    return path


def _stop_on_signals() -> threading.Event:
    stop = threading.Event()

    def on_signal(number: int, frame: object) -> None:
        if number == signal.SIGINT:
            signal.signal(signal.SIGINT, signal.SIG_DFL)  # a second Ctrl-C doesn't wait
        # From another thread, since this one may have been interrupted while it held the event's lock.
        threading.Thread(target=stop.set, daemon=True).start()

    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, on_signal)
    return stop


def _between(least: int, most: int) -> Callable[[str], int]:
    def parse(text: str) -> int:
        if not (text.isdecimal() and least <= int(text) <= most):
            raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from {least} to {most}")
        return int(text)

    return parse


def _parser() -> argparse.ArgumentParser:
    common = argparse.ArgumentParser(add_help=False)
    common.add_argument("--app", metavar="MODULE:ATTR", help="default: [tool.postroom] app in pyproject.toml")
    common.add_argument("--stack", help="the deployed stack, if the service has several")
    common.add_argument("--profile", help="the AWS profile")
    common.add_argument("--region", help="the AWS region")
    parser = argparse.ArgumentParser(prog="postroom")
    commands = parser.add_subparsers(required=True)
    defaults = WorkerSettings()

    worker = commands.add_parser("worker", parents=[common], description="Run an @app.worker.")
    worker.set_defaults(run=_worker)
    worker.add_argument("name", metavar="NAME")
    worker.add_argument("--until-empty", action="store_true", help="exit when the queue has nothing left")
    worker.add_argument("--max-messages", type=_between(1, 10**12), metavar="N", help="exit after N messages")
    for flag, default, least, most, meaning in (
        ("--lease", defaults.lease, 1, 900, "how long a dead worker's messages stay hidden"),
        ("--poll-wait", defaults.poll_wait, 0, 20, "how long a poll waits for messages"),
        ("--stop-timeout", defaults.stop_timeout, 0, 43_200, "how long running jobs get after SIGTERM"),
    ):
        text = f"{meaning} (default {default})"
        worker.add_argument(flag, type=_between(least, most), default=default, metavar="SECONDS", help=text)

    relay = commands.add_parser("relay", parents=[common], description="Run the polling publisher.")
    relay.set_defaults(run=_relay)
    text = "the longest wait between polls when idle (default 5 on DynamoDB, and 0.2 on PostgreSQL)"
    relay.add_argument("--longest-wait", type=_between(1, 3600), metavar="SECONDS", help=text)
    return parser
