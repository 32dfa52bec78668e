"""The deployment that an operator's subject acts on: one ordered worker, whose queues are the stand-in's."""

import os

from postroom import ops
from postroom.aws.clients import default_clients
from postroom.config.manifest import DeployedHandler, Manifest
from postroom.config.service_config import ServiceConfig

HANDLER = "ordered"


class _Alone(ops.Deployment):
    def neighbours(self) -> list[ops.Deployment]:
        return []  # The stand-in has no other stack.


def deployment_from_environment() -> ops.Deployment:
    config, queue = ServiceConfig.from_json(os.environ["BENCH_WIRING"]), os.environ["BENCH_QUEUE"]
    handler = DeployedHandler(HANDLER, "worker", "transactional", True, "service", [], queue, queue)
    return _Alone(Manifest(config, "polling", {HANDLER: handler}, {}), default_clients(), config.service)
