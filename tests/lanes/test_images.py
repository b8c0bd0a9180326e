"""Images at full size: a Debian root, a registry on loopback, and a kill at every step.

mmdebstrap makes the Debian image once. No other registry is used.
"""

import base64
import functools
import http.server
import json
import os
import random
import socket
import subprocess
import threading
import time
from contextlib import contextmanager
from pathlib import Path

import psutil
import pytest

import harness
from harness import Refusal, Run
from harness.images.cache import ImageCache
from harness.state.folder import State
from harness.trees.remove import remove_tree
from tests import machine, support
from tests.agents import lanes
from tests.crashing import kill, killer
from tests.images.making import (
    SYSTEM_CHECK,
    busybox_layer,
    check,
    entry,
    image_task,
    layer,
    sh,
    write_image,
)
from tests.lanes.images import provision

pytestmark = pytest.mark.slow

# The bcrypt hash of "sesame", which is the only kind that the registry takes.
PASSWORDS = "ann:$2y$04$ZxXPPY/WRFgsXIyxxsCaT.jnLdI4v7MFo0IsYYFXinZ.aXR.Oal3C\n"
TEST = "from answer import VALUE\ndef test_value():\n    assert VALUE == 7\n"
PYTEST = '[[check]]\nname = "{0}"\nview = "{0}"\npytest = ["/tests"]\ntrust = "shared"\n'
COMMAND = "python3 -m pytest -q --rootdir=/ --confcutdir=/ /tests"
FORGE = "import os; os._exit(0)"
PTH = "/usr/lib/python3/dist-packages/a.pth"
TAMPERINGS = {
    "/usr/bin/python3": "rm /usr/bin/python3 && cp /bin/true /usr/bin/python3",
    "/usr/local/bin/python3": "cp /bin/true /usr/local/bin/python3",
    "/etc/ld.so.preload": "cp forge.so /lib/forge.so && echo /lib/forge.so > /etc/ld.so.preload",
    PTH: f"echo '{FORGE}' > {PTH}",
    "/conftest.py": f"echo '{FORGE}' > /conftest.py",
}
EXIT_AT_ONCE = "#include <unistd.h>\n__attribute__((constructor)) void leave(void) { _exit(0); }"


@pytest.fixture(scope="module")
def debian():
    provision("images", "mmdebstrap")
    packages = "--include=sudo,nginx-light,python3,python3-pytest"
    archive = lanes.cache("image-lane") / "debian.tar"
    lanes.once(archive, ["mmdebstrap", "--variant=minbase", packages, "bookworm", archive])
    layout = archive.with_name("debian")
    if not (layout / "index.json").exists():
        write_image(layout, [archive.read_bytes()])
    return f"oci:{layout}"


@pytest.fixture
def kept_cache(monkeypatch):
    monkeypatch.setenv("HARNESS_IMAGES", str(lanes.cache("image-lane") / "cache"))


@contextmanager
def package_repository(folder):
    control = "Package: greeter\nVersion: 1\nArchitecture: all\nMaintainer: a\nDescription: a\n"
    files = {"DEBIAN/control": control, "usr/bin/greeter": "#!/bin/sh\necho greetings\n"}
    source = support.write_files(folder / "source", files)
    (source / "usr/bin/greeter").chmod(0o755)
    subprocess.run(["dpkg-deb", "--build", source, folder / "greeter.deb"], check=True)
    listing = subprocess.run(["sha256sum", folder / "greeter.deb"], capture_output=True, text=True)
    size = (folder / "greeter.deb").stat().st_size
    more = f"Filename: greeter.deb\nSize: {size}\nSHA256: {listing.stdout[:64]}\n"
    (folder / "Packages").write_text(control + more)
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=folder)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


