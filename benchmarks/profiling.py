"""Where postroom's process spends the interpreter, by py-spy's samples of the thread that holds the GIL."""

import re
import tempfile
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

from benchmarks.rows.row import Row
from benchmarks.trials.rig import PEERS, ROOT, Rig, require

_FRAME = re.compile(r"(.*) \((.*?)(?::\d+)?\)")
# These are the folders that packages are imported from. The last is an asset's.
_IMPORT_ROOT = re.compile(r"^(.*/)?(site-packages|src|source-today|python3\.\d+|[0-9a-f]{32})/")
_START_UP = re.compile(r"<frozen importlib|create_client ")
_PACKAGES = (
    "botocore",
    "boto3",
    "psycopg",
    "postroom",
    "aws_lambda_powertools",
    "pydantic",
    "functions",
    "benchmarks",
)
_LINES = 20


def profile(row: Row, scratch: Path, *, start_up: bool) -> str:
    """Of imports and making clients if `start_up`, and otherwise of everything else."""
    return "\n".join(
        f"{row.title}: {trial}\n{_summary(_samples(row, trial, scratch), start_up)}" for trial in row.profiled
    )


def _samples(row: Row, trial: str, scratch: Path) -> list[str]:
    folder, files = Path(tempfile.mkdtemp(dir=scratch)), list[Path]()

    def profiler() -> list[str]:
        files.append(folder / str(len(files)))
        # Pausing dozens of threads for each sample would starve the subject. The price of not pausing
        # is a lean towards the places where a thread gives up the GIL, such as locks and sockets.
        options = ["--format=raw", "--rate=250", "--gil", "--nonblocking", "--full-filenames"]
        return [str(PEERS / "py-spy"), "record", *options, f"--output={files[-1]}", "--"]

    row.trials[trial](Rig(scratch, profiler))
    require(all(file.exists() for file in files), "py-spy wrote no profile")
    return [line for file in files for line in file.read_text(errors="replace").splitlines()]


def _place(frame: str) -> tuple[str, str]:
    """A frame's package, if it is among those reported, and its name without the machine's folders."""
    function, file = found.groups() if (found := _FRAME.fullmatch(frame)) else (frame, "")
    module = _IMPORT_ROOT.sub("", file.removeprefix(f"{ROOT}/"))
    package = module.partition("/")[0]
    return (
        package if package in _PACKAGES else "",
        f"{Path(module).name if not package else module} {function}",
    )


def _summary(lines: Iterable[str], start_up: bool) -> str:
    packages, inclusive, own = Counter[str](), Counter[str](), Counter[str]()
    for line in lines:
        stack, _, count = line.rpartition(" ")
        if not stack or bool(_START_UP.search(stack)) != start_up:
            continue
        places = [_place(frame) for frame in stack.split(";")]
        packages[next((package for package, _ in reversed(places) if package), "other")] += int(count)
        own[places[-1][1]] += int(count)
        for name in {name for package, name in places if package == "postroom"}:
            inclusive[name] += int(count)
    total = packages.total()
    require(total, "py-spy took no samples")
    text = [f"{total} samples"]
    for heading, counts in (
        ("By package, with the other libraries that it calls", packages),
        ("postroom's functions, with what they call", inclusive),
        ("Any function, by itself", own),
    ):
        text += ["", heading, *(f"{n / total:7.1%}  {name}" for name, n in counts.most_common(_LINES))]
    return "\n".join(text) + "\n"
