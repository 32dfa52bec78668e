"""Refusing at synth what AWS would refuse halfway through a deploy."""

import json
import re
from collections.abc import Iterable, Mapping
from itertools import combinations
from typing import Any, cast

from aws_cdk import CfnResource, Stack, Token
from constructs import Construct, IConstruct

from postroom.limits import KIB
from postroom.service.sources import S3Bucket

_MAX_RESOURCES = 500
_RESOURCE_LIMIT_CONTEXT = "@aws-cdk/core:stackResourceLimit"  # CDK's own; 0 switches the check off
_MAX_ENVIRONMENT = 4 * KIB
_LONGEST_NAME = 255
_RANDOM_SUFFIX = 13
_TOKEN = re.compile(r"\$\{Token\[[^]]*]}")


def check_stack_size(scope: Construct, handlers: int) -> None:
    configured = scope.node.try_get_context(_RESOURCE_LIMIT_CONTEXT)
    limit = _MAX_RESOURCES if configured is None else int(configured)
    stack = Stack.of(scope)
    count = _resources_under(stack)
    if 0 < limit < count:
        raise ValueError(
            f"its {handlers} handlers bring stack {stack.node.path} to {count} resources, above {limit}: "
            "move some handlers to a second Service in a stack of its own, with source= naming this one"
        )


def _resources_under(scope: Any) -> int:
    own = (child for child in scope.node.children if not isinstance(child, Stack))
    return sum(1 if isinstance(child, CfnResource) else _resources_under(child) for child in own)


def check_notifications(watches: Iterable[tuple[str, str, S3Bucket]]) -> None:
    """Refuse bucket notifications that overlap, as S3 would.

    `watches` holds each handler's name, its bucket's construct path and its source.
    """
    for (first, bucket, one), (second, other_bucket, two) in combinations(watches, 2):
        if (
            bucket == other_bucket
            and set(one.events) & set(two.events)
            and (one.prefix.startswith(two.prefix) or two.prefix.startswith(one.prefix))
            and (one.suffix.endswith(two.suffix) or two.suffix.endswith(one.suffix))
        ):
            raise ValueError(
                f"{first!r} and {second!r} watch the same objects, and S3 notifies only one queue: give them "
                "prefixes or suffixes that don't overlap, or have one publish an event for the other"
            )


def check_environment(variables: Mapping[str, str], known_lengths: Mapping[str, int]) -> None:
    """Refuse environment variables that are too large for Lambda.

    A name that only the deploy will tell counts as 255 bytes, unless `known_lengths` has its token.
    """
    text = json.dumps(dict(variables), separators=(",", ":"), ensure_ascii=False)
    longest = _TOKEN.sub(lambda token: "x" * known_lengths.get(token[0], _LONGEST_NAME), text)
    if (size := len(longest.encode())) > _MAX_ENVIRONMENT:
        raise ValueError(
            f"its environment could reach {size} bytes and Lambda allows {_MAX_ENVIRONMENT}: "
            "give it fewer tables in uses=, or fewer variables"
        )


def longest_generated_name(resource: IConstruct) -> int:
    """The greatest length that a resource's generated name can have.

    CloudFormation joins the stack's name, the logical id and a random suffix.
    """
    stack = Stack.of(resource)
    if Token.is_unresolved(stack.stack_name):
        return _LONGEST_NAME
    logical_id = stack.get_logical_id(cast(CfnResource, resource.node.default_child))
    return min(_LONGEST_NAME, len(f"{stack.stack_name}-{logical_id}-") + _RANDOM_SUFFIX)
