"""The command line: parse, call, print."""

import gc
import os
import signal
import sys
from contextlib import suppress
from importlib import import_module
from typing import NoReturn

from harness.cli import streams
from harness.errors import HarnessError, Interrupted, describe

# Each command's module and function, and its heading in the help.
_COMMANDS = {
    "run": ("running", "run", "Run"),
    "check": ("running", "check", "Run"),
    "shell": ("shell", "shell", "Run"),
    "bench": ("suites", "bench", "Run"),
    "regrade": ("regrading", "regrade", "Run"),
    "merge": ("suites", "merge", "Run"),
    "compare": ("comparing", "compare", "Run"),
    "init": ("authoring", "init", "Tasks"),
    "validate": ("authoring", "validate", "Tasks"),
    "import": ("importing", "import_suite", "Tasks"),
    "list": ("evidence", "list_runs", "Receipts"),
    "show": ("evidence", "show", "Receipts"),
    "verify": ("evidence", "verify", "Receipts"),
    "reveal": ("sealed", "reveal", "Receipts"),
    "pack": ("sealed", "pack", "Receipts"),
    "unpack": ("sealed", "unpack", "Receipts"),
    "export": ("evidence", "export", "Receipts"),
    "key": ("evidence", "key", "Receipts"),
    "schema": ("evidence", "schema", "Receipts"),
    "doctor": ("machine", "doctor", "Machine"),
    "recover": ("machine", "recover", "Machine"),
    "image": ("images", "image", "Machine"),
    "prune": ("evidence", "prune", "Machine"),
}
_ABOUT = """Run a coding agent on a task, grade it with hidden checks, and leave a receipt.

Exit status: 0 pass, 1 fail, 2 refused before anything ran, 3 error, 128+N on signal N."""
_PATIENCE_S, _PATIENCE_AFTER_SIGNAL_S = 5, 0.2
"""How long an exit waits for a reader of standard error that takes nothing."""


def main() -> NoReturn:
    # If SIGCHLD were inherited as ignored, every child would seem to succeed.
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    # Imports make many objects and no garbage, so the collector can run less often.
    gc.set_threshold(50_000)
    # No plugin of pydantic's gets to see a task, and looking for them is slow.
    os.environ["PYDANTIC_DISABLE_PLUGINS"] = "__all__"
    progress = streams.install()
    arguments = sys.argv[1:]
    is_one_run = arguments[:1] in (["run"], ["check"]) and os.geteuid() == 0
    if is_one_run:
        from harness.sandbox.launcher import Launcher

        # The launcher is started first, so that it loads while this process does.
        with Launcher() as launcher:
            launcher.preload_pytest(arguments[1:])
            status = _status(arguments, launcher)
    else:
        status = _status(arguments, None)
    with suppress(OSError, KeyboardInterrupt):
        sys.stdout.flush()
        progress.drain(_PATIENCE_AFTER_SIGNAL_S if status > 128 else _PATIENCE_S)
    if is_one_run:
        # All is written and released. An orderly exit would add a tenth to a short run.
        os._exit(status)
    sys.exit(status)


def _status(arguments: list[str], launcher: object) -> int:
    try:
        _dispatch(arguments, launcher)
    except SystemExit as ending:
        return ending.code if isinstance(ending.code, int) else 0
    except Interrupted as interruption:
        return interruption.exit_status
    except KeyboardInterrupt:
        return 130
    except Exception as error:
        if os.environ.get("HARNESS_TRACEBACK"):
            raise
        from harness.pages.text import inert

        with suppress(OSError):
            print(f"harness: {inert(describe(error))}", file=sys.stderr)
        return error.exit_status if isinstance(error, HarnessError) else 3
    return 0


def _dispatch(arguments: list[str], launcher: object) -> None:
    import typer

    app = typer.Typer(
        help=_ABOUT,
        add_completion=True,
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"]},
    )

    @app.callback()
    def options(
        version: bool = typer.Option(
            False, "--version", callback=_print_version, is_eager=True, help="Print the version."
        ),
    ) -> None:
        pass

    # Only the command that was named is loaded.
    named = [name for name in arguments[:1] if name in _COMMANDS]
    for name in named or _COMMANDS:
        module, function, heading = _COMMANDS[name]
        command = getattr(import_module(f"harness.cli.{module}"), function)
        if isinstance(command, typer.Typer):
            app.add_typer(command, name=name, rich_help_panel=heading)
        else:
            app.command(name, rich_help_panel=heading)(command)
    app(arguments, prog_name="harness", obj=launcher)


def _print_version(wanted: bool) -> None:
    if wanted:
        from harness import __version__

        print(f"harness {__version__}")
        sys.exit(0)
