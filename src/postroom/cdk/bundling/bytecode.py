"""Byte code made ahead of time: Lambda can't write any, and would compile on every cold start."""

import subprocess
from pathlib import Path

from postroom.cdk.bundling.target import Target


def compile_folder(folder: Path, target: Target) -> str:
    """Compile every module. Returns the compiler's complaints, if it has any."""
    done = subprocess.run(
        [
            *(target.interpreter, "-I", "-S", "-W", "ignore", "-m", "compileall", "-q", "-f", "-j", "0"),
            # Zipping resets file times, which would make ordinary byte code look stale.
            "--invalidation-mode=unchecked-hash",
            *("-s", str(folder), str(folder)),
        ],
        capture_output=True,
        text=True,
        errors="replace",
    )
    if done.returncode == 0:
        return ""
    complaints = (done.stdout + done.stderr).replace(f"{folder}/", "").strip()
    return complaints or f"the compiler ended with status {done.returncode}"
