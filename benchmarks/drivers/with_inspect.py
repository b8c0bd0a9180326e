"""The same under Inspect, with its mock model and its local sandbox, which isolates nothing."""

import json
import os
import statistics
import sys
import time

from inspect_ai import Task, eval
from inspect_ai.dataset import Sample
from inspect_ai.model import ModelOutput, ModelUsage, get_model
from inspect_ai.scorer import Score, mean, scorer
from inspect_ai.solver import generate, solver, use_tools
from inspect_ai.tool import bash
from inspect_ai.util import sandbox

with open(sys.argv[1]) as script:
    commands = [json.loads(line)["args"]["command"] for line in script]
times = []


@solver
def tool_alone():
    async def solve(state, generate):
        tool = bash()
        for command in commands:
            began = time.perf_counter()
            await tool(command)
            times.append(time.perf_counter() - began)
        return state

    return solve


@scorer(metrics=[mean()])
def checked():
    async def score(state, target):
        done = await sandbox().exec([sys.executable, "-m", "pytest", "-q", sys.argv[2]])
        return Score(value=int(done.success))

    return score


outputs = [ModelOutput.for_tool_call("mockllm", "bash", {"command": c}) for c in commands]
outputs.append(ModelOutput.from_content("mockllm", "done"))
for output in outputs:
    # Otherwise the mock fetches a tokenizer to count with.
    output.usage = ModelUsage()
whole = bool(sys.argv[2:])
task = Task(
    dataset=[Sample("Go.", files={name: os.path.abspath(name) for name in os.listdir()})],
    solver=[use_tools(bash()), generate()] if whole else tool_alone(),
    scorer=checked() if whole else None,
    sandbox="local",
)
model = get_model("mockllm/model", custom_outputs=outputs)
(log,) = eval(task, model=model, display="none", log_dir=os.path.expanduser("~/inspect-logs"))
if log.status != "success" or (whole and log.results.scores[0].metrics["mean"].value != 1):
    sys.exit(f"Inspect did not pass the task: {log.error}")
print(statistics.median(times or [0]))
