"""The `rushlight` command: arguments and printing only.

Each command imports what it needs when it runs, so that `--help` and a mistyped option answer at once.
"""

from rushlight.cli.application import main

__all__ = ["main"]
