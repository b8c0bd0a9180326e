"""One bench from top to bottom."""

import os
import time
from collections import deque
from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple, Protocol

from harness.agents.select import AgentChoice
from harness.bench.activity import Activity
from harness.bench.attempt import Ended, Executor, MakeExecutor, Settings
from harness.bench.causes import NO_RECEIPT
from harness.bench.digests import same_key, task_digest
from harness.bench.output import Output, Started, read_log, read_receipt
from harness.bench.plan import BenchPlan, Planned, Selection, make_plan
from harness.bench.reports import write_reports
from harness.bench.spending import Spending, require_countable
from harness.bench.summary import Gates, Result, Scope, Summary, known_cost, summarize
from harness.errors import HarnessError, Refusal
from harness.evidence.receipt import AgentInfo, Receipt
from harness.evidence.signing import Signer, load_signer
from harness.recovery import recover
from harness.state.folder import State
from harness.state.signals import deferred, interruptible
from harness.task import Task, load_task
from harness.task.overrides import Overrides

_TICK_S = 0.25


class LiveRun(NamedTuple):
    planned: Planned
    started: float
    """When the run started, on the `time.monotonic` clock."""
    activity: Activity


class Watcher(Protocol):
    """Shows a bench's progress."""

    def begin(self, total: int, kept: list[Result]) -> None: ...

    def ended(self, result: Result, problem: str) -> None:
        """`problem` is for the console only."""

    def tick(self, live: Sequence[LiveRun]) -> None: ...


def run_bench(
    suite: Path,
    agent: AgentChoice | None,
    out: Path,
    *,
    selection: Selection,
    gates: Gates,
    strict: bool,
    make_executor: MakeExecutor,
    watcher: Watcher,
    overrides: Sequence[str] = (),
    max_cost: float | None = None,
) -> Summary:
    """Do each run that `out` has no pass or failure for. With no agent, grade untouched trees."""
    agent = agent.portable() if agent else None
    if max_cost is not None:
        require_countable(max_cost, agent)
    plan = make_plan(suite, selection)
    gates.require_overlap(plan.tasks)
    scope = Scope(
        tasks=plan.tasks,
        repeat=selection.repeat,
        shard=str(selection.shard),
        agent=agent.fingerprint() if agent else "untouched",
        strict=strict,
    )
    settings = Settings(agent, strict, plan.hidden_folders(), max_cost=max_cost)
    return run_plan(plan, scope, settings, out, gates, make_executor, watcher, overrides, {})


def run_plan(
    plan: BenchPlan,
    scope: Scope,
    settings: Settings,
    out: Path,
    gates: Gates,
    make_executor: MakeExecutor,
    watcher: Watcher,
    overrides: Overrides,
    earlier: Mapping[Planned, str],
) -> Summary:
    """`earlier` has the ids of stored runs whose work is graded in place of a new run."""
    _require_out_of_tasks(out)
    signer = load_signer(State.open())
    with interruptible(), Output(out) as output:
        recover()  # A run that died may have a failure on record, and no receipt yet.
        spending = Spending(settings.max_cost)
        bench = _Bench(plan, scope, output, signer, watcher, overrides, earlier, spending)
        bench.resume()
        if bench.waiting:
            settings = replace(settings, hide=[*settings.hide, output.path])
            try:
                with closing(make_executor(settings, output)) as executor:
                    bench.run(executor, gates)
            except BaseException:
                if bench.begun:
                    bench.report(gates)
                raise
        bench.require_a_run_started()
        return bench.report(gates)


def _require_out_of_tasks(out: Path) -> None:
    real = Path(os.path.realpath(out))
    for folder in (real, *real.parents):
        if folder.name in ("workspace", "checks", "solution") and (
            folder.with_name("task.toml").exists()
        ):
            raise Refusal(f"--out {out} is inside the task {folder.parent}. Choose another.")


