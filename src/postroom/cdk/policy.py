"""Small helpers for IAM statements and for the cdk-nag findings that they explain."""

from collections.abc import Mapping, Sequence
from typing import Any

from aws_cdk import Acknowledgment, Stack, Validations
from aws_cdk import aws_iam as iam
from constructs import IConstruct


def allow(
    grantee: iam.IGrantable,
    service: str,
    actions: Sequence[str],
    resources: Sequence[str],
    conditions: Mapping[str, Any] | None = None,
) -> None:
    grantee.grant_principal.add_to_principal_policy(
        iam.PolicyStatement(
            actions=[f"{service}:{action}" for action in actions], resources=resources, conditions=conditions
        )
    )


def allow_under(grantee: iam.IGrantable, service: str, actions: Sequence[str], prefix: str, why: str) -> None:
    """Allow `actions` on every ARN that starts with `prefix`."""
    allow(grantee, service, actions, [f"{prefix}*"])
    if isinstance(holder := grantee.grant_principal, iam.Role):
        resource = _as_cdk_nag_writes(Stack.of(holder).resolve(f"{prefix}*"))
        acknowledge(holder, f"IAM5[Resource::{resource}]", why)


def acknowledge(construct: IConstruct, rule: str, why: str) -> None:
    """Explain a finding of cdk-nag's AwsSolutions pack. Costs nothing where cdk-nag isn't used."""
    Validations.of(construct).acknowledge(Acknowledgment(id=f"AwsSolutions-{rule}", reason=why))


def _as_cdk_nag_writes(value: Any) -> str:
    match value:
        case {"Fn::Join": [separator, parts]}:
            return str(separator).join(map(_as_cdk_nag_writes, parts))
        case {"Fn::GetAtt": [resource, attribute]}:
            return f"<{resource}.{attribute}>"
        case {"Ref": name}:
            return f"<{name}>"
        case {"Fn::ImportValue": name}:
            return _as_cdk_nag_writes(name)
    return str(value)
