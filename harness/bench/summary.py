"""summary.json: the results of a bench, its pass rates and its gates."""

import json
import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from harness import json_size, userfiles
from harness.bench.causes import cause_of, control_of
from harness.bench.plan import MAX_RUNS, Planned
from harness.errors import Refusal
from harness.evidence.receipt import AgentInfo, Receipt, Verdict
from harness.evidence.receipt.base import Entries, Items

MAX_BYTES = 1 << 30
MAX_VALUES = 40 * MAX_RUNS
"""Keys and values in a summary.json that is read."""
MAX_CAUSES = 10
Z_95 = 1.959963984540054


class Part(BaseModel):
    """The base of each object in summary.json and compare.json."""

    model_config = ConfigDict(defer_build=True, serialize_by_alias=True, validate_by_name=True)


# Not a model, which is several times the size: a bench keeps one for every run.
@dataclass(frozen=True, slots=True)
class Result:
    """One run. Its text is the receipt's, so it is masked already."""

    task: str
    verdict: Verdict
    path: str | None = None
    """The run's output folder, relative to the bench's. None if it left no receipt."""
    folder: str = ""
    """The task's folder, relative to the suite."""
    repeat: int = 1
    end_reason: str = ""
    reason: str = ""
    trust: str = ""
    """The weakest trust among its checks."""
    level: str = ""
    findings: int = 0
    tokens: int = 0
    wall_s: float = 0
    unproven: bool = False
    """Whether its clean-up or restore was not proven."""
    score: float | None = None
    """The run's score, from 0 to 1. An error has none."""
    cost_usd: float | None = None
    steps: int = 0
    control: str = "not_run"
    """The worst result among its checks' controls."""
    cause: str = ""
    """Why it did not pass, in words that other runs share."""

    @classmethod
    def of(cls, run: Planned, path: str, receipt: Receipt) -> Self:
        missed = (
            f"{c.name}: {c.reason or c.verdict}" for c in receipt.checks if c.verdict != "pass"
        )
        expected = ("patch_sealed",) if receipt.agent.kind == "solution" else ()
        return cls(
            **run._asdict(),
            verdict=receipt.verdict,
            path=path,
            end_reason=receipt.end_reason,
            reason="; ".join(receipt.errors[:1] or missed)[:500],
            trust=min((check.trust for check in receipt.checks), default=""),
            level=receipt.isolation.level,
            findings=sum(finding.kind not in expected for finding in receipt.findings),
            tokens=receipt.usage.input_tokens + receipt.usage.output_tokens,
            wall_s=round(receipt.resources.wall_s, 3),
            unproven=receipt.cleanup.status != "proven" or bool(receipt.ownership.unrestored),
            score=None if receipt.verdict == "error" else receipt.score,
            cost_usd=receipt.usage.cost_usd,
            steps=receipt.steps,
            control=control_of(receipt),
            cause=cause_of(receipt),
        )

    def __post_init__(self) -> None:
        if self.score is None and self.verdict != "error":  # Earlier releases gave no scores.
            object.__setattr__(self, "score", float(self.verdict == "pass"))

    @property
    def run(self) -> Planned:
        return Planned(self.task, self.folder, self.repeat)


class PassAtK(Part):
    k: int
    value: float
    low: float = Field(description="of the 95% interval")
    high: float
    tasks: int = Field(description="those with at least k graded runs")


class GateResult(Part):
    name: str = Field(description="min-pass-rate or baseline")
    met: bool
    detail: str
    regressions: Items[str] = []


class Cause(Part):
    cause: str
    verdict: Verdict
    runs: int


class Scope(Part):
    """What the whole bench is, over all its shards."""

    tasks: Items[str]
    repeat: int = Field(ge=1, le=MAX_RUNS)
    shard: str
    agent: str = Field(description="a digest of the agent's options")
    strict: bool


class Summary(Part):
    schema_version: Literal[1] = Field(default=1, alias="schema")
    suite: str
    agent: AgentInfo | None = None
    total: int
    passed: int
    failed: int
    errors: int
    pending: int = Field(0, description="runs that an interruption left undone; not in total")
    pass_rate: float | None = Field(None, description="passed / (passed + failed)")
    mean_score: float | None = Field(None, description="of the runs that passed or failed")
    cost_usd: float | None = Field(None, description="of `runs`; null if any is not known")
    other_cost_usd: float = Field(
        default=0, description="of the folder's other runs, such as errors that were retried"
    )
    stopped_at_cost_usd: float | None = Field(
        default=None, description="the --max-cost that left runs pending"
    )
    controls: Entries[int] = Field(default={}, description="runs by their worst control's result")
    causes: Items[Cause] = Field(default=[], description="the commonest among failures and errors")
    pass_at_k: Items[PassAtK] = []
    gates: Items[GateResult] = []
    scope: Scope
    runs: Items[Result]

    @property
    def tokens(self) -> int:
        return sum(run.tokens for run in self.runs)

    @property
    def unproven(self) -> int:
        return sum(run.unproven for run in self.runs)

    @property
    def exit_status(self) -> int:
        if self.errors or self.pending or self.unproven:
            return 3
        return 0 if all(gate.met for gate in self.gates) else 1


class Tally(NamedTuple):
    """One task's passes, and its runs that passed or failed."""

    passed: int
    graded: int


def tally(results: Iterable[Result]) -> dict[str, Tally]:
    """A tally for each task with a graded run. Errors say nothing about the agent."""
    tallies: dict[str, Tally] = {}
    for result in results:
        if result.verdict != "error":
            passed, graded = tallies.get(result.task, (0, 0))
            tallies[result.task] = Tally(passed + (result.verdict == "pass"), graded + 1)
    return tallies


