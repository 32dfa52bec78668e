"""The `postroom` command: thin layers over `postroom.ops`, the hosts and the sandbox."""
