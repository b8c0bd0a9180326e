"""`harness compare`: two benches' results, task by task."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean, pvariance
from typing import Literal, Self

from pydantic import Field

from harness import userfiles
from harness.bench.digests import same_key
from harness.bench.folder import Folder
from harness.bench.output import RUN_PATH, read_log
from harness.bench.plan import natural_order
from harness.bench.summary import MAX_BYTES, Z_95, Part, Result, Summary, parse_summary
from harness.errors import Refusal
from harness.evidence.receipt import AgentInfo

Change = Literal["lost", "gained", "same"]


@dataclass(frozen=True)
class Bench:
    """One of the two results."""

    source: Path
    folder: Path
    summary: Summary
    digests: dict[str, str]
    """Of each task's content, by its folder in the suite. Empty if only the summary was kept."""

    @classmethod
    def read(cls, source: Path) -> Self:
        """`source` is a bench's output folder, or its summary.json."""
        path = source / "summary.json" if source.is_dir() else source
        if source.is_dir() and not path.exists():
            raise Refusal(f"{source}: holds no summary.json. Name the --out of a `harness bench`.")
        summary = parse_summary(userfiles.read_bytes(path, MAX_BYTES), path)
        graded = {run.path for run in summary.runs if run.verdict != "error"}
        digests = {}
        if path.name == "summary.json":
            with Folder.open(path.parent) as folder:
                digests = {run.folder: run.task for run in read_log(folder) if run.path in graded}
        return cls(source, path.parent, summary, digests)

    def graded_runs(self) -> dict[str, list[Result]]:
        by_task = defaultdict(list)
        for run in self.summary.runs:
            if run.verdict != "error":
                by_task[run.task].append(run)
        return by_task


class Means(Part):
    """For a mean run: of one task, or of the tasks that both sides graded, each weighted alike."""

    pass_rate: float
    score: float
    cost_usd: float | None = Field(description="null if that of any run is not known")
    tokens: float
    wall_s: float

    @classmethod
    def of(cls, parts: Sequence["Result | Means"]) -> Self:
        costs = [part.cost_usd for part in parts if part.cost_usd is not None]
        passes = (p.pass_rate if isinstance(p, Means) else p.verdict == "pass" for p in parts)
        return cls(
            pass_rate=fmean(passes),
            score=fmean(part.score or 0 for part in parts),
            cost_usd=fmean(costs) if len(costs) == len(parts) else None,
            tokens=fmean(part.tokens for part in parts),
            wall_s=fmean(part.wall_s for part in parts),
        )


class TaskSide(Part):
    passed: int
    graded: int
    mean: Means
    path: str | None = Field(description="the output of a run that did not pass, or of the first")
    cause: str = Field(description="why that run did not pass")

    @classmethod
    def of(cls, runs: Sequence[Result]) -> Self:
        shown = next((run for run in runs if run.verdict != "pass"), runs[0])
        return cls(
            passed=sum(run.verdict == "pass" for run in runs),
            graded=len(runs),
            mean=Means.of(runs),
            path=shown.path if RUN_PATH.fullmatch(shown.path or "") else None,
            cause=shown.cause or shown.reason,
        )


class TaskPair(Part):
    task: str
    change: Change
    before: TaskSide
    after: TaskSide


class Side(Part):
    source: str
    suite: str
    agent: AgentInfo | None
    strict: bool
    errors: int
    pending: int
    cost_usd: float | None = Field(description="of the whole bench")
    mean: Means
    unpaired: list[str] = Field(description="the tasks that only this side graded")


class Difference(Part):
    """After less before, with a paired 95% interval."""

    value: float
    low: float
    high: float


class Comparison(Part):
    schema_version: Literal[1] = Field(default=1, alias="schema")
    before: Side
    after: Side
    gained: list[str]
    lost: list[str]
    pass_rate: Difference
    score: Difference
    p_value: float = Field(description="of the exact two-sided sign test on gained and lost")
    edited: list[str] = Field(description="the tasks whose content is known to differ")
    tasks: list[TaskPair] = Field(description="those that both graded: lost, gained, then the rest")


def compare(before: Bench, after: Bench) -> Comparison:
    """A task is compared if both sides have a pass or a failure for it."""
    old, new = before.graded_runs(), after.graded_runs()
    names = sorted(old.keys() & new.keys(), key=natural_order)
    if not names:
        raise Refusal(
            f"{before.source} and {after.source} have no task that both graded. Compare two "
            "benches of the same suite."
        )
    pairs = [_pair(name, TaskSide.of(old[name]), TaskSide.of(new[name])) for name in names]
    gained, lost = ([p.task for p in pairs if p.change == kind] for kind in ("gained", "lost"))
    digests = {
        name: (before.digests.get(old[name][0].folder), after.digests.get(new[name][0].folder))
        for name in names
    }
    return Comparison(
        before=_side(before, [pair.before for pair in pairs], [t for t in old if t not in new]),
        after=_side(after, [pair.after for pair in pairs], [t for t in new if t not in old]),
        gained=gained,
        lost=lost,
        pass_rate=paired_difference(
            [p.after.mean.pass_rate - p.before.mean.pass_rate for p in pairs]
        ),
        score=paired_difference([p.after.mean.score - p.before.mean.score for p in pairs]),
        p_value=sign_test(len(gained), len(lost)),
        edited=[name for name, (a, b) in digests.items() if a and b and a != b and same_key(a, b)],
        tasks=sorted(pairs, key=lambda pair: ("lost", "gained", "same").index(pair.change)),
    )


def _pair(task: str, before: TaskSide, after: TaskSide) -> TaskPair:
    rise = after.passed * before.graded - before.passed * after.graded
    change: Change = "gained" if rise > 0 else "lost" if rise < 0 else "same"
    return TaskPair(task=task, change=change, before=before, after=after)


def _side(bench: Bench, tasks: Sequence[TaskSide], unpaired: list[str]) -> Side:
    summary = bench.summary
    return Side(
        source=str(bench.source),
        suite=summary.suite,
        agent=summary.agent,
        strict=summary.scope.strict,
        errors=summary.errors,
        pending=summary.pending,
        cost_usd=summary.cost_usd,
        mean=Means.of([task.mean for task in tasks]),
        unpaired=unpaired,
    )


def paired_difference(differences: Sequence[float]) -> Difference:
    """The mean of the tasks' differences, each from -1 to 1, with a 95% interval.

    It is a Wald interval with one gained and one lost task added, so that it is never empty, even
    if all tasks agree. For one run of each task, that is the interval of Bonett and Price (2012).
    """
    padded = [*differences, 1.0, -1.0]
    centre, half = fmean(padded), Z_95 * math.sqrt(pvariance(padded) / len(padded))
    ends = (fmean(differences), max(centre - half, -1), min(centre + half, 1))
    value, low, high = (round(end, 6) + 0.0 for end in ends)
    return Difference(value=value, low=low, high=high)


def sign_test(gained: int, lost: int) -> float:
    """How often chance alone splits the changed tasks at least this unevenly."""
    changed = gained + lost
    ways = tail = 1
    for taken in range(min(gained, lost)):
        ways = ways * (changed - taken) // (taken + 1)
        tail += ways
    return min(2 * tail / (1 << changed), 1.0)