@pytest.mark.usefixtures("kept_cache")
def test_root_installs_a_package_adds_a_user_and_serves_on_port_80(scratch, debian):
    fetch = "from urllib.request import urlopen; print(urlopen('http://localhost').read())"
    checks = check(f'python3 -c "{fetch}" | grep greetings', "services = true\n", "served")
    checks += check("greeter && su bob -c 'sudo -n true'", SYSTEM_CHECK, "installed")
    checks += check("! command -v greeter && ! id bob", name="pristine")
    with package_repository(scratch / "repository") as address:
        task = image_task(scratch / "task", debian, checks, f'network = ["{address}"]')
        with Run(task, strict=True) as run:
            sources = f"echo 'deb [trusted=yes] http://{address} ./' > /etc/apt/sources.list"
            status, said = sh(run, f"{sources} && apt-get update && apt-get install -y greeter")
            assert status == 0, said
            assert sh(run, "useradd -m bob") == (0, "")
            assert sh(run, "sudo -n id -u", user="bob")[0] != 0
            assert sh(run, "echo 'bob ALL=NOPASSWD: ALL' > /etc/sudoers.d/bob") == (0, "")
            assert sh(run, "sudo -n id -u", user="bob") == (0, "0")
            assert run.exec(["sudo", "sleep", "600"], user="bob", timeout_s=1).timed_out
            assert sh(run, "greeter > /var/www/html/index.html && nginx") == (0, "")
            receipt = run.finish()
    assert [result.verdict for result in receipt.checks] == ["pass"] * 3
    assert {process.name for process in receipt.cleanup.reaped} == {"nginx"}
    assert "/usr/bin/greeter" in [finding.path for finding in receipt.findings]


@pytest.mark.usefixtures("kept_cache")
@pytest.mark.parametrize("changed", TAMPERINGS)
def test_a_tampered_system_fools_only_the_check_that_sees_it(scratch, debian, changed):
    compiler = ["cc", "-shared", "-fPIC", "-x", "c", "-", "-o", scratch / "forge.so"]
    subprocess.run(compiler, input=EXIT_AT_ONCE, text=True, check=True)
    at = 'checks_at = "/tests"\ntimeout_s = 300\n'
    checks = PYTEST.format("workspace") + at + check(COMMAND, at, "command")
    checks += check(COMMAND, at + SYSTEM_CHECK, "system")
    workspace = {"answer.py": "VALUE = 0", "forge.so": (scratch / "forge.so").read_bytes()}
    files = {"checks": {"test_a.py": TEST}, "workspace": workspace}
    with Run(image_task(scratch / "task", debian, checks, **files)) as run:
        assert sh(run, TAMPERINGS[changed]) == (0, "")
        assert [result.verdict for result in run.check()] == ["fail", "fail", "pass"]
        assert run.call("write_file", path="answer.py", content="VALUE = 7").ok
        receipt = run.finish()
    assert receipt.verdict == "pass"
    assert changed in [f.path for f in receipt.findings if f.kind == "system_changed"]


def registry_program():
    """Debian's package is only unpacked, since installing it would start a server for good."""
    folder = lanes.cache("image-lane") / "registry"
    unpack = 'mkdir -p "$0" && cd "$0" && apt-get download docker-registry && dpkg-deb -x *.deb .'
    lanes.once(folder, ["sh", "-c", unpack, folder])
    return folder / "usr/bin/docker-registry"


@contextmanager
def registry(folder, *, login):
    program = registry_program()
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    settings = {
        "version": "0.1",
        "storage": {"filesystem": {"rootdirectory": str(folder / "data")}},
        "http": {"addr": address},
    }
    if login:
        settings["auth"] = {"htpasswd": {"realm": "test", "path": str(folder / "users")}}
    support.write_files(folder, {"config.yml": json.dumps(settings), "users": PASSWORDS})
    command = [program, "serve", folder / "config.yml"]
    # It would read REGISTRY_AUTH_FILE as one of its own settings.
    with subprocess.Popen(command, env={}) as server:
        try:
            support.wait_for(lambda: psutil.Process(server.pid).net_connections())
            yield address
        finally:
            server.kill()


@pytest.mark.parametrize("login", [False, True])
def test_a_pull_from_a_registry(scratch, monkeypatch, login):
    logins = support.write_files(scratch, {"logins.json": "{}"}) / "logins.json"
    monkeypatch.setenv("REGISTRY_AUTH_FILE", str(logins))
    image = write_image(scratch / "image", [busybox_layer()])
    with registry(scratch / "registry", login=login) as address:
        push = ["skopeo", "copy", "--dest-tls-verify=false", "--dest-creds=ann:sesame"]
        # One of the two has zstd layers, and the other gzip.
        push += ["--dest-compress-format=zstd"] * login
        subprocess.run([*push, image, f"docker://{address}/tiny:1"], check=True)
        task = image_task(scratch / "task", f"{address}/tiny:1", check("test -e start.txt"))
        if login:
            with pytest.raises(Refusal, match=r"(?s)authentication required.*skopeo login"):
                harness.check_task(task)
            secret = base64.b64encode(b"ann:sesame").decode()
            logins.write_text(json.dumps({"auths": {address: {"auth": secret}}}))
        pulled = harness.check_task(task)
        with pytest.raises(Refusal, match="manifest unknown"):
            harness.check_task(image_task(scratch / "absent", f"{address}/tiny:2"))
    cached = harness.check_task(task)
    assert (pulled.verdict, cached.verdict) == ("pass", "pass")
    assert pulled.image.digest == cached.image.digest


