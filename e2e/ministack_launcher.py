"""Starts ministack, from its own environment, so that its Lambdas use the lean client as they would on AWS.

ministack has botocore add a header to each of a Lambda's calls, by which it detects Lambdas that invoke each
other in a loop. postroom would see that header and stay with botocore, so it is left out here. Each operation
that arrives from a lean client is noted in the file that LEAN_CALLS names.
"""

import os
from importlib import import_module
from typing import Any

server: Any = import_module("ministack.app")
runtime: Any = import_module("ministack.core.lambda_runtime")
serve = server.app


async def serve_and_note(scope: dict[str, Any], receive: Any, send: Any) -> None:
    headers = {name.decode(): value.decode() for name, value in scope.get("headers", ())}
    is_boto3 = headers.get("user-agent", "").startswith("Boto3")
    if is_boto3 and "amz-sdk-invocation-id" not in headers:
        with open(os.environ["LEAN_CALLS"], "a") as file:
            print(headers["x-amz-target"].partition(".")[2], file=file)
    await serve(scope, receive, send)


if __name__ == "__main__":
    runtime._PYTHON_WORKER_SCRIPT = runtime._PYTHON_WORKER_SCRIPT.replace(
        "    _ms_install_invoke_depth()\n", ""
    )
    server.app = serve_and_note
    server.main()
