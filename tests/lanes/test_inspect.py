"""The Inspect provider: Inspect's own sandbox tests, and whole evaluations with its mock model."""

import asyncio
import json
import os
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

from tests import machine
from tests.agents import lanes
from tests.images import making
from tests.images.making import layer, write_image
from tests.lanes.images import provision
from tests.support import MEDIAN, cli, make_task, write_files

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::DeprecationWarning")]

EVALUATION = """
import json
from inspect_ai import Task, task
from inspect_ai.dataset import Sample
from inspect_ai.model import ModelOutput, ModelUsage, get_model
from inspect_ai.scorer import includes
from inspect_ai.solver import generate, use_tools
from inspect_ai.tool import bash

def scripted(commands):
    def answer(messages, *rest):
        if messages[-1].role == "tool":
            return ModelOutput.from_content("mockllm/model", messages[-1].text)
        command = next(text for word, text in commands.items() if word in messages[0].text)
        return ModelOutput.for_tool_call("mockllm/model", "bash", {"command": command})
    def with_usage(*request):
        # With no usage, Inspect would download a tokenizer to count it.
        return answer(*request).model_copy(update={"usage": ModelUsage()})
    return get_model("mockllm/model", custom_outputs=with_usage)

@task
def evaluation():
    %s
    return Task(solver=[use_tools(bash()), generate()], **options)
"""


def own_tests():
    """Inspect is an extra, and the default test command collects this file without it."""
    if not find_spec("inspect_ai"):
        return []
    source = Path(find_spec("inspect_ai").origin).parent / "util/_sandbox/self_check.py"
    lines = source.read_text().splitlines()
    return [line[10:].partition("(")[0] for line in lines if line.startswith("async def test_")]


@pytest.fixture(scope="module")
def image():
    """Debian, with a default user that is not root, as Inspect's tests of permissions need."""
    kept = lanes.cache("inspect-lane")
    if not (kept / "image/index.json").exists():
        provision("images", "mmdebstrap")
        build = ["mmdebstrap", "--variant=minbase", "--include=adduser,procps", "bookworm"]
        subprocess.run([*build, kept / "debian.tar"], check=True)
        layers = [(kept / "debian.tar").read_bytes(), layer([making.folder("work", uid=65534)])]
        write_image(kept / "image", layers, User="nobody", WorkingDir="/work")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HARNESS_IMAGES", str(kept / "cache"))
        yield f"oci:{kept / 'image'}"


def test_there_are_fifty():
    assert len(own_tests()) >= 50


@pytest.mark.parametrize("name", own_tests())
def test_inspects_own_sandbox_test(name, image, private_state):
    from inspect_ai.util._sandbox import self_check

    from harness.integrations.inspect import HarnessSandbox

    async def check():
        sandboxes = await HarnessSandbox.sample_init(name, image, {})
        try:
            await getattr(self_check, name)(sandboxes["default"])
        finally:
            await HarnessSandbox.sample_cleanup(name, image, sandboxes, False)

    asyncio.run(check())
    machine.assert_nothing_left(private_state)


def evaluate(folder, options):
    """Run Inspect's own command line, which finds the provider by its entry point."""
    write_files(folder, {"evaluation.py": EVALUATION % options.strip()})
    command = [Path(sys.executable).with_name("inspect"), "eval", "evaluation.py"]
    command += ["--log-format=json", "--display=none", "--no-fail-on-error"]
    env = os.environ | {"HOME": str(folder), "XDG_DATA_HOME": str(folder / "data")}
    done = subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    (log,) = (json.loads(path.read_bytes()) for path in folder.glob("logs/2*.json"))
    assert log["status"] == "success", log.get("error")
    return {sample["id"]: sample for sample in log["samples"]}


def test_a_suite_is_graded_by_its_hidden_checks(scratch, private_state):
    suite = scratch / "suite"
    subprocess.run(["install", "-d", suite], check=True)
    subprocess.run(["cp", "-r", MEDIAN, suite], check=True)
    answer = '[[check]]\nname = "c"\ntrust = "shared"\ncommand = "cmp answer expected"\n'
    make_task(suite / "spy", toml=answer, checks={"expected": "hidden-4711\n"}, prompt="Spy.")
    broken = answer.replace("cmp answer expected", "exit 127")
    make_task(suite / "broken", toml=broken, solution={"a": ""}, prompt="Broken.")
    commands = {
        "Spy": f"cp {suite}/spy/checks/expected answer",
        "Broken": "touch b",
        "": f"cat > stats.py <<'END'\n{(MEDIAN / 'solution/stats.py').read_text()}END",
    }
    samples = evaluate(
        scratch / "evaluation",
        f"""
    from harness.integrations.inspect import hidden_checks, suite_dataset
    options = dict(dataset=suite_dataset({str(suite)!r}), scorer=hidden_checks())
    options["model"] = scripted({commands!r})
        """,
    )
    scores = {name: samples[name]["scores"]["hidden_checks"] for name in ("median", "spy")}
    assert [score["value"] for score in scores.values()] == ["C", "I"]
    assert "hidden-4711" not in json.dumps(samples)
    assert "Mend the task" in samples["broken"]["error"]["message"]
    assert scores["median"]["metadata"]["receipt"]["checks"][0]["trust"] == "split"
    assert cli("verify", scores["median"]["metadata"]["folder"]).returncode == 0
    machine.assert_nothing_left(private_state)


@pytest.mark.parametrize(("with_dockerfile", "user"), [(False, "worker"), (True, "root")])
def test_another_scorer(scratch, private_state, image, with_dockerfile, user):
    folder = scratch / "evaluation"
    if with_dockerfile:
        write_files(folder, {"Dockerfile": f"FROM {image}\nUSER root\nRUN touch /built\n"})
    samples = evaluate(
        folder,
        f"""
    sample = Sample("Look.", id="one", target="given to {user}", files={{"note.txt": "given to "}})
    options = dict(dataset=[sample], scorer=includes(), sandbox="harness")
    options["model"] = scripted({{"": "cat note.txt; id -un"}})
        """,
    )
    assert "error" not in samples["one"], samples["one"]["error"]["traceback"]
    assert samples["one"]["scores"]["includes"]["value"] == "C", samples["one"]["messages"]
    machine.assert_nothing_left(private_state)
