"""The same under mini-swe-agent, with its deterministic model and its bubblewrap environment."""

import json
import os
import statistics
import sys
import time

from minisweagent.agents.default import DefaultAgent
from minisweagent.environments.extra.bubblewrap import BubblewrapEnvironment
from minisweagent.models.test_models import DeterministicModel, make_output

with open(sys.argv[1]) as script:
    commands = [json.loads(line)["args"]["command"] for line in script]
environment = BubblewrapEnvironment(cwd=os.getcwd(), env={"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"})
environment.config.wrapper_args += ["--ro-bind", sys.prefix, sys.prefix]
times = []
if sys.argv[2:]:
    commands.append("echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT")
    outputs = [make_output("", [{"command": command}], cost=0) for command in commands]
    model = DeterministicModel(outputs=outputs, cost_per_call=0)
    DefaultAgent(model, environment, system_template="", instance_template="{{task}}").run("Go.")
    commands = [f"{sys.executable} -m pytest -q {sys.argv[2]}"]
for command in commands:
    began = time.perf_counter()
    result = environment.execute({"command": command})
    times.append(time.perf_counter() - began)
    if result["returncode"]:
        sys.exit(result["output"])
environment.cleanup()
print(statistics.median(times))
