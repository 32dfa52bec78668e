"""`postroom db sql|migrate|check|new-epoch`."""

import sys
from contextlib import suppress
from typing import Annotated, NamedTuple

import typer

from postroom.cli import output
from postroom.cli.database_location import is_overridden, overriding_database
from postroom.cli.options import AsJson, DryRun, Misused, Yes, option_group
from postroom.cli.target import Target, load_app
from postroom.config.postgres import Postgres
from postroom.errors import PostroomError
from postroom.ops.sql_schema import sql_store
from postroom.runtime import Runtime
from postroom.service.app import declaration_of
from postroom.storage.postgres import schema

commands = typer.Typer(help="Manage postroom's schema, and recover from a restore.", no_args_is_help=True)

# The commands cover every service in a PostgreSQL database, so any name will do to reach one.
_ANY_SERVICE = "postroom"


class _Chosen(NamedTuple):
    """The store that a command acts on."""

    runtime: Runtime
    label: str  # Never a URL, since that can hold a password.


@commands.command()
def sql(
    after: Annotated[
        int, typer.Option(metavar="VERSION", help="Leave out what this version of the schema already has.")
    ] = 0,
) -> None:
    """Print the SQL of postroom's PostgreSQL schema.

    It is for a migration tool of your own. Run it inside one transaction; it is safe to repeat.
    """
    if not 0 <= after <= schema.VERSION:
        raise Misused(f"--after takes a version from 0 to {schema.VERSION}, not {after}")
    sys.stdout.write(schema.script(after))


@commands.command()
@option_group
def migrate(target: Target, dry_run: DryRun = False) -> None:
    """Create or upgrade postroom's PostgreSQL schema."""
    runtime, label = _choose(target)
    store = sql_store(runtime)
    if dry_run:
        output.say(f"Would bring postroom's schema in {label} to version {schema.VERSION}, if it is behind.")
        return
    before, after = store.migrate()
    if before == after:
        output.say(f"postroom's schema in {label} is already at version {after}.")
    else:
        output.say(f"Migrated postroom's schema in {label} from version {before} to {after}.")


@commands.command()
@option_group
def check(target: Target, as_json: AsJson = False) -> None:
    """Exit 0 if the database has the schema that this release needs."""
    runtime, label = _choose(target)
    version = sql_store(runtime).check()
    if as_json:
        output.note(f"Using {label}.")
        output.as_json({"version": version})
    else:
        output.say(f"postroom's schema in {label} is at version {version}, which this release can use.")


@commands.command()
@option_group
def new_epoch(
    target: Target,
    yes: Yes = False,
    dry_run: DryRun = False,
) -> None:
    """Start new sequences for all ordering keys, after a restore.

    A restore rewinds each key's counter, so subscribers would take new events for ones that they have passed.
    """
    runtime, label = _choose(target)
    what = f"a new epoch for every ordering key in {label}"
    if dry_run:
        output.say(f"Would start {what}.")
        return
    if not yes:
        typer.confirm(f"Start {what}? Only a restore from a backup calls for this.", abort=True)
    with output.progress("Starting a new epoch"):
        runtime.store.outbox.start_new_epoch()
    output.say(f"Started {what}.")


def _choose(target: Target) -> _Chosen:
    """The database that the variable or Django's settings name, or else the store of a deployed stack."""
    app = None
    if target == Target():  # Any option asks for a deployment, which may well be on another store.
        if is_overridden():
            runtime = Runtime.from_environment(_ANY_SERVICE, Postgres())
            return _Chosen(runtime, overriding_database(runtime))
        with suppress(PostroomError):  # A deployed stack can be found without the project.
            app = load_app(None)
        if app and (store := declaration_of(app).store) and store.django:
            runtime = Runtime.from_environment(app.name, store)
            return _Chosen(runtime, f"Django's database {store.django!r} ({sql_store(runtime).location()})")
    deployment = target.find_quietly(app)
    if not deployment.manifest.config.database:
        return _Chosen(deployment.runtime, f"the outbox of {deployment.service} in stack {deployment.stack}")
    if is_overridden():
        return _Chosen(deployment.runtime, overriding_database(deployment.runtime))
    return _Chosen(deployment.runtime, f"the database of stack {deployment.stack}")
