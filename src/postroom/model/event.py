"""The base class of events."""

from collections.abc import Iterable, Mapping
from typing import Any, ClassVar, Literal

from pydantic import AliasChoices, AliasPath, BaseModel, ConfigDict, ValidationError
from pydantic.fields import FieldInfo

from postroom.errors import DeclarationError
from postroom.model.exact_numbers import validate_exactly

_MAX_NAME_LENGTH = 200


class Event(BaseModel):
    """The base class of events: pydantic models that describe something that happened.

    Handlers are chosen by an event's type name. A subclass can set it with class keywords, as in `class
    Paid(Event, name="order.paid", former_names=["OrderPaid"])`. Unknown fields in a message are ignored, so a
    new field needs only a default.

    Args:
        name: The type name, of up to 200 printable characters. Defaults to the name of the class.
        former_names: Type names under which older messages may still arrive.
    """

    model_config = ConfigDict(
        extra="ignore", ser_json_bytes="base64", val_json_bytes="base64", ser_json_inf_nan="strings"
    )

    __type_names__: ClassVar[tuple[str, ...]] = ("Event",)

    def __init_subclass__(
        cls, name: str | None = None, former_names: Iterable[str] = (), **kwargs: Any
    ) -> None:
        super().__init_subclass__(**kwargs)
        former = [former_names] if isinstance(former_names, str) else former_names
        names = (cls.__name__ if name is None else name, *former)
        for each in names:
            if not (isinstance(each, str) and each.isprintable() and 0 < len(each) <= _MAX_NAME_LENGTH):
                raise DeclarationError(
                    f"event {cls.__name__}: a type name is 1 to {_MAX_NAME_LENGTH} printable characters, "
                    f"not {each!r}"
                )
        cls.__type_names__ = tuple(dict.fromkeys(names))


def type_names(event_type: type[Event]) -> tuple[str, ...]:
    """The name that `event_type` is published under, then its former names."""
    return event_type.__type_names__


def parse_event(event_type: type[Event], data: str | bytes) -> Event:
    """Validate JSON text. Unknown fields are ignored even where the model forbids them in Python."""
    forbids_extra = event_type.model_config.get("extra") == "forbid"
    return validate_event(event_type, data, extra="ignore" if forbids_extra else None)


def validate_event(
    event_type: type[Event], data: str | bytes, *, extra: Literal["ignore", "forbid"] | None
) -> Event:
    """Validate JSON text whose fields go by name or by alias, and round no Decimal or int."""

    def validate(text: str | bytes) -> Event:
        return event_type.model_validate_json(text, by_name=True, by_alias=True, extra=extra)

    return validate_exactly(event_type, data, validate)


def validate_fields(event_type: type[Event], fields: Mapping[str, Any]) -> Event:
    """Validate Python values without JSON, which would turn bytes into text and sets into lists."""
    keeps_extra = event_type.model_config.get("extra") == "allow"
    return event_type.model_validate(
        dict(fields), by_name=True, by_alias=True, extra=None if keeps_extra else "ignore"
    )


def describe_mismatch(model: type, error: ValidationError) -> str:
    """Name the fields at fault, without quoting their values."""
    problems = [
        f"{'.'.join(map(str, problem['loc'])) or 'the body'}: {problem['msg']}"
        for problem in error.errors(include_url=False, include_input=False)[:10]
    ]
    return f"not a valid {model.__name__}: {'; '.join(problems)}"


def json_keys(name: str, field: FieldInfo) -> list[str | int]:
    """The top-level JSON keys that can fill a model's field: its aliases, then its name."""
    alias = field.validation_alias
    aliases = alias.choices if isinstance(alias, AliasChoices) else [alias] if alias else []
    return [*(each.path[0] if isinstance(each, AliasPath) else each for each in aliases), name]
