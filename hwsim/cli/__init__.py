"""`hwsim COMMAND`. Exit status: 0 fine, 1 a mismatch or finding, 2 bad input."""

from __future__ import annotations

import atexit
import gc
import importlib
import os
import sys
import warnings
from typing import Annotated, NoReturn

import typer

import hwsim
from hwsim.cli.output import TAKES_NEGATIVES, complain, group

# Each is a module with an `app` of subcommands, or one `command`. Only the one that is asked for is imported.
COMMANDS = (
    "desc",
    "layout",
    "swizzle",
    "banks",
    "dot",
    "matmul",
    "diagnose",
    "convert",
    "trick",
    "amx",
    "ir",
    "run",
    "exec",
    "conform",
    "fuzz",
    "explore",
    "list",
)


def application(names: tuple[str, ...] = COMMANDS) -> typer.Typer:
    app = group("The exact bits that matrix hardware would produce, and why.", "hwsim desc explain 0x4000004000010040")

    @app.callback(invoke_without_command=True)
    def version(version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False) -> None:
        if version:
            print(f"hwsim {hwsim.__version__}")

    for name in names:
        module = importlib.import_module(f"hwsim.cli.{'listing' if name == 'list' else name}")
        if hasattr(module, "app"):
            app.add_typer(module.app, name=name)
        else:
            settings = TAKES_NEGATIVES if name in ("dot", "convert", "trick", "run") else None
            app.command(name, context_settings=getattr(module, "CONTEXT_SETTINGS", settings))(module.command)
    return app


def main(arguments: list[str] | None = None) -> NoReturn:
    arguments = (sys.argv[1:] if arguments is None else arguments) or ["--help"]
    atexit.register(gc.freeze)  # or a short command spends a tenth of its time on a last search for cycles
    with warnings.catch_warnings():
        warnings.simplefilter("default", hwsim.HwsimWarning)
        warnings.showwarning = lambda message, *_: complain("warning", message)
        try:
            _run(arguments)
        except hwsim.HwsimError as error:
            _fail(error)
        except MemoryError:
            _fail("There is not enough memory for this. Pass smaller arrays.")
        except OSError as error:  # such as a full disk
            _fail(f"Cannot {f'use {error.filename}' if error.filename else 'finish'}: {error.strerror or error}.")
    sys.exit(0)


def _run(arguments: list[str]) -> None:
    try:
        application((arguments[0],) if arguments[0] in COMMANDS else COMMANDS)(arguments, prog_name="hwsim")
    finally:
        _flush()


def _flush() -> None:
    """Python would do this as it exits, when a failure can no longer be reported."""
    try:
        print(end="", flush=True)
    except OSError as error:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or it would try again
        if not isinstance(error, BrokenPipeError):  # a reader such as `head` has seen enough
            _fail(f"Cannot write to standard output: {error.strerror}.")


def _fail(message: object) -> NoReturn:
    complain("error", message)
    sys.exit(2)
