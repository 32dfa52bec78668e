"""From a queue to a commit: one pipeline, and its two hosts, Lambda and the worker."""
