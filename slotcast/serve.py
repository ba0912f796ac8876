"""`slotcast serve`: its options are the service's settings."""

import inspect
from typing import Annotated, Any, Literal, get_args, get_origin

from cyclopts import Parameter
from pydantic import ValidationError
from pydantic.fields import FieldInfo

from models.errors import InputError
from service.settings import Settings
from slotcast.options import flag


def _option(name: str, field: FieldInfo) -> inspect.Parameter:
    """Settings parses the text, so that an option and its variable mean the same."""
    default = field.get_default(call_default_factory=True)
    described = Parameter(
        help=field.description,
        metavar=name.rpartition("_")[2].upper(),
        show_default=str(default) if default else False,
        choices=get_args(field.annotation) if get_origin(field.annotation) is Literal else None,
    )
    kind: Any = bool if field.annotation is bool else str
    return inspect.Parameter(
        name, inspect.Parameter.KEYWORD_ONLY, default=kind(), annotation=Annotated[kind, described]
    )


def serve(**given: Any) -> None:
    try:
        settings = Settings(**given)
    except ValidationError as error:
        problem = error.errors()[0]
        names = "".join(f"{flag(str(n))} (SLOTCAST_{str(n).upper()}): " for n in problem["loc"][:1])
        raise InputError(names + problem["msg"].removeprefix("Value error, ")) from None

    from service.server import serve

    serve(settings)


serve.__signature__ = inspect.Signature(  # type: ignore[attr-defined]
    [_option(name, field) for name, field in Settings.model_fields.items()]
)
