import subprocess
import sys
from pathlib import Path

import pytest

from harness.agents.installed import find_installed
from harness.agents.outside import PresetAgent
from harness.agents.preset import BUILT_IN, load_preset
from harness.errors import Refusal
from tests.agents.jobs import make_job


def program(path, first_line=""):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"{first_line}\n")
    path.chmod(0o755)
    return path


@pytest.mark.parametrize("name", ["claude-code", "codex", "mini-swe-agent"])
def test_a_built_in_preset_loads_and_is_valid_shell(name):
    preset = load_preset(name)
    assert preset.name == name and preset.providers
    assert subprocess.run(["sh", "-n", "-c", preset.command]).returncode == 0


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_preset_reads_the_same_however_it_was_saved(tmp_path, encoding):
    text = (BUILT_IN / "codex.toml").read_text().replace("\n", "\r\n")
    (tmp_path / "codex.toml").write_bytes(text.encode(encoding))
    assert load_preset(str(tmp_path / "codex.toml")) == load_preset("codex")


@pytest.mark.parametrize(
    ("text", "hint"),
    [
        ("program = ", "not valid TOML"),
        ('program = "a"', "command: is required"),
        ('program = "a"\ncomand = "a"', "Did you mean 'command'"),
        ('program = "a"\ncommand = "a"\nschema = 2', "upgrade"),
        ('program = "a"\ncommand = "a"\nproviders = ["other"]', "providers: must be"),
        ('program = "a"\ncommand = "a"\nmounts = ["here"]', "absolute"),
        ('program = "a"\ncommand = "a"\nenv = {A = 1}', "env.A: must be a valid string"),
        ('program = "a"\ncommand = "a"\nenv = {"A=" = "1"}', "cannot be a variable"),
    ],
)
def test_a_wrong_preset_is_refused_with_its_file_and_key(text, hint):
    with pytest.raises(Refusal, match=hint) as raised:
        load_preset("mine.toml", text)
    assert str(raised.value).startswith("mine.toml: ")


def test_a_missing_program_is_refused_with_how_to_install_it(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    agent = PresetAgent("codex", model="openai/m", base_url="http://127.0.0.1:1/v1")
    with pytest.raises(Refusal, match="npm install -g @openai/codex"):
        agent.prepare(make_job().task)


def test_under_sudo_a_program_and_its_node_are_found_in_the_callers_home(tmp_path, monkeypatch):
    monkeypatch.setattr("harness.caller.callers_home", lambda: tmp_path)
    monkeypatch.setenv("PATH", str(program(tmp_path / "system/node").parent))
    nvm = tmp_path / ".nvm/versions/node/v22.1.0/bin"
    codex, node = program(nvm / "codex", "#!/usr/bin/env node"), program(nvm / "node")
    agent = PresetAgent("codex", model="openai/m", base_url="http://127.0.0.1:1/v1")
    with pytest.raises(Refusal, match="not on PATH"):
        agent.prepare(make_job().task)
    monkeypatch.setenv("SUDO_UID", "4321")
    assert agent.prepare(make_job().task).mounts == (str(codex), str(node))
    on_path = program(tmp_path / "system/codex")
    assert agent.prepare(make_job().task).mounts == (str(on_path),)


def test_a_program_in_a_shared_folder_shows_only_itself(tmp_path):
    agent = program(tmp_path / ".local/bin/agent")
    assert find_installed("agent", str(agent.parent)).mounts == (str(agent),)


def test_an_npm_program_shows_its_packages_and_its_node(tmp_path):
    script = program(tmp_path / "lib/node_modules/@a/b/bin/b.js", "#!/usr/bin/env -S node --flag")
    with pytest.raises(Refusal, match="needs node"):
        find_installed(str(script), str(tmp_path / "bin"))
    node = program(tmp_path / "bin/node")
    (tmp_path / "bin/b").symlink_to(script)
    found = find_installed("b", str(tmp_path / "bin"))
    assert found.argv == (str(node), "--flag", str(script))
    assert found.mounts == (str(tmp_path / "lib/node_modules"), str(node))


def test_a_python_program_shows_its_environment_and_its_python(tmp_path):
    venv = tmp_path / "venv"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", venv], check=True)
    script = program(venv / "bin/agent", f"#!{venv}/bin/python")
    found = find_installed(str(script), "")
    assert found.argv == (f"{venv}/bin/python", str(script))
    assert found.mounts[0] == str(venv)
    assert Path(sys.base_prefix).resolve() in {Path(mount).resolve() for mount in found.mounts}