def pass_at_k(tallies: Iterable[Tally], k: int) -> PassAtK | None:
    """The unbiased estimator of Chen et al. (2021), with a Wilson interval over tasks.

    Runs of one task are not independent, so the sample's size is the number of tasks. No score
    between 0 and 1 varies more than a coin of the same mean, so the interval errs wide.
    """
    scores = [1 - math.comb(n - c, k) / math.comb(n, k) for c, n in tallies if n >= k]
    if not scores:
        return None
    mean, spread = math.fsum(scores) / len(scores), Z_95**2 / len(scores)
    centre = (mean + spread / 2) / (1 + spread)
    half = math.sqrt(spread * mean * (1 - mean) + spread**2 / 4) / (1 + spread)
    value, low, high = (abs(round(x, 6)) for x in (mean, centre - half, centre + half))
    return PassAtK(k=k, value=value, low=low, high=high, tasks=len(scores))


@dataclass(frozen=True)
class Gates:
    """What a bench must reach to exit with status 0."""

    min_pass_rate: float | None = None
    baseline: Mapping[str, Tally] | None = None

    @classmethod
    def read(cls, min_pass_rate: float | None, baseline: Path | None) -> Self:
        if min_pass_rate is not None and not 0 <= min_pass_rate <= 1:
            raise Refusal("--min-pass-rate must be from 0 to 1. For 80%, write 0.8.")
        if baseline is None:
            return cls(min_pass_rate)
        path = baseline / "summary.json" if baseline.is_dir() else baseline
        return cls(
            min_pass_rate, tally(parse_summary(userfiles.read_bytes(path, MAX_BYTES), path).runs)
        )

    def require_overlap(self, tasks: Iterable[str]) -> None:
        if self.baseline is not None and self.baseline.keys().isdisjoint(tasks):
            raise Refusal(
                "the baseline has graded none of these tasks, so it could catch no regression. "
                "Give --baseline a summary.json of the same suite."
            )

    def judge(self, rate: float | None, now: Mapping[str, Tally]) -> list[GateResult]:
        results = []
        if self.min_pass_rate is not None:
            met = rate is not None and rate >= self.min_pass_rate
            detail = (
                f"the pass rate is {percent(rate)}, and {percent(self.min_pass_rate)} is needed"
            )
            results.append(GateResult(name="min-pass-rate", met=met, detail=detail))
        if self.baseline is not None:
            common = [task for task in now if task in self.baseline]
            worse = [task for task in common if _regressed(self.baseline[task], now[task])]
            detail = f"{len(worse)} of {len(common)} tasks regressed"
            if absent := len(self.baseline) - len(common):
                detail += f"; {absent} more of the baseline's were not graded here"
            results.append(
                GateResult(name="baseline", met=not worse, detail=detail, regressions=worse)
            )
        return results


def _regressed(before: Tally, now: Tally) -> bool:
    """Whether a task fell from always passing, or to never passing. Less may be chance."""
    was_sure = before.passed == before.graded
    return (was_sure and now.passed < now.graded) or (before.passed > 0 and now.passed == 0)


def mean_score(results: Iterable[Result]) -> float | None:
    scores = [result.score for result in results if result.score is not None]
    return round(math.fsum(scores) / len(scores), 6) if scores else None


def known_cost(results: Iterable[Result]) -> float:
    return round(math.fsum(result.cost_usd or 0 for result in results), 10)


def total_cost(results: Sequence[Result]) -> float | None:
    """None if no run has a cost, or if one used tokens whose cost is not known."""
    unpriced = [result for result in results if result.cost_usd is None]
    if len(unpriced) == len(results) or any(result.tokens for result in unpriced):
        return None
    return known_cost(results)


def percent(rate: float | None) -> str:
    """Rounded so that only all reads as 100.0%, and only none as 0.0%."""
    if rate is None:
        return "unknown"
    return f"{rate if rate in (0, 1) else min(max(rate, 0.001), 0.999):.1%}"


def summarize(
    suite: str,
    agent: AgentInfo | None,
    scope: Scope,
    results: Sequence[Result],
    gates: Gates,
    pending: int = 0,
) -> Summary:
    count = Counter(result.verdict for result in results)
    graded = count["pass"] + count["fail"]
    rate = count["pass"] / graded if graded else None
    tallies = tally(results)
    causes = Counter((result.cause, result.verdict) for result in results if result.cause)
    ks = sorted({*range(1, 6), 10, 20, 50, 100, scope.repeat})
    return Summary(
        suite=suite,
        agent=agent,
        total=len(results),
        passed=count["pass"],
        failed=count["fail"],
        errors=count["error"],
        pending=pending,
        pass_rate=rate,
        mean_score=mean_score(results),
        cost_usd=total_cost(results),
        controls=Counter(result.control for result in results if result.control != "not_run"),
        causes=[
            Cause(cause=cause, verdict=verdict, runs=runs)
            for (cause, verdict), runs in causes.most_common(MAX_CAUSES)
        ],
        pass_at_k=[found for k in ks if (found := pass_at_k(tallies.values(), k))],
        gates=gates.judge(rate, tallies),
        scope=scope,
        runs=list(results),
    )


def parse_summary(data: bytes, source: Path) -> Summary:
    try:
        text = userfiles.decode(data, source)
        if json_size.exceeds(text, MAX_VALUES):
            raise ValueError(f"it is over {json_size.describe(MAX_VALUES)}")
        return Summary.model_validate(json.loads(text))
    except ValidationError as error:
        detail = error.errors()[0]
        fault = f"{'.'.join(map(str, detail['loc']))}: {detail['msg']}"
    except (ValueError, RecursionError) as error:
        fault = str(error)
    raise Refusal(
        f"{source}: is not a summary that this release reads ({fault}). Name a summary.json that "
        "`harness bench` wrote."
    )
