"""The `bayesbandit` command."""

import argparse
import gc
import io
import os
import sys
from collections.abc import Sequence

from bayesbandit._utils.formatting import escape_control_characters
from bayesbandit._utils.option_names import use_flag_names
from bayesbandit.cli import compare, decide, gittins, learn_prior, plan, solve
from bayesbandit.cli.arguments import STORED_FLAGS
from bayesbandit.errors import FitError, InputError, StoreError

EXIT_BAD_INPUT = 2
EXIT_INTERRUPTED = 130
EXIT_BROKEN_PIPE = 141
COLLECTION_THRESHOLD = 1_000_000


def run_process() -> int:
    """Run `main` as the whole process, with fewer garbage collections.

    Importing JAX and tracing a model allocate many objects that are never garbage, and each full collection visits
    them all, as do those at the interpreter's shutdown.
    """
    gc.set_threshold(COLLECTION_THRESHOLD)
    try:
        return main()
    finally:
        gc.freeze()


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        prog="bayesbandit",
        description="Decide A/B/n tests, compare bandit policies, and solve bandits.",
        suggest_on_error=True,
    )
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for command in (plan, decide, learn_prior, compare, gittins, solve):
        command.add_parser(commands)
    options = vars(parser.parse_args(argv))
    options.pop(STORED_FLAGS, None)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with use_flag_names():
            options.pop("run")(**options)
        sys.stdout.flush()
    except (InputError, FitError, StoreError) as error:
        print(escape_control_characters(str(error)), file=sys.stderr)
        return EXIT_BAD_INPUT
    except KeyboardInterrupt:
        return EXIT_INTERRUPTED
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or the last flush would fail again
        return EXIT_BROKEN_PIPE
    return 0
