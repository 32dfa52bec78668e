"""The changes to a stack and its resources that ministack needs, because of what it can't do."""

import json
from pathlib import Path

import boto3


def drop_image_assets(assembly: Path, stack: str) -> None:
    """The CDK CLI needs Docker to build and push an image. The worker runs as a process instead."""
    file = assembly / f"{stack}.assets.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | {"dockerImages": {}}))


def drop_refused_resources(assembly: Path, stack: str) -> None:
    """Its CloudFormation refuses autoscaling and metric-math alarms. They go, with what names them."""
    file = assembly / f"{stack}.template.json"
    template = json.loads(file.read_text())
    resources = template["Resources"]
    refused = [
        name
        for name, each in resources.items()
        if "::ApplicationAutoScaling::" in each["Type"]
        or (each["Type"] == "AWS::CloudWatch::Alarm" and "Metrics" in each["Properties"])
    ]
    template["Resources"] = {
        name: each
        for name, each in resources.items()
        if name not in refused and not any(f'"{other}"' in json.dumps(each) for other in refused)
    }
    file.write_text(json.dumps(template))


def make_fifo(topic_arn: str) -> None:
    """Its CloudFormation drops `FifoTopic`."""
    boto3.client("sns").set_topic_attributes(
        TopicArn=topic_arn, AttributeName="FifoTopic", AttributeValue="true"
    )
