"""Imported by the fork server alone."""

from soak.roles.startup import warm_up

warm_up()
