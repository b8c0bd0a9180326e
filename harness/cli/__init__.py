"""The command line: parse, call, print."""

import gc
import os
import signal
import sys
from contextlib import suppress
from importlib import import_module
from typing import TYPE_CHECKING, Any, NoReturn

from harness.cli import streams
from harness.errors import HarnessError, Interrupted, describe

if TYPE_CHECKING:
    from harness.sandbox.launcher import Launcher

# Each command's module and function, and its line in the list of commands.
_COMMANDS = {
    "run": ("running", "run", "Run an agent on a task, grade its work, and write a receipt."),
    "check": ("running", "check", "Grade a folder or a patch, with no agent."),
    "shell": ("shell", "shell", "Open a terminal in the worker's sandbox."),
    "bench": ("suites", "bench", "Run every task of a suite."),
    "regrade": ("regrading", "regrade", "Grade saved work against today's checks, with no agent."),
    "merge": ("suites", "merge", "Join the shards of a bench."),
    "compare": ("comparing", "compare", "Compare two benches, task by task."),
    "init": ("authoring", "init", "Write a small working task, to start your own from."),
    "validate": ("authoring", "validate", "Check that a task is sound."),
    "import": ("importing", "import_suite", "Turn git history or a benchmark into tasks."),
    "list": ("evidence", "list_runs", "List the runs on this machine, newest first."),
    "show": ("evidence", "show", "Print a run's receipt, changes and steps."),
    "verify": ("evidence", "verify", "Check that a run's output is exactly what was signed."),
    "reveal": ("sealed", "reveal", "Print the failing tests and their messages, to root."),
    "pack": ("sealed", "pack", "Encrypt runs with their sealed stores."),
    "unpack": ("sealed", "unpack", "Add packed runs to this machine."),
    "export": ("evidence", "export", "Print a run in another tool's format."),
    "key": ("evidence", "key", "Print the public half of the signing key."),
    "schema": ("evidence", "schema", "Print a JSON Schema."),
    "doctor": ("machine", "doctor", "Try each mechanism for real."),
    "recover": ("machine", "recover", "Finish the teardown of runs that died."),
    "image": ("images", "image", "Build, list and remove the images that tasks run in."),
    "prune": ("evidence", "prune", "Remove old runs and unused cache entries."),
}
_ABOUT = """Run a coding agent on a task, grade it with hidden checks, and leave a receipt.

Exit status: 0 pass, 1 fail, 2 refused before anything ran, 3 error, 128+N on signal N."""
_PATIENCE_S, _PATIENCE_AFTER_SIGNAL_S = 5, 0.2
"""How long an exit waits for a reader of standard error that takes nothing."""


def main() -> NoReturn:
    # If SIGCHLD were inherited as ignored, every child would seem to succeed.
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    # Imports make many objects and no garbage, so the collector can run less often.
    gc.set_threshold(200_000)
    # No plugin of pydantic's gets to see a task, and looking for them is slow.
    os.environ["PYDANTIC_DISABLE_PLUGINS"] = "__all__"
    progress = streams.install()
    arguments = sys.argv[1:]
    is_one_run = arguments[:1] in (["run"], ["check"]) and os.geteuid() == 0
    if is_one_run:
        from harness import descriptors
        from harness.sandbox.launcher import Launcher

        descriptors.grow_table()
        # The launcher is started first, so that it loads while this process does.
        with Launcher(for_one_run=True) as launcher:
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
    gc.freeze()  # Or the exit would search every loaded module for garbage, more than once.
    sys.exit(status)


def _status(arguments: list[str], launcher: "Launcher | None") -> int:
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


def _dispatch(arguments: list[str], launcher: "Launcher | None") -> None:
    if launcher:
        from harness.sandbox import levels

        levels.try_meanwhile(launcher)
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

    # Only the command that was named is loaded. To list the commands, none has to be.
    named = [name for name in arguments[:1] if name in _COMMANDS]
    only_listed = _COMMANDS.keys().isdisjoint(arguments) and "_HARNESS_COMPLETE" not in os.environ
    for name in named or _COMMANDS:
        module, function, summary = _COMMANDS[name]
        command = _nothing if only_listed else _load(module, function)
        if isinstance(command, typer.Typer):
            app.add_typer(command, name=name, short_help=summary)
        else:
            app.command(name, short_help=summary)(command)
    app(arguments, prog_name="harness", obj=launcher)


def _load(module: str, function: str) -> Any:
    return getattr(import_module(f"harness.cli.{module}"), function)


def _nothing() -> None:
    pass


def _print_version(wanted: bool) -> None:
    if wanted:
        from harness import __version__

        print(f"harness {__version__}")
        sys.exit(0)
