"""Choosing a VPC's subnets."""

from aws_cdk import aws_ec2 as ec2

_OPTIONS = (
    "availability_zones",
    "one_per_az",
    "subnet_filters",
    "subnet_group_name",
    "subnets",
    "subnet_type",
)


def select_subnets(vpc: ec2.IVpc, selection: ec2.SubnetSelection | None) -> ec2.SelectedSubnets:
    """The subnets that a selection means. CDK's own method takes only its options, one by one."""
    chosen = selection or ec2.SubnetSelection()
    return vpc.select_subnets(**{name: getattr(chosen, name) for name in _OPTIONS})
