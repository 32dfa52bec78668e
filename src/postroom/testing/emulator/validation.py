"""The checks that AWS makes of every request against its API's model.

postroom's clients switch botocore's own check off and moto makes none, so without this nothing would.
"""

from typing import Any

from botocore.validate import ParamValidator
from moto.core.utils import get_service_model

from postroom.testing.emulator.calls import Call, Refusal

_CODES = {"sqs": "InvalidParameterValue", "sns": "InvalidParameter"}


class _Validator(ParamValidator):
    """botocore checks the model's lower bounds only."""

    def _validate(self, params: Any, shape: Any, errors: Any, name: str) -> None:
        super()._validate(params, shape, errors, name)  # type: ignore[misc]
        most = shape.metadata.get("max")
        if most is not None and isinstance(params, int | str | list | dict):
            size = params if isinstance(params, int) else len(params)
            if size > most:
                raise Refusal(
                    "ValidationException", f"{name.lstrip('.')} is {size}, over its limit of {most}"
                )


def validate(call: Call) -> None:
    shape = get_service_model(call.service).operation_model(call.operation).input_shape
    if shape is not None:
        report = _Validator().validate(call.params, shape)
        if report.has_errors():
            raise Refusal(_CODES.get(call.service, "ValidationException"), report.generate_report())
