"""The types and plumbing that every other layer shares. Private: import from `postroom`."""