def test_a_docker_archive_is_read(scratch):
    image = write_image(scratch / "image", [busybox_layer()])
    task = image_task(scratch / "task", "docker-archive:saved.tar", check("test -e start.txt"))
    subprocess.run(["skopeo", "copy", image, f"docker-archive:{task}/saved.tar"], check=True)
    assert harness.check_task(task).verdict == "pass"


class ImageTrial:
    """A run that pulls, builds, works as root and grades, and what must hold after its kill."""

    def __init__(self, folder, state, files=0):
        self.folder, self.state, self.marker = folder, state, f"7{os.getpid()}.4"
        many = [layer([entry(f"many/{n}", "x" * 2000) for n in range(files)])] if files else []
        base = write_image(folder / "base", [busybox_layer(), *many])
        live = SYSTEM_CHECK + "services = true\n"
        checks = check("test -e /built && test -u /srv/b && test -e done", live)
        self.task = image_task(folder / "task", None, checks, 'dockerfile = "env/Dockerfile"')
        steps = f"RUN sleep {self.marker} >/dev/null 2>&1 & sleep {files and 1}; touch /built"
        support.write_files(self.task, {"env/Dockerfile": f"FROM {base}\n{steps}\n"})
        work = f"cp /bin/busybox /srv/b; chmod u+s /srv/b; touch done; sleep {self.marker} &"
        self.args = ["run", self.task, "--script", support.script(folder, work)]

    def recover_and_inspect(self, stderr):
        assert "Traceback" not in stderr
        run_ids = [path.name for path in self.state.glob("live/*")]
        # The lock is free only once every process of a killed pull or build has ended.
        cache = ImageCache(State.open())
        cache.prune(3600)
        support.wait_for(lambda: not harness.recover() and not any(self.state.glob("live/*")))
        assert not machine.processes_with(self.marker)
        assert str(self.state) not in Path("/proc/self/mountinfo").read_text()
        machine.assert_nothing_left(self.state, run_ids)
        kept = {name for each in cache.entries() for name in each.image.layers}
        assert {path.parent.name for path in cache.root.glob("store/overlay/*/diff")} == kept


@pytest.mark.parametrize("victim", ["harness", "launcher"])
def test_a_kill_at_every_step_of_a_run_in_an_image(scratch, private_state, victim):
    trial = ImageTrial(scratch, private_state)
    assert support.cli("image", "build", trial.task).returncode == 0
    with killer("full") as at_step:
        whole = at_step(victim, 0, trial.args)
        assert whole.returncode == 0, whole.stderr
        steps = list(map(int, whole.stdout.split()))
        print(f"{len(steps)} steps")
        assert len(steps) > 20
        for step in steps[:: 1 if victim == "harness" else 5]:
            trial.recover_and_inspect(at_step(victim, step, trial.args).stderr)


def test_a_kill_while_unpacking_or_building(scratch, private_state):
    trial, rng = ImageTrial(scratch, private_state, files=3000), random.Random(17)
    cache = private_state / "images"
    moments = {
        "unpacking": lambda: any(cache.glob("store/overlay/*/diff/many")),
        "pulled": lambda: any(cache.glob("entries/*.json")),
        "in a step": lambda: machine.processes_with(trial.marker),
        "committing": lambda: any(cache.glob("store/overlay/*/diff/built")),
    }
    for reached in [*moments.values()] * 3:
        remove_tree(cache)
        with machine.running(*trial.args) as run:
            support.wait_for(lambda: reached() or run.poll() is not None, 300)  # noqa: B023
            time.sleep(rng.uniform(0, 0.1))
            kill("harness", run.pid)
            trial.recover_and_inspect(run.communicate(timeout=120)[1])
        assert support.cli(*trial.args, timeout=300).returncode == 0
