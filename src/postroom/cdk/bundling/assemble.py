"""`bundle`: the user's code, postroom and their dependencies in one folder."""

import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from postroom.cdk.bundling import bytecode, checks, editable, files, installed, sources
from postroom.cdk.bundling.cache import cached
from postroom.cdk.bundling.dependencies import Dependencies, as_installed, resolve
from postroom.cdk.bundling.django_project import django_parts, warn_of_another_database
from postroom.cdk.bundling.errors import BundlingError
from postroom.cdk.bundling.layer import dependency_layer
from postroom.cdk.bundling.project import Project, read_project
from postroom.cdk.bundling.target import Target
from postroom.service.app import Service, declaration_of
from postroom.service.callables import defining_modules
from postroom.service.handlers import Function
from postroom.service.schedule import Schedule


@dataclass(frozen=True)
class Bundle:
    """A built folder of code and dependencies, with the hash and the Python version that identify it."""

    path: Path  # in the cache, and shared: never write to it
    hash: str
    python_version: str


def bundle(
    service: Service, *, architecture: Literal["arm64", "x86_64"] = "arm64", python_version: str | None = None
) -> Bundle:
    """Build what `service` deploys, or find it in the cache. The default Python is the one running."""
    target = Target.checked(architecture, python_version)
    modules = _entry_modules(service)
    home = sources.locations(modules[0].partition(".")[0])[0]
    project = read_project(Path.cwd() if sources.is_installed(home) else home.parent)
    warn_of_another_database(declaration_of(service))
    required = _store_requirements(service, project)
    dependencies, own = _gather(modules, {}, required, project, target)
    # Django may be set up in this process for the sake of another service.
    if _uses_django(service, own) and (django := django_parts(project)).modules:
        modules += django.modules
        dependencies, own = _gather(modules, django.folders, required, project, target)
    layer = files.files_in(dependency_layer(dependencies, target))
    code = own | sources.postroom_files()
    # Byte code follows from the source and the target, and its bytes vary between patch releases.
    inputs = {place: file for place, file in layer.items() if not place.endswith(".pyc")} | code
    content_hash = files.digest(inputs, str(target))
    checks.check_portable(own)
    checks.check_imports(modules, own, inputs, project.provided)
    checks.check_size(layer | code)

    def build(folder: Path) -> None:
        files.copy(code, folder)
        if complaints := bytecode.compile_folder(folder, target):
            raise BundlingError(
                f"this doesn't compile on Python {target.python_version}:\n{complaints}\n"
                "Mend it, or list it in `exclude` under [tool.postroom.bundle]"
            )
        files.open_to_all(folder, code)
        made = files.files_in(folder)
        files.link({place: file for place, file in layer.items() if place not in made}, folder)
        checks.check_size(layer | made)

    return Bundle(cached("bundles", content_hash, build), content_hash, target.python_version)


def _entry_modules(service: Service) -> list[str]:
    """The modules that declare the service or hold its handlers' code, the service's own first."""
    declaration = declaration_of(service)
    declared: list[Function | Schedule] = [*declaration.functions.values(), *declaration.schedules.values()]
    named = [each.module for each in declared] + [
        name for each in declaration.handlers.values() for name in each.modules
    ]
    modules = list(dict.fromkeys([declaration.module, *named]))
    for module in modules:
        if module == "__main__" or not sources.locations(module.partition(".")[0]):
            raise BundlingError(
                f"service {service.name!r} is declared partly in {module}, which deployed code can't import: "
                "declare it, its handlers and its schedules in a package of the project, in code that runs "
                "when that package is imported"
            )
    # The module that registers a handler may have loaded the handler's code by a computed name.
    defining = (name for each in declaration.functions.values() for name in defining_modules(each.call))
    loadable = (name for name in defining if name != "__main__" and sources.locations(name.partition(".")[0]))
    return list(dict.fromkeys([*modules, *loadable]))


def _store_requirements(service: Service, project: Project) -> list[Requirement]:
    """The driver of the service's store, which ships whether or not the project lists it."""
    if declaration_of(service).store is None or "psycopg" in project.provided:
        return []
    if not (installed.find("psycopg") and installed.find("psycopg-binary")):
        raise BundlingError(
            f"service {service.name!r} needs psycopg[binary] once deployed, and a bundle ships only what is "
            "installed: install postroom's `postgres` extra"
        )
    # Neither Lambda nor the worker's image has libpq, which the binary package brings along.
    return [Requirement("psycopg[binary]")]


def _uses_django(service: Service, own: dict[str, Path]) -> bool:
    store = declaration_of(service).store
    return "django" in sys.modules and (bool(store and store.django) or "django" in sources.imported_by(own))


def _gather(
    modules: list[str],
    folders: dict[str, Path],
    required: list[Requirement],
    project: Project,
    target: Target,
) -> tuple[Dependencies, dict[str, Path]]:
    """The distributions to ship, and the source files of the project and of its editable dependencies."""
    wanted, optional = [*required, *_installed_owners(modules)], project.optional
    while True:
        dependencies = resolve(project, wanted, target)
        linked = dependencies.editable(project)
        own = sources.project_files(
            [*modules, *(module for each in linked for module in editable.modules_of(each))], folders, project
        )
        # An optional dependency ships if the code imports it, and may bring more code that imports more.
        owners = installed.owners_of(sources.imported_by(own)) if optional else set()
        used = [each for each in optional if canonicalize_name(each.name) in owners]
        if not used:
            break
        wanted += [as_installed(each, project, target) for each in used]
        optional = [each for each in optional if each not in used]
    for each in linked:
        editable.check_bundled(each, own, target)
    return dependencies, own


def _installed_owners(modules: list[str]) -> list[Requirement]:
    """Handlers can come from an installed package, as when the project was installed without -e."""
    tops = {module.partition(".")[0] for module in modules}
    packaged = sorted(top for top in tops if any(map(sources.is_installed, sources.locations(top))))
    return [Requirement(owner) for owner in map(installed.owner_of, packaged) if owner]
