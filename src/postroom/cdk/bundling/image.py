"""A worker's image: the same bundle on a stock Python, with nothing to run at build time."""

import hashlib
from pathlib import Path

from postroom.cdk.bundling import files
from postroom.cdk.bundling.assemble import Bundle
from postroom.cdk.bundling.cache import cached

# With no RUN step, any machine builds it for either architecture, without emulation. With no
# ENTRYPOINT, the task's command is process 1 and receives SIGTERM itself. The files change owner
# because CDK stages them under the user's umask, which may let nobody else read them.
_DOCKERFILE = """\
FROM python:{python_version}-slim
COPY --chown=65534:65534 app /app
WORKDIR /app
ENV PYTHONPATH=/app PYTHONUNBUFFERED=1 PYTHONDONTWRITEBYTECODE=1
USER 65534:65534
"""


def image_context(bundle: Bundle) -> Path:
    """A Docker build context: a Dockerfile, and the bundle in `app/`."""
    dockerfile = _DOCKERFILE.format(python_version=bundle.python_version).encode()

    def build(folder: Path) -> None:
        files.link(files.files_in(bundle.path), folder / "app")
        (folder / "Dockerfile").write_bytes(dockerfile)

    return cached("images", hashlib.sha256(bundle.hash.encode() + dockerfile).hexdigest(), build)
