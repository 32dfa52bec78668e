"""The shop's CDK app."""

import aws_cdk as cdk

from functions import app as shop
from postroom.cdk import ServiceStack

app = cdk.App()
architecture = app.node.try_get_context("postroom:architecture") or "arm64"
stack = ServiceStack(app, "Shop", service=shop, architecture=architecture)

orders_url = stack.messaging.functions["place_order_http"].add_function_url()  # IAM-authenticated
cdk.CfnOutput(stack, "OrdersUrl", value=orders_url.url)

app.synth()
