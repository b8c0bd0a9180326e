import json
import pickle
import subprocess
import sys
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from harness.agents import tools
from harness.agents.script import ScriptAgent
from harness.agents.select import AgentChoice
from harness.agents.solution import SolutionAgent
from harness.errors import Refusal
from tests.agents.jobs import make_job

LIST = ("list_files", {})


def play(*calls, **limits):
    job = make_job(**limits)
    text = "\n".join(json.dumps({"tool": tool, "args": args}) for tool, args in calls)
    return ScriptAgent("s.jsonl", text=text).work(job), job


@pytest.mark.parametrize(
    ("tool", "args", "hint"),
    [
        ("bash", {}, "'command' is missing"),
        ("bash", {"command": "echo \0"}, "NUL"),
        ("bash", {"command": "echo \ud800"}, "surrogate"),
        ("bash", {"command": ["ls"]}, "valid string"),
        ("bash", {"command": "ls", "timeout_s": -1}, "greater than 0"),
        ("bash", {"command": "ls", "timeout_s": "nan"}, "finite"),
        ("bash", {"cmd": "ls"}, "bash takes command"),
        ("bash", ["ls"], "JSON object"),
        ("read_file", {"path": "a\0b"}, "NUL"),
        ("read_file", {"path": "a", "limit": 10**30}, "less than"),
        ("write_file", {"path": "", "content": ""}, "is empty"),
        ("write_file", {"path": "a", "content": "\udc80"}, "surrogate"),
        ("edit_file", {"path": "a", "old": "x"}, "'new' is missing"),
        ("finish", {"summary": 3}, "valid string"),
        ("shell", {}, "Use one of: bash"),
    ],
)
def test_bad_arguments_are_a_tool_error_and_the_run_goes_on(tool, args, hint):
    ending, job = play((tool, args), LIST)
    bad, good = job.journal.of("tool_result")
    assert not bad["ok"] and hint in bad["output"]
    assert good["ok"] and ending == "finished"
    assert job.bench.calls == [("list_files", {"path": "."})]


json_values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(st.characters()),
    st.lists,
    max_leaves=3,
)
names = st.sampled_from(["command", "timeout_s", "path", "offset", "content", "pattern", "\ud800"])


@settings(derandomize=True, max_examples=200, deadline=None, database=None)
@given(st.sampled_from(list(tools.TOOLS)), st.dictionaries(names, json_values, max_size=3))
def test_any_arguments_are_either_complete_and_clean_or_explained(tool, args):
    try:
        checked = tools.validate(tool, args)
    except tools.BadCall as fault:
        assert tool.encode() in str(fault).encode()
    else:
        assert checked.keys() == tools.TOOLS[tool].model_fields.keys()
        assert json.dumps(checked, ensure_ascii=False, allow_nan=False).encode()


def test_defaults_are_filled_in_and_content_may_hold_nul():
    _, job = play(
        ("read_file", {"path": "a", "offset": None}),
        ("write_file", {"path": "a", "content": "\0"}),
    )
    assert [args for _, args in job.bench.calls] == [
        {"path": "a", "offset": 1, "limit": None},
        {"path": "a", "content": "\0"},
    ]


def test_a_command_gets_no_longer_than_the_task_and_the_clock_allow():
    calls = [("bash", {"command": "ls", "timeout_s": asked}) for asked in (None, 3, 999)]
    _, job = play(*calls, command_s=7)
    assert [args["timeout_s"] for _, args in job.bench.calls] == [7, 3, 7]
    _, job = play(calls[2], wall_s=60)
    assert 0 < job.bench.calls[0][1]["timeout_s"] < 60


@pytest.mark.parametrize(("lines", "ending"), [(0, "finished"), (3, "finished"), (4, "step_limit")])
def test_a_script_may_use_every_step_and_no_more(lines, ending):
    ended, job = play(*[LIST] * lines, steps=3)
    assert ended == ending
    assert job.progress.steps == len(job.bench.calls) == min(lines, 3)


def test_nothing_runs_after_the_deadline():
    ending, job = play(LIST, wall_s=1e-9)
    assert (ending, job.bench.calls) == ("time_limit", [])


