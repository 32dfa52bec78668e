"""The `postroom` command. What a container runs needs no extra; the rest needs `postroom[cli]`."""

import sys

from postroom.util.garbage_collector import collector_paused


def main() -> None:
    # Each branch imports only what it needs: the health check runs every few seconds on a small task.
    match sys.argv[1:2]:
        case ["health"]:
            from postroom.cli.health import check_health

            sys.exit(check_health())
        case ["worker" | "relay"]:
            from postroom.cli.processes import run_process

            sys.exit(run_process(sys.argv[1:]))
    try:
        with collector_paused():
            from postroom.cli.app import run
    except ModuleNotFoundError as error:
        if (error.name or "").partition(".")[0] not in ("typer", "rich"):
            raise
        sys.exit(
            "postroom: only `worker`, `relay` and `health` work without the extra: install postroom[cli]"
        )
    run()
