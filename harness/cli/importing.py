"""The command that turns outside material into tasks: import."""

from collections import Counter
from pathlib import Path
from typing import Annotated

import typer

from harness.cli import options

_MAX_PROBLEMS_SHOWN = 100
_MAX_PROBLEM_LENGTH = 5000


def import_suite(
    format: Annotated[
        str, typer.Argument(help="git, harbor, humaneval, mbpp, exercism or swebench.")
    ],
    source: Annotated[Path, typer.Argument(help="A file of rows, a clone, or Harbor's tasks.")],
    dest: Annotated[Path, typer.Argument(help="The suite's folder.")],
    task: Annotated[
        list[str] | None, typer.Option(metavar="GLOB", help="Only these names. Repeatable.")
    ] = None,
    repo: Annotated[
        Path | None, typer.Option(metavar="DIR", help="swebench: a clone, in place of the images.")
    ] = None,
    python: Annotated[
        Path | None, typer.Option(metavar="DIR", help="swebench: the tests' Python environment.")
    ] = None,
    commits: Annotated[
        str | None, typer.Option(metavar="REV|A..B", help="git: the commits to make tasks of.")
    ] = None,
    test: Annotated[
        str | None,
        typer.Option(metavar="COMMAND", help="git: what runs the tests. By default it is guessed."),
    ] = None,
    network: Annotated[
        str | None,
        typer.Option(metavar="POLICY", help="harbor: none, public, host, or HOST:PORT,..."),
    ] = None,
    base: Annotated[
        list[str] | None,
        typer.Option(metavar="OLD=NEW", help="harbor, swebench: use NEW for the image OLD."),
    ] = None,
    settings: options.Set = None,
) -> None:
    """Turn a repository's history, or a public benchmark, into a suite."""
    from harness.bench.console import say
    from harness.errors import Refusal
    from harness.importers import import_tasks
    from harness.pages.text import count
    from harness.state.signals import interruptible

    trusts: Counter[str] = Counter()
    bad = 0
    dropped: Counter[str] = Counter()
    imports = import_tasks(
        format,
        source,
        dest,
        only=task or (),
        repo=repo,
        python=python,
        commits=commits,
        test=test,
        settings=settings or (),
        network=network,
        bases=base or (),
    )
    with interruptible():
        for done in imports:
            if done.dropped:
                dropped[done.dropped] += 1
                say(f"{done.place}: dropped, as it {done.problem}.")
                continue
            if done.problem:
                bad += 1
                if bad <= _MAX_PROBLEMS_SHOWN:
                    said = f"{done.place}: {done.name and f'{done.name}: '}{done.problem}."
                    say(said[:_MAX_PROBLEM_LENGTH])
                continue
            trusts[done.trust] += 1
            if done.notes or format in ("git", "exercism"):
                say(f"{done.name}: {'; '.join([done.trust, *done.notes])}", stdout=True)
    if bad > _MAX_PROBLEMS_SHOWN:
        say(f"{bad - _MAX_PROBLEMS_SHOWN:,} more problems are not shown.")
    for reason, number in dropped.most_common():
        say(f"Dropped {number:,}: {reason}.", stdout=True)
    if not trusts:
        remedy = "The reasons are above." if bad or dropped else "Check SOURCE and --task."
        raise Refusal(f"{source}: nothing was imported. {remedy}")
    kinds = ", ".join(f"{number} {trust}" for trust, number in trusts.most_common())
    say(f"Imported {count(trusts.total(), 'task')} into {dest}: {kinds}.", stdout=True)
    if bad:
        say(f"{bad} could not be imported.")
        raise typer.Exit(1)
