"""Hypothesis settings under which a run depends on nothing but the code."""

from hypothesis import HealthCheck, settings


def seeded(examples, **more):
    return settings(
        max_examples=examples,
        derandomize=True,
        database=None,
        deadline=None,
        suppress_health_check=[HealthCheck.too_slow],
        report_multiple_bugs=False,
        **more,
    )
