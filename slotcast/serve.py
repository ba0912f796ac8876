"""`slotcast serve`: its options are the service's settings."""

from argparse import SUPPRESS, Namespace

from pydantic import ValidationError

from models.errors import InputError
from service.settings import Settings
from slotcast.options import Commands, add_command


def _flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def register(commands: Commands) -> None:
    parser = add_command(commands, "serve", serve)
    parser.epilog = (
        "Each option is also an environment variable: --redis-url is SLOTCAST_REDIS_URL."
    )
    for name, field in Settings.model_fields.items():
        default = field.get_default(call_default_factory=True)
        parser.add_argument(
            _flag(name),
            action="store_true" if field.annotation is bool else "store",
            default=SUPPRESS,
            help=f"{field.description} (default {default})" if default else field.description,
        )


def serve(options: Namespace) -> None:
    """Run one replica of the service."""
    given = {name: value for name, value in vars(options).items() if name in Settings.model_fields}
    try:
        settings = Settings(**given)
    except ValidationError as error:
        problem = error.errors()[0]
        names = "".join(
            f"{_flag(str(n))} (SLOTCAST_{str(n).upper()}): " for n in problem["loc"][:1]
        )
        raise InputError(names + problem["msg"].removeprefix("Value error, ")) from None

    from service.server import serve

    serve(settings)
