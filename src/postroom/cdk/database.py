"""`Database`: the RDS or Aurora database in which a PostgreSQL service keeps its outbox and inbox."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from aws_cdk import Stack, Token, Tokenization
from aws_cdk import aws_ec2 as ec2
from aws_cdk import aws_rds as rds
from aws_cdk import aws_secretsmanager as secretsmanager

from postroom.cdk.subnets import select_subnets
from postroom.service import options

Target = rds.IDatabaseCluster | rds.IDatabaseInstance | rds.IDatabaseProxy

_PROXY_PORT = 5432  # A proxy for PostgreSQL listens here, whatever its target's port.
_OLDEST_VERSION = 15


class Database:
    """The database of a PostgreSQL service, for `Messaging(database=)`. Several services can share one.

    It describes a database of yours, and makes nothing itself. A wrong option raises `DeclarationError`.

    Args:
        target: An RDS instance, an Aurora or RDS cluster, or an RDS Proxy, of PostgreSQL 15 or later. It can
            be in another stack, or imported.
        vpc: The VPC from which it is reached. The service's Lambdas and workers run there.
        secret: A secret whose JSON holds `username` and `password`. Defaults to the target's own.
        iam_user: The database user to log in as with IAM authentication, instead of `secret`.
        name: The database's name on the server. With the target's own secret or `iam_user`, it defaults to
            the name that the target was made with. Otherwise it is the secret's `dbname`, or "postgres".
        subnets: Where the service runs. Defaults to the VPC's private subnets.
        security_groups: The target's security groups, which get a rule that admits the service. Defaults to
            those that CDK knows of, and it knows of none for an imported proxy.
        migrate: Whether a deploy applies postroom's schema, before any code that needs it.
    """

    def __init__(
        self,
        target: Target,
        *,
        vpc: ec2.IVpc,
        secret: secretsmanager.ISecret | None = None,
        iam_user: str | None = None,
        name: str | None = None,
        subnets: ec2.SubnetSelection | None = None,
        security_groups: Sequence[ec2.ISecurityGroup] | None = None,
        migrate: bool = True,
    ) -> None:
        with options.error_prefix("Database"):
            host, port = _endpoint(target)
            _check_engine(target)
            if not hasattr(vpc, "select_subnets"):
                raise ValueError(f"vpc must be a CDK VPC, such as Vpc.from_lookup(), not {vpc!r}")
            for option, text in (("name", name), ("iam_user", iam_user)):
                if text is not None and not (isinstance(text, str) and text):
                    raise ValueError(f"{option} must be text that is not empty, not {text!r}")
            if not isinstance(migrate, bool):
                raise ValueError(f"migrate must be True or False, not {migrate!r}")
            self._details = DatabaseDetails(
                target=target,
                host=host,
                port=port,
                name=name or (_initial_database(target) if secret in (None, _own_secret(target)) else None),
                secret=_secret_to_use(target, secret, iam_user),
                iam_user=iam_user,
                vpc=vpc,
                subnets=_private_subnets(vpc, subnets),
                security_groups=_security_groups(target, security_groups),
                migrate=migrate,
            )


@dataclass(frozen=True, kw_only=True)
class DatabaseDetails:
    """The options of a `Database`, checked and with every default filled in."""

    target: Target
    host: str
    port: float  # CDK encodes a number that only the deploy will tell as a float.
    name: str | None
    secret: secretsmanager.ISecret | None
    iam_user: str | None
    vpc: ec2.IVpc
    subnets: ec2.SubnetSelection
    security_groups: Sequence[ec2.ISecurityGroup]
    migrate: bool

    def config(self) -> dict[str, str]:
        """The value of `ServiceConfig.database`."""
        values = {
            "engine": "postgres",
            "host": self.host,
            "port": Tokenization.stringify_number(self.port),
            "name": self.name,
            "secret": self.secret.secret_arn if self.secret else None,
            "iam_user": self.iam_user,
            "proxy": "true" if _is_proxy(self.target) else None,
        }
        return {key: value for key, value in values.items() if value}


def details_of(database: Database) -> DatabaseDetails:
    if not isinstance(database, Database):
        raise ValueError("database must be a postroom.cdk.Database: pass Database(your_database, vpc=vpc)")
    return database._details


def _is_proxy(target: Any) -> bool:
    return hasattr(target, "db_proxy_arn")


def _endpoint(target: Any) -> tuple[str, float]:
    if _is_proxy(target):
        return target.endpoint, _PROXY_PORT
    if hasattr(target, "instance_endpoint"):
        return target.instance_endpoint.hostname, target.instance_endpoint.port
    if not hasattr(target, "cluster_identifier"):
        raise ValueError(
            f"give it an instance, a cluster or a proxy from aws_cdk.aws_rds, not a {type(target).__name__}"
        )
    try:
        return target.cluster_endpoint.hostname, target.cluster_endpoint.port
    except RuntimeError:
        raise ValueError(
            f"{target.node.path} has no address: import it with cluster_endpoint_address and port"
        ) from None


def _check_engine(target: Any) -> None:
    resource = target.node.default_child
    if isinstance(target, rds.DatabaseInstanceReadReplica):
        raise ValueError(f"{target.node.path} is a read replica, and postroom writes: pass its source")
    # An imported database need not say what it runs.
    engine = getattr(target, "engine", None)
    kind = resource.engine_family if isinstance(resource, rds.CfnDBProxy) else engine and engine.engine_type
    if kind and "postgres" not in kind.lower():
        raise ValueError(f"{target.node.path} runs {kind.lower()}: pass a PostgreSQL database")
    major = engine.engine_version.major_version.partition(".")[0] if engine and engine.engine_version else ""
    if major.isdigit() and int(major) < _OLDEST_VERSION:
        raise ValueError(f"{target.node.path} runs PostgreSQL {major}: upgrade to {_OLDEST_VERSION} or later")


def _initial_database(target: Target) -> str | None:
    """The database that RDS makes on a new server, which no IAM login or RDS-managed secret names."""
    resource = target.node.default_child
    if isinstance(resource, rds.CfnDBInstance):
        return resource.db_name
    return resource.database_name if isinstance(resource, rds.CfnDBCluster) else None


def _own_secret(target: Target) -> secretsmanager.ISecret | None:
    return getattr(target, "secret", None)


def _secret_to_use(
    target: Target, secret: secretsmanager.ISecret | None, iam_user: str | None
) -> secretsmanager.ISecret | None:
    if iam_user is not None:
        if secret is not None:
            raise ValueError("a process logs in one way: pass secret or iam_user, not both")
        _check_iam_authentication(target)
        return None
    if secret is not None and not hasattr(secret, "secret_arn"):
        # The value is left out of the message, since it may be the password itself.
        raise ValueError("secret must be a CDK secret, such as Secret.from_secret_complete_arn()")
    if _proxy_iam_modes(target) == {"REQUIRED"}:
        raise ValueError(f"{target.node.path} requires IAM authentication: pass iam_user, and no secret")
    if chosen := secret or _own_secret(target):
        return chosen
    raise ValueError(f"CDK knows of no secret for {target.node.path}: pass secret or iam_user")


def _check_iam_authentication(target: Any) -> None:
    resource, path = target.node.default_child, target.node.path
    if _proxy_iam_modes(target) == {"DISABLED"}:
        raise ValueError(f"{path} refuses IAM authentication: make it with iam_auth=True, or pass secret")
    if isinstance(resource, rds.CfnDBCluster | rds.CfnDBInstance):
        enabled = Stack.of(target).resolve(resource.enable_iam_database_authentication)
        # CDK switches it on for an instance that left it open, when a role is granted the login.
        if enabled is False or (enabled is None and isinstance(resource, rds.CfnDBCluster)):
            raise ValueError(f"{path} refuses IAM authentication: make it with iam_authentication=True")
    elif not _is_proxy(target):
        is_instance = hasattr(target, "instance_endpoint")
        attribute = "instance_resource_id" if is_instance else "cluster_resource_identifier"
        try:
            known = getattr(target, attribute)
        except RuntimeError:
            known = None
        if not known:
            raise ValueError(f"IAM names {path} by its resource id: import it with {attribute}")


def _proxy_iam_modes(target: Target) -> set[str]:
    """Whether each login of a proxy that this app makes has IAM authentication "REQUIRED" or "DISABLED"."""
    resource = target.node.default_child
    if not isinstance(resource, rds.CfnDBProxy):
        return set()
    if resource.default_auth_scheme == "IAM_AUTH":
        return {"REQUIRED"}
    return {each.get("iamAuth", "DISABLED") for each in Stack.of(target).resolve(resource.auth) or ()}


def _private_subnets(vpc: ec2.IVpc, subnets: ec2.SubnetSelection | None) -> ec2.SubnetSelection:
    if not isinstance(subnets, ec2.SubnetSelection | None):
        raise ValueError(f"subnets must be an aws_ec2.SubnetSelection, not {subnets!r}")
    selected = select_subnets(vpc, subnets)
    if selected.has_public:
        raise ValueError(
            "a Lambda in a public subnet has no address from which to reach SNS and SQS: "
            "give the VPC private subnets, and select those in subnets="
        )
    return ec2.SubnetSelection(subnets=selected.subnets)


def _security_groups(target: Any, given: Sequence[ec2.ISecurityGroup] | None) -> Sequence[ec2.ISecurityGroup]:
    if given is not None:
        if not isinstance(given, list | tuple) or not all(hasattr(each, "connections") for each in given):
            raise ValueError(f"security_groups must be a list of CDK security groups, not {given!r}")
        return given
    if hasattr(target, "connections") and (known := target.connections.security_groups):
        return list(known)
    raise ValueError(
        f"CDK knows of no security group for {target.node.path}, so nothing would admit the service: "
        "pass security_groups, or an empty list if you make the rule yourself"
    )


def is_another_vpc(one: ec2.IVpc, other: ec2.IVpc) -> bool:
    """Whether two VPCs are known to differ. An imported one's id may be known only during the deploy."""
    both_made = isinstance(one, ec2.Vpc) and isinstance(other, ec2.Vpc)
    return one.vpc_id != other.vpc_id and (both_made or not Token.is_unresolved(one.vpc_id + other.vpc_id))
