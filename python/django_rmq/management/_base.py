from typing import Any

from django.core.management import BaseCommand, CommandParser

from ._logging import command_logs


class AliasCommand(BaseCommand):
    _called_from_command_line = False

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument(
            '--using',
            metavar='ALIAS',
            help='One alias of RABBITMQ_CONNECTIONS. The default is all of them.',
        )


class ServiceCommand(AliasCommand):
    """One that runs until it is stopped, and so speaks through its log."""

    def execute(self, *args: Any, **options: Any) -> str | None:
        with command_logs(options.get('verbosity', 1)):
            return super().execute(*args, **options)


def printable(text: str) -> str:
    """Keeps control characters in names and in a peer's replies away from the terminal."""
    return ''.join(each if each.isprintable() else repr(each)[1:-1] for each in text)
