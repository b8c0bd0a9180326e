"""A suite as a dataset of Inspect's, and its hidden checks as a scorer."""

import os
from pathlib import Path

from inspect_ai.dataset import MemoryDataset, Sample
from inspect_ai.scorer import CORRECT, INCORRECT, Score, Scorer, Target, accuracy, scorer, stderr
from inspect_ai.solver import TaskState
from inspect_ai.util import SandboxEnvironmentSpec, sandbox

from harness.bench.plan import Selection, make_plan
from harness.errors import HarnessError, Refusal
from harness.integrations.inspect.config import HarnessConfig
from harness.integrations.inspect.sandbox import HarnessSandbox
from harness.task import load_task


def suite_dataset(
    suite: str | os.PathLike[str], config: HarnessConfig | None = None
) -> MemoryDataset:
    """A sample for each task at or under `suite`. No sample's sandbox can see any of the tasks."""
    plan, config = make_plan(Path(suite), Selection()), config or HarnessConfig()
    hide = (*config.hide, *map(str, plan.hidden_folders()))
    samples = []
    for run in plan.runs:
        task = load_task(plan.suite / run.folder, config.set)
        plan.require_checks_hidden(task)
        own = config.model_copy(update={"task": str(task.root), "hide": hide})
        spec = SandboxEnvironmentSpec("harness", own)
        samples.append(Sample(task.prompt, id=run.task, sandbox=spec))
    return MemoryDataset(samples, name=plan.suite.name, location=str(plan.suite))


@scorer(metrics=[accuracy(), stderr()])
def hidden_checks() -> Scorer:
    """Ends the sample's sandbox, grades its work, and attaches the receipt. List it last."""

    async def score(state: TaskState, target: Target) -> Score:
        environment = sandbox().as_type(HarnessSandbox)
        if environment.config.task is None:
            raise Refusal(
                'this sample has no hidden checks. Give it a task: sandbox=("harness", FOLDER).'
            )
        receipt = await environment.run.finish()
        if receipt.verdict == "error":
            # The agent did not cause it, so it must be an error of the sample's and not a score.
            raise HarnessError(f"{' '.join(receipt.errors)} The receipt is in {receipt.folder}.")
        return Score(
            value=CORRECT if receipt.verdict == "pass" else INCORRECT,
            explanation="\n".join(f"{c.name}: {c.reason or c.verdict}" for c in receipt.checks),
            metadata={"receipt": receipt.model_dump(mode="json"), "folder": str(receipt.folder)},
        )

    return score
