"""The folder that Lambda and the worker's image run, built without Docker."""

from postroom.cdk.bundling.assemble import Bundle, bundle
from postroom.cdk.bundling.errors import BundlingError
from postroom.cdk.bundling.image import image_context

__all__ = ["Bundle", "BundlingError", "bundle", "image_context"]
