"""The distribution's own programs work in a sandbox, with their defaults."""

import glob
import ssl
import subprocess

import pytest

import harness
from tests import machine, support
from tests.agents.origin import origin
from tests.lanes import toolchains
from tests.support import TRUE_CHECK, make_task

pytestmark = pytest.mark.slow

HEAP = """class Heap { public static void main(String[] a) {
    System.out.println(Runtime.getRuntime().maxMemory() >> 20); } }"""
GET = """class Get { public static void main(String[] a) throws Exception {
    System.out.write(new java.net.URL(a[0]).openStream().readAllBytes()); System.out.flush(); } }"""


def output_of(folder, command, toml="", **files):
    with harness.Run(make_task(folder, toml=toml + TRUE_CHECK, workspace=files)) as run:
        done = run.exec(["bash", "-ec", command], timeout_s=600)
    assert done.status == 0, done.stderr
    return done.stdout.decode().strip()


def test_java_sizes_its_heap_to_the_memory_limit(scratch):
    toolchains.provision("default-jdk-headless")
    heap = output_of(
        scratch, "java Heap.java", "[limits]\nmemory_mb = 512\n", **{"Heap.java": HEAP}
    )
    assert 64 < int(heap) <= 512


def test_java_reaches_what_is_listed(scratch):
    toolchains.provision("default-jdk-headless")
    with origin() as server:
        toml = f"[environment]\nnetwork = ['{server.address}']\n"
        command = f"java Get.java http://{server.address}/"
        assert output_of(scratch, command, toml, **{"Get.java": GET}) == "hello"


def test_nodes_fetch_reaches_a_listed_server_over_tls(scratch):
    key = ["-newkey", "rsa:2048", "-nodes", "-keyout", "key", "-out", "cert", "-subj", "/CN=s"]
    names = ["-addext", "subjectAltName=IP:127.0.0.1"]
    subprocess.run(
        ["openssl", "req", "-x509", *key, *names], cwd=scratch, check=True, capture_output=True
    )
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(scratch / "cert", scratch / "key")
    with origin() as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        script = f"fetch('https://{server.address}/').then((r) => r.text()).then(console.log)"
        command = "if node f.js; then exit 1; fi; NODE_EXTRA_CA_CERTS=cert node f.js"
        files = {"f.js": script, "cert": (scratch / "cert").read_text()}
        toml = f"[environment]\nnetwork = ['{server.address}']\n"
        assert output_of(scratch / "task", command, toml, **files) == "hello"


def test_postgresql_serves_on_its_default_socket(scratch):
    toolchains.provision("postgresql")
    folder = max(glob.glob("/usr/lib/postgresql/*/bin"))
    start = f"{folder}/initdb -N db >&2; {folder}/pg_ctl -D db -l log start >&2"
    assert output_of(scratch, f"{start}; psql -Atc 'select 6 * 7' postgres") == "42"


def test_chromium_draws_a_page(scratch):
    toolchains.provision("chromium")
    page = "<script>document.write(6 * 7)</script>"
    command = "chromium --headless --no-sandbox --dump-dom page.html"
    assert "42" in output_of(scratch, command, **{"page.html": page})


def test_a_git_that_keeps_refs_in_a_reftable_can_make_a_private_copy(scratch):
    git = toolchains.from_conda("git", "git>=2.45")
    wrapper = scratch / "git"
    wrapper.write_text(f'#!/bin/sh\nGIT_DEFAULT_REF_FORMAT=reftable exec {git}/bin/git "$@"\n')
    wrapper.chmod(0o755)
    toml = f"[environment]\nmounts = ['{git}']\n{TRUE_CHECK}"
    done = machine.in_private_mounts(
        """mount --bind "$DIR/git" /usr/bin/git; cd "$TASK/workspace"; git init -q -b work
        git add -A; git -c user.name=a -c user.email=a@localhost commit -qm first
        $HARNESS run "$TASK" --script "$CALLS" --out "$DIR/out" """,
        DIR=scratch,
        TASK=make_task(scratch / "task", toml=toml, workspace={"a": "1"}),
        CALLS=support.script(
            scratch, "git rev-parse --show-ref-format; git status -sb; git log --format=%s"
        ),
    )
    assert done.returncode == 0, done.stderr
    (result,) = support.tool_results(scratch / "out")
    assert result["output"].split() == ["reftable", "##", "work", "first"]
