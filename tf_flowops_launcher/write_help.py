"""Stores what each command prints for --help, so that the launcher needs no import to print it."""

import copy
import shutil

import typer
from typer.testing import CliRunner

from tf_flowops import cli
from tf_flowops_launcher import HELP, upkeep


def help_pages() -> dict[str, str]:
    app = copy.copy(cli.app)
    app.registered_commands = cli.app.registered_commands + upkeep.app.registered_commands

    def page(*command: str) -> str:
        return CliRunner().invoke(app, [*command, "--help"], prog_name="tf-flowops").output

    commands = typer.main.get_group(app).commands
    return {"tf-flowops.txt": page(), **{f"{name}.txt": page(name) for name in commands}}


if __name__ == "__main__":
    shutil.rmtree(HELP, ignore_errors=True)
    HELP.mkdir()
    for name, text in help_pages().items():
        (HELP / name).write_text(text, encoding="utf-8")
