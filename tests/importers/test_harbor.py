import pytest

from harness import Refusal, load_task
from harness.importers import import_tasks
from tests import support
from tests.images.making import busybox_layer, entry, layer, write_image

VERIFIER = """# A comment above the first line, as many have.
#!/bin/sh
if test "$(cat /etc/greeting)" = "$WANTED"; then echo 1; else echo 0; fi > /logs/verifier/reward.txt
"""
FILES = {
    "task.toml": "",
    "instruction.md": "<!-- a canary -->\n\nGreet.\n",
    "environment/Dockerfile": "FROM ubuntu:24.04\nUSER ann\n",
    "tests/test.sh": VERIFIER,
    "solution/solve.sh": "#!/bin/sh\necho $GREETING > /etc/greeting && touch /logs/agent/log\n",
}
FULL = """version = "1.0"
artifacts = ["/srv/out", { source = "/etc/x" }]
[metadata]
anything = ["goes"]
[agent]
timeout_sec = 90.0
user = 1000
[verifier]
timeout_sec = 45
network_mode = "no-network"
env = { A = "${UNSET}", B = "${UNSET:-default}", C = "plain" }
[environment]
memory = "2G"
storage_mb = 512
build_timeout_sec = 30
workdir = "/srv"
network_mode = "allowlist"
allowed_hosts = ["example.org"]
healthcheck = { command = "true", retries = 9 }
"""


def imported(scratch, files, **options):
    support.write_files(scratch / "source/one", FILES | files)
    (done,) = import_tasks("harbor", scratch / "source", scratch / "suite", **options)
    return done


def test_each_setting_is_carried_over_and_the_scripts_are_unchanged(scratch):
    compose = "services: {main: {environment: [TEST_DIR=${TEST_DIR}, X=1], cap_add: [ALL]}}"
    compose = compose.replace("[TEST_DIR=${TEST_DIR}", '["TEST_DIR=${TEST_DIR}"')
    done = imported(scratch, {"task.toml": FULL, "environment/docker-compose.yaml": compose})
    assert done.notes == [
        "it takes A from the host: left unset",
        "docker-compose.yaml: cap_add not applied",
    ]
    task = load_task(scratch / "suite/one")
    limits, environment, (check,) = task.limits, task.environment, task.checks
    assert (task.prompt, task.solution) == ("Greet.\n", "script")
    assert (limits.wall_s, limits.memory_mb, limits.disk_mb) == (90, 2048, 512)
    assert (environment.user, environment.workdir, environment.setup_s) == ("1000", "/srv", 30)
    assert environment.network == ["example.org:443", "example.org:80"]
    assert environment.env == {"TEST_DIR": "/tests", "X": "1"}
    assert (environment.artifacts, environment.healthcheck.retries) == (["/srv/out", "/etc/x"], 9)
    assert (check.user, check.timeout_s, check.network) == ("ann", 45, "none")
    assert check.env == {"B": "default", "C": "plain"}
    assert task.check_files["test.sh"].data.decode() == VERIFIER
    assert imported(scratch, {"task.toml": FULL}).notes[-1] == "already there"


@pytest.mark.parametrize(
    ("files", "named"),
    [
        ({"task.toml": "[environment]\ngpus = 1"}, "a GPU"),
        ({"task.toml": '[[environment.mcp_servers]]\nname = "a"'}, "MCP servers"),
        ({"task.toml": '[[steps]]\nname = "a"'}, "several steps"),
        ({"task.toml": '[verifier]\nenvironment_mode = "separate"'}, "several containers"),
        ({"environment/docker-compose.yaml": "services: {main: {}, db: {}}"}, "(main, db)"),
        ({"environment/docker-compose.yaml": "- a list"}, "not a Compose file"),
        ({"task.toml": '[environment]\nmemory = "lots"'}, "not a size"),
        ({"task.toml": "not toml"}, "task.toml"),
        ({"task.toml": FULL.replace("example.org", "*.example.org")}, "Give --network"),
    ],
)
def test_what_cannot_be_run_is_refused_by_name(scratch, files, named):
    assert named in imported(scratch, files).problem
    assert not (scratch / "suite/one").exists()


def test_a_harbor_folder_says_how_to_import_it(scratch):
    with pytest.raises(Refusal, match="harness import harbor"):
        load_task(support.write_files(scratch / "one", FILES))


def test_an_imported_task_passes_with_its_solution_and_fails_untouched(scratch):
    bash = layer([entry("bin/bash", '#!/bin/sh\nexec /bin/sh "$@"\n', mode=0o755)])
    base = write_image(scratch / "base", [busybox_layer(), bash])
    toml = '[solution.env]\nGREETING = "hi"\n[verifier.env]\nWANTED = "hi"\n'
    files = {"task.toml": toml, "environment/Dockerfile": "FROM ubuntu:24.04\nWORKDIR /root\n"}
    source = support.write_files(scratch / "source", FILES | files)
    options = ["--base", f"ubuntu:*={base}", "--network", "none"]
    assert support.cli("import", "harbor", source, scratch / "suite", *options).returncode == 0
    validated = support.cli("validate", scratch / "suite/source", "--repeat", "1")
    assert validated.returncode == 0, validated.stdout + validated.stderr
