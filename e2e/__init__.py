"""Checks of a deployed shop: `smoke` for any stack, and `run` to deploy one to an emulator first."""
