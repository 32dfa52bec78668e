"""What `postroom new` and `postroom add` write."""

from postroom.cli.scaffold.handler import add_handler
from postroom.cli.scaffold.project import new_project
from postroom.cli.scaffold.writing import ScaffoldError

__all__ = ["ScaffoldError", "add_handler", "new_project"]
