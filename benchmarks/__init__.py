"""postroom beside its peers, against a stand-in for AWS. docs/performance.md has the method."""
