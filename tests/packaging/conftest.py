import importlib
import sys
import textwrap
from importlib import metadata

import pytest
from packaging.requirements import Requirement

from postroom.cdk.bundling import bundle
from postroom.cdk.bundling.cache import CACHE_VARIABLE

SERVICE = "from postroom import Service\napp = Service('sample')\n"


class Project:
    """A user's project and a site-packages folder of its own, both importable."""

    def __init__(self, folder):
        self.root = folder / "a project é"
        self.site = folder / "site-packages"

    def write(self, files, under=None):
        for name, text in files.items():
            path = (under or self.root) / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(textwrap.dedent(text), encoding="utf-8")
        importlib.invalidate_caches()

    def configure(self, dependencies=None, provided=(), **settings):
        """postroom's own dependencies are left out, which makes a bundle in a fraction of the time."""
        own = [Requirement(line) for line in metadata.requires("postroom")]
        settings["provided"] = [*provided, *(each.name for each in own if not each.marker)]
        lines = ["[project]", "name = 'sample'"]
        lines += [] if dependencies is None else [f"dependencies = {dependencies!r}"]
        lines += ["[tool.postroom.bundle]", *(f"{key} = {value!r}" for key, value in settings.items())]
        self.write({"pyproject.toml": "\n".join(lines)})

    def install(self, name, version="1.0", *, requires=(), tag="py3-none-any", origin=None, python=">=3"):
        self.write(self.distribution(name, version, requires, tag, origin, python), self.site)

    @staticmethod
    def distribution(name, version, requires, tag, origin=None, python=">=3"):
        info = f"{name}-{version}.dist-info"
        headers = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}"]
        headers += [f"Requires-Python: {python}", *(f"Requires-Dist: {each}" for each in requires)]
        files = {
            f"{name}/__init__.py": f"BUILT = '{version} {tag}'\n",
            f"{info}/METADATA": "\n".join(headers) + "\n",
            f"{info}/WHEEL": f"Wheel-Version: 1.0\nRoot-Is-Purelib: false\nTag: {tag}\n",
        }
        files |= {f"{info}/direct_url.json": origin} if origin else {}
        return files | {f"{info}/RECORD": "".join(f"{each},,\n" for each in [*files, f"{info}/RECORD"])}

    def bundle(self, module="sample", **options):
        return bundle(importlib.import_module(module).app, **options)

    def contents(self, module="sample", **options):
        """The bundle's files, without postroom's and byte code."""
        path = self.bundle(module, **options).path
        names = {file.relative_to(path).as_posix() for file in path.rglob("*") if file.is_file()}
        return {name for name in names if not name.startswith("postroom") and not name.endswith(".pyc")}


@pytest.fixture
def project(tmp_path, monkeypatch):
    made = Project(tmp_path)
    made.write({"sample/__init__.py": SERVICE})
    made.configure([])
    for folder in (made.site, made.root / "src", made.root):
        folder.mkdir(exist_ok=True)
        monkeypatch.syspath_prepend(folder)
    monkeypatch.setenv(CACHE_VARIABLE, str(tmp_path / "cache"))
    before = set(sys.modules)
    yield made
    for name in set(sys.modules) - before:
        spec = getattr(sys.modules[name], "__spec__", None)
        if str(tmp_path) in repr(spec):
            del sys.modules[name]