class _Bench:
    """The runs of a plan as they wait, run and end."""

    def __init__(
        self,
        plan: BenchPlan,
        scope: Scope,
        output: Output,
        signer: Signer,
        watcher: Watcher,
        overrides: Overrides,
        earlier: Mapping[Planned, str],
        spending: Spending,
    ) -> None:
        self._plan, self._scope, self._output = plan, scope, output
        self._signer, self._watcher = signer, watcher
        self._overrides = overrides
        self._earlier = dict(earlier)
        self._spending = spending
        self._agent: AgentInfo | None = None
        self._results: dict[Planned, Result] = {}
        self._running: dict[str, LiveRun] = {}
        self._digests: dict[str, str] = {}
        self._images: dict[str, str] = {}
        """The digest of the image in each task's kept results."""
        self._refusals: list[str] = []
        self.waiting: deque[Planned] = deque()
        self.begun = False

    def resume(self) -> None:
        """Keep each pass and failure, once it is known to be of this agent on this task."""
        planned = {(run.folder, run.repeat): run for run in self._plan.runs}
        log = list(read_log(self._output.folder))
        earlier = set()
        for started in log:
            receipt = read_receipt(self._output.folder, started.path)
            run = planned.get((started.folder, started.repeat))
            if receipt:
                self._spending.add(receipt)
            if receipt is None or receipt.verdict == "error":
                is_ours = (started.agent, started.strict) == (self._scope.agent, self._scope.strict)
                if run and receipt and is_ours and not receipt.regrades:
                    self._earlier[run] = receipt.run_id
                continue
            earlier.add(started.folder)
            if started.agent != self._scope.agent:
                raise self._refuse_to_mix("a different agent, or other options for it")
            if started.strict != self._scope.strict:
                raise self._refuse_to_mix(
                    f"runs {'with' if started.strict else 'without'} --strict"
                )
            if run and run not in self._results:
                self._keep(run, started.path, receipt)
            if started.folder in self._plan.folders:
                self._digests.setdefault(started.folder, started.task)
                if receipt.image:
                    self._images.setdefault(started.folder, receipt.image.digest)
        if earlier and not self._digests:
            raise self._refuse_to_mix("another suite")
        self._require_same_tasks()
        self._output.begin_log(log)
        self.waiting.extend(run for run in self._plan.runs if run not in self._results)

    def _require_same_tasks(self) -> None:
        changed = []
        for folder, name in {run.folder: run.task for run in self._plan.runs}.items():
            if folder in self._digests:
                task = load_task(self._plan.suite / folder, self._overrides)
                now = task_digest(task, self._signer)
                if not same_key(now, self._digests[folder]):
                    raise Refusal(
                        f"{self._output.path}: its results were recorded under another signing "
                        "key, so it cannot be told whether the tasks have changed. Set "
                        "HARNESS_SIGNING_KEY to that key, or choose another --out."
                    )
                if now != self._digests[folder]:
                    changed.append(name)
                elif folder in self._images and self._image_changed(task, folder):
                    changed.append(f"{name} (its image)")
        if changed:
            more = f" and {len(changed) - 10} more" if len(changed) > 10 else ""
            raise self._refuse_to_mix(
                f"tasks that have changed since: {', '.join(changed[:10])}{more}"
            )

    def _image_changed(self, task: Task, folder: str) -> bool:
        from harness.bench.images import image_changed

        left = (run for run in self._plan.runs if run.folder == folder and run not in self._results)
        return image_changed(task, self._images[folder], runs_again=any(left))

    def _refuse_to_mix(self, what: str) -> Refusal:
        return Refusal(
            f"{self._output.path}: holds results from {what}. Choose another --out, or remove it."
        )

    def run(self, executor: Executor, gates: Gates) -> None:
        self.begun = True
        if self._output.folder.has("summary.json"):
            self.report(gates)  # A kill must not leave an earlier summary looking current.
        self._watcher.begin(len(self._plan.runs), list(self._results.values()))
        self._start_more(executor)
        while self._running or self._can_start():
            for ended in executor.wait(_TICK_S):
                self._record_result(self._running.pop(ended.path).planned, ended)
            for path, activity in executor.activities().items():
                self._running[path] = self._running[path]._replace(activity=activity)
            self._start_more(executor)
            self._watcher.tick(list(self._running.values()))

    def _can_start(self) -> bool:
        live_cost_usd = sum(run.activity.cost_usd for run in self._running.values())
        return bool(self.waiting) and not self._spending.at_limit(live_cost_usd)

    def _start_more(self, executor: Executor) -> None:
        while self._can_start() and executor.has_room():
            run = self.waiting.popleft()
            try:
                self._start(run, executor)
            except Refusal as refusal:
                self._record_result(run, Ended.by("", refusal))

    def _start(self, run: Planned, executor: Executor) -> None:
        task = load_task(self._plan.suite / run.folder, self._overrides)
        self._plan.require_checks_hidden(task)
        digest = task_digest(task, self._signer)
        if self._digests.setdefault(run.folder, digest) != digest:
            raise Refusal(f"{task.root}: changed while the bench ran. Change it back.")
        path = self._output.new_run(run.task)
        scope = self._scope
        self._output.record(
            Started(run.folder, run.repeat, path, digest, scope.agent, scope.strict)
        )
        executor.submit(task, path, self._earlier.get(run))
        self._running[path] = LiveRun(run, time.monotonic(), Activity())

    def _record_result(self, run: Planned, ended: Ended) -> None:
        receipt = read_receipt(self._output.folder, ended.path) if ended.path else None
        if receipt:
            self._keep(run, ended.path, receipt)
        else:
            what = "refused" if ended.refused else "lost"
            reason = f"{what}, with no receipt; the cause was printed on the console"
            self._results[run] = Result(
                **run._asdict(),
                verdict="error",
                end_reason=what,
                reason=reason,
                cause=NO_RECEIPT[what],
            )
            if ended.refused:
                # Only the first is shown, so the rest need cost no memory.
                self._refusals.append(ended.problem if not self._refusals else "")
        self._watcher.ended(self._results[run], ended.problem)

    def _keep(self, run: Planned, path: str, receipt: Receipt) -> None:
        self._results[run] = Result.of(run, path, receipt)
        self._spending.add(receipt)
        if self._agent is None or not receipt.recovered:
            self._agent = receipt.agent

    def require_a_run_started(self) -> None:
        if self._refusals and len(self._refusals) == len(self._plan.runs):
            raise Refusal(f"every run was refused. The first: {self._refusals[0]}")

    @deferred()
    def report(self, gates: Gates) -> Summary:
        for path, (run, _, _) in self._running.items():
            try:
                receipt = read_receipt(self._output.folder, path)
            except HarnessError:
                continue
            if receipt and receipt.verdict != "error":
                self._keep(run, path, receipt)
        results = [self._results[run] for run in self._plan.runs if run in self._results]
        pending = len(self._plan.runs) - len(results)
        summary = summarize(
            self._plan.suite.name, self._agent, self._scope, results, gates, pending
        )
        summary.other_cost_usd = max(round(self._spending.total - known_cost(results), 8), 0)
        if pending and self._spending.at_limit():
            summary.stopped_at_cost_usd = self._spending.max_cost
        write_reports(self._output.folder, summary)
        return summary
