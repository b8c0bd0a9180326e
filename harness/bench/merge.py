"""Joining the shards of a bench into one output folder."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from harness.bench.folder import Folder
from harness.bench.output import LOG, Output, Started, read_log, read_receipt
from harness.bench.reports import write_reports
from harness.bench.summary import MAX_BYTES, Gates, Result, Summary, parse_summary, summarize
from harness.bench.wording import printable
from harness.errors import Refusal
from harness.evidence.layout import JOURNAL, MAX_FILE_BYTES, OUTPUT_FILES
from harness.evidence.reading import journal_lines
from harness.pages.text import count

_DIFFERENCES = {
    "agent": "a different agent",
    "strict": "a different setting of --strict",
    "repeat": "a different --repeat",
    "tasks": "a different selection of tasks",
}


class _Source(NamedTuple):
    """One run, and the shard's folder that holds it."""

    folder: Path
    result: Result
    started: Started | None


def read_summary(folder: Folder) -> Summary:
    if not folder.has("summary.json"):
        raise Refusal(
            f"{folder.path}: holds no summary.json. Name the --out of a bench that has ended; "
            "if it was killed, run it again first."
        )
    return parse_summary(folder.read("summary.json", MAX_BYTES), folder.path / "summary.json")


def merge_shards(folders: Sequence[Path], out: Path, gates: Gates) -> Summary:
    """Every run must be in exactly one of `folders`. Nothing is written until that is known."""
    summaries: list[Summary] = []
    sources: dict[tuple[str, int], _Source] = {}
    for path in folders:
        if Path(os.path.realpath(out)).is_relative_to(os.path.realpath(path)):
            raise Refusal(f"--out {out} is within {path}, which is being merged. Choose another.")
        with Folder.open(path) as folder:
            summaries.append(read_summary(folder))
            for field, difference in _DIFFERENCES.items():
                if getattr(summaries[-1].scope, field) != getattr(summaries[0].scope, field):
                    raise Refusal(
                        f"{path} and {folders[0]} were run with {difference}. Run every shard "
                        "with the same options."
                    )
            _collect(folder, summaries[-1], sources)
    scope = summaries[0].scope.model_copy(update={"shard": "1/1"})
    order = [(task, repeat + 1) for task in scope.tasks for repeat in range(scope.repeat)]
    if missing := [run for run in order if run not in sources]:
        given = ", ".join(summary.scope.shard for summary in summaries)
        raise Refusal(
            f"{count(len(missing), 'run')} of {len(order)} missing: {_some(missing)}. The "
            f"shards given are {printable(given)}. Add the others, and finish any that stopped."
        )
    _require_same_tasks(list(sources.values()))
    gates.require_overlap(scope.tasks)

    with Output(out) as output:
        if output.folder.has(LOG):
            raise Refusal(f"{out}: already holds a bench. Choose another --out, or remove it.")
        copies = [_copy(sources[run], output) for run in order]
        output.begin_log(copy.started for copy in copies if copy.started)
        agent = next((summary.agent for summary in summaries if summary.agent), None)
        merged = summarize(summaries[0].suite, agent, scope, [c.result for c in copies], gates)
        merged.other_cost_usd = round(sum(summary.other_cost_usd for summary in summaries), 8)
        write_reports(output.folder, merged)
    return merged


def _collect(folder: Folder, summary: Summary, sources: dict[tuple[str, int], _Source]) -> None:
    log = {started.path: started for started in read_log(folder)}
    doubled = [(run.task, run.repeat) for run in summary.runs if (run.task, run.repeat) in sources]
    if doubled:
        raise Refusal(
            f"{count(len(doubled), 'run')} doubled, in {sources[doubled[0]].folder} and "
            f"{folder.path}: {_some(doubled)}. Give each shard once."
        )
    for result in summary.runs:
        started = log.get(result.path or "")
        receipt = read_receipt(folder, started.path) if started else None
        if started and receipt and receipt.verdict == result.verdict:
            result = Result.of(result.run, started.path, receipt)
        elif result.path is not None or result.verdict != "error":
            raise Refusal(
                f"{folder.path}: the receipt of {_some([(result.task, result.repeat)])}, or its "
                f"line in {LOG}, is missing or disagrees with summary.json. Copy the whole "
                "folder, or run that shard again."
            )
        sources[result.task, result.repeat] = _Source(folder.path, result, started)


def _require_same_tasks(sources: list[_Source]) -> None:
    # Digests are keyed, so only those made with one key can be compared.
    seen: dict[tuple[str, str], str] = {}
    for _, result, started in sources:
        if started and result.verdict != "error":
            key, _, digest = started.task.partition(":")
            if seen.setdefault((result.task, key), digest) != digest:
                raise Refusal(
                    f"the task {printable(result.task)} differs between shards. Run them all on "
                    "the same suite."
                )


def _copy(source: _Source, output: Output) -> _Source:
    if source.started is None:
        return source
    path = output.new_run(source.result.task)
    with Folder.open(source.folder) as folder, folder.below(source.started.path) as run:
        output.fill_run(path, {name: _pieces(run, name) for name in OUTPUT_FILES if run.has(name)})
    result = replace(source.result, path=path)
    return _Source(output.path, result, source.started._replace(path=path))


def _pieces(run: Folder, name: str) -> Iterator[bytes]:
    """A file of a run's output, within the limits that `verify` has for it."""
    with run.reading(name, None if name == JOURNAL else MAX_FILE_BYTES) as file:
        if name == JOURNAL:
            yield from journal_lines(file, run.path)
        else:
            yield from iter(lambda: file.read(1 << 20), b"")


def _some(runs: list[tuple[str, int]]) -> str:
    names = [printable(task) + (f" [{repeat}]" if repeat > 1 else "") for task, repeat in runs[:10]]
    return ", ".join(names) + (f" and {len(runs) - 10} more" if len(runs) > 10 else "")
