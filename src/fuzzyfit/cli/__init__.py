"""The command line: arguments in, text out.

`commands` and `arguments` declare it and import nothing heavy. `actions` does the work.
"""

from fuzzyfit.cli.commands import main

__all__ = ["main"]
