"""Virtual environments as people really have them."""

import json
import shutil
import subprocess
import sys

import pytest

import harness
from tests import support
from tests.support import make_task

SOURCES = {"src/pk/__init__.py": "x = 0\n", "pyproject.toml": '[project]\nname = "my-pk"\n'}
FIX = "echo 'x = 1' > src/pk/__init__.py"
VERSION = "python{}.{}".format(*sys.version_info)


def toml(environment, trust="shared"):
    return (
        f"[environment]\n{environment}\n[[check]]\nname='u'\ntrust='{trust}'\npython='check.py'\n"
    )


def make_venv(python, folder, *options):
    subprocess.run([python, "-m", "venv", "--without-pip", *options, folder], check=True)
    (packages,) = folder.glob("lib/python*/site-packages")
    return packages


@pytest.fixture
def home(scratch):
    """A closed home folder with a Python in .local, among private files."""
    private = dict.fromkeys(
        (".ssh/id", ".local/share/k", ".local/bin/k", ".local/lib/k"), "private"
    )
    home = support.write_files(scratch / "home", private)
    shutil.copy(sys._base_executable, home / ".local/bin/python3")
    (home / ".local/lib" / VERSION).symlink_to(f"{sys.base_prefix}/lib/{VERSION}")
    home.chmod(0o700)
    return home


@pytest.mark.parametrize("options", [(), ("--copies",)], ids=["links", "copies"])
def test_a_venv_brings_its_python_and_no_more_of_the_home(play, project, home, options):
    packages = make_venv(home / ".local/bin/python3", project / ".venv", *options)
    (packages / "only_here.py").touch()
    ran = play(
        "python -c 'import only_here, sys; print(sys.base_prefix)'",
        f"grep -rls '^private$' {home}",
        "pip --version",
        toml=toml("path = ['.venv/bin']"),
        checks={"check.py": "import only_here"},
        args=["--workspace", project],
    )
    assert (ran.status, ran.outputs[0]) == (0, f"{home}/.local"), ran.console
    assert str(home) not in ran.outputs[1]
    assert "No module named pip" in ran.outputs[2]


def test_a_planted_venv_cannot_have_another_folder_shown(play, project, home):
    files = {
        ".venv/pyvenv.cfg": f"home = {project}/fake/bin\n",
        "fake/bin/python3": "",
        "fake/lib/python3/os.py": "",
    }
    support.write_files(project, files)
    (project / "fake/bin/python3").chmod(0o755)
    (project / "fake/include").symlink_to(home)
    (project / "fake/conda-meta").mkdir()
    (project / ".venv/bin").mkdir()
    (project / ".venv/bin/python3").symlink_to(home / ".ssh/id")
    ran = play(f"ls {home}", args=["--workspace", project])
    assert ran.oks == [False]


@pytest.mark.parametrize("trust", ["shared", "split"])
def test_a_venv_that_was_made_elsewhere_tests_the_private_copy(play, scratch, trust):
    former = support.write_files(scratch / "former place", SOURCES)
    (make_venv(sys.executable, former / ".venv") / "pk.pth").write_text(f"{former}/src\n")
    checks = {"check.py": "import pk\nassert pk.x == 1\n"}
    task = make_task(scratch / "task", toml=toml("path = ['.venv/bin']", trust), checks=checks)
    shutil.copytree(former, task / "workspace", symlinks=True, dirs_exist_ok=True)
    ran = play(FIX, "python -c 'import pk; print(pk.x)'", task=task)
    assert (ran.status, ran.outputs[1]) == (0, "1"), ran.console
    assert ran.receipt["checks"][0]["trust"] == trust
    assert harness.check_task(task).verdict == "fail"


@pytest.mark.parametrize(("name", "found"), [("my_pk", True), ("other", False)])
def test_an_install_of_another_checkout_leads_to_the_workspace(play, scratch, name, found):
    checkout = support.write_files(scratch / "checkout", SOURCES)
    origin = json.dumps({"url": checkout.as_uri(), "dir_info": {"editable": True}})
    files = {"pk.pth": f"{checkout}/src\n", f"{name}-1.0.dist-info/direct_url.json": origin}
    support.write_files(make_venv(sys.executable, scratch / "env"), files)
    environment = f"mounts = ['{scratch}/env']\npath = ['{scratch}/env/bin']"
    ran = play(
        "python -c 'import pk'", toml=toml(environment), workspace=SOURCES, checks={"check.py": ""}
    )
    assert ran.oks == [found]
