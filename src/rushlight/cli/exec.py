"""`rushlight exec`."""

import os
import subprocess
import sys
from typing import Annotated

import typer

#: Everything from the first word that is not ours belongs to Python.
CONTEXT_SETTINGS = {"allow_interspersed_args": False, "ignore_unknown_options": True}


def execute(
    names: Annotated[
        list[str], typer.Option("--as", metavar="NAME", help="The library to stand in for: onnxruntime.")
    ],
    arguments: Annotated[
        list[str],
        typer.Argument(
            metavar="SCRIPT [ARGS]...", help="What Python is to run: a script, or -m and a module."
        ),
    ],
) -> None:
    """Run a Python program with Rushlight in the place of another library."""
    from rushlight.aliases import install_as

    for name in names:
        install_as(name)
    # A fresh Python gives the program its own arguments, signals, tracebacks and exit code.
    command = [sys.executable, *arguments]
    if sys.platform == "win32":  # There `execv` returns to the shell before the program has ended.
        raise typer.Exit(subprocess.call(command))
    os.execv(sys.executable, command)
