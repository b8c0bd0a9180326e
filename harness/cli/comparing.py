"""The command `compare`."""

from pathlib import Path
from typing import Annotated

import typer


def compare(
    before: Annotated[Path, typer.Argument(help="A bench's --out, or its summary.json.")],
    after: Annotated[Path, typer.Argument(help="Another, of the same tasks.")],
    as_json: Annotated[bool, typer.Option("--json", help="Print the comparison as JSON.")] = False,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Also write index.html and compare.json.")
    ] = None,
) -> None:
    """Compare two benches task by task: gains, losses, cost, tokens and time."""
    from harness.bench import comparison, comparison_reports
    from harness.bench.wording import printable
    from harness.pages.text import inert, inert_json

    benches = comparison.Bench.read(before), comparison.Bench.read(after)
    compared = comparison.compare(*benches)
    if out is not None:
        comparison_reports.write_comparison(compared, *benches, out)
    if as_json:
        print(inert_json(compared.model_dump(mode="json")))
        return
    lines = list(comparison_reports.terminal_lines(compared))
    if out is not None:
        lines.append(f"Report: {out / comparison_reports.PAGE_FILE}")
    print("\n".join(inert(printable(line)) for line in lines))