def test_nothing_runs_after_finish():
    ending, job = play(("finish", {"summary": "done"}), LIST)
    assert (ending, job.progress.summary, job.bench.calls) == ("finished", "done", [])


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_script_reads_the_same_however_it_was_saved(tmp_path, encoding):
    line = '{"tool": "search", "args": {"pattern": "é\u2028"}}'
    (tmp_path / "a b.jsonl").write_bytes(f"\r\n{line}\r\n  \r\n{line}".encode(encoding))
    agent = ScriptAgent(tmp_path / "a b.jsonl")
    for job in (make_job(), make_job()):
        agent.work(job)
        assert job.bench.calls == [("search", {"pattern": "é\u2028", "path": "."})] * 2


@pytest.mark.parametrize(
    "line",
    ["ls", "[]", '{"args": {}}', '{"tool": "bash", "arg": {}}', '{"tool": NaN}', "[" * 100_000],
    ids=lambda line: line[:20],
)
def test_a_bad_line_is_refused_with_its_number(line):
    with pytest.raises(Refusal, match=r"s\.jsonl: line 3 "):
        ScriptAgent("s.jsonl", text=f'{{"tool": "finish"}}\n\n{line}')


def test_a_scripts_values_are_limited_and_the_text_in_them_is_not(monkeypatch):
    monkeypatch.setattr("harness.agents.script.MAX_VALUES", 14)
    line = json.dumps({"tool": "bash", "args": {"command": 'echo "[1, {}]\\' * 99}}) + "\n\n"
    job = make_job()
    ScriptAgent("s.jsonl", text=line * 2).work(job)
    assert len(job.bench.calls) == 2
    with pytest.raises(Refusal, match=r"line 5 .* limit of 14 keys and values"):
        ScriptAgent("s.jsonl", text=line * 3)


def test_solution_needs_a_solution_folder():
    with pytest.raises(Refusal, match="no solution/"):
        SolutionAgent().prepare(make_job().task)


@pytest.mark.parametrize(
    ("options", "hint"),
    [
        ({}, "no agent"),
        ({"solution": True, "model": "openai/m"}, "only one"),
        ({"preset": "codex", "command": "true"}, "only one"),
        ({"solution": True, "base_url": "http://127.0.0.1:1"}, "Add --model"),
        ({"model": "openai/m", "allow_provider_tools": True}, "gateway"),
        ({"model": "gpt"}, "PROVIDER/NAME"),
        ({"model": "antropic/m"}, "Did you mean 'anthropic'"),
        ({"model": "openai/m", "base_url": "127.0.0.1:1"}, "http or https"),
        ({"model": "openai/m", "base_url": "http://127.0.0.1:x"}, "http or https"),
        ({"model": "openai/m", "base_url": "http://a:b@127.0.0.1:1"}, "no password"),
        ({"command": " "}, "empty"),
        ({"preset": "claude"}, "Did you mean 'claude-code'"),
        ({"preset": "codex"}, "--model openai/NAME"),
        ({"preset": "claude-code", "model": "openai/m"}, "--model anthropic/NAME"),
    ],
)
def test_a_wrong_choice_of_agent_is_refused(options, hint):
    with pytest.raises(Refusal, match=hint):
        AgentChoice(**options).build()


def test_a_key_is_needed_unless_a_server_is_named(monkeypatch):
    monkeypatch.delenv("OPENAI_API_KEY")
    with pytest.raises(Refusal, match="OPENAI_API_KEY is not set"):
        AgentChoice(model="openai/m").build()
    agent = AgentChoice(model="openai/org/m", base_url="http://127.0.0.1:1/v1").build()
    assert agent.info.model == "openai/org/m"


@pytest.mark.parametrize(
    ("option", "text"),
    [("script", '{"tool": "finish"}\n'), ("preset", 'program = "sh"\ncommand = "true"\n')],
)
def test_a_choice_travels_without_its_file_and_is_known_by_its_content(tmp_path, option, text):
    path = tmp_path / "agent.toml"
    path.write_text(text)
    choice = AgentChoice(**{option: str(path)})
    before, sent = choice.fingerprint(), pickle.dumps(choice.portable())
    path.write_text(text + "\n")
    assert choice.fingerprint() != before
    path.unlink()
    arrived = pickle.loads(sent)
    assert arrived.build().info.kind == option
    assert arrived.fingerprint() == before != replace(arrived, model="openai/m").fingerprint()


def test_a_script_loads_no_http_library():
    code = (
        "import sys; from harness.agents.select import AgentChoice;"
        "AgentChoice(script='s', text='').build();"
        "print({'aiohttp', 'openai', 'anthropic'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
