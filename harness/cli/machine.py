"""The commands that look after the machine: doctor and recover."""

from typing import Annotated

import typer


def doctor(
    as_json: Annotated[bool, typer.Option("--json", help="Print the results as JSON.")] = False,
) -> None:
    """Try each mechanism for real. Exits 0 if a strict run could start here."""
    from harness.doctor import examine

    report = examine()
    print(report.model_dump_json(indent=2) if as_json else report)
    raise typer.Exit(0 if report.ok else 1)


def recover(
    forget: Annotated[
        str | None,
        typer.Option(metavar="RUN", help="Give up restoring this run's workspace: it is gone."),
    ] = None,
) -> None:
    """Finish the teardown of runs that died. Every run starts with this."""
    from harness import recovery
    from harness.pages.text import inert

    if forget is not None:
        recovery.forget(forget)
    results = recovery.recover()
    for result in results:
        typer.echo(inert(str(result)), err=bool(result.errors))
    if not results:
        print("nothing to recover")
    raise typer.Exit(3 if any(result.errors for result in results) else 0)
