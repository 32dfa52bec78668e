"""The soak: real processes move a seeded ledger through kills, stalls, throttles and lost replies."""
