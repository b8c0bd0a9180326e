import os

import psutil
import pytest

from harness.bench import reach
from harness.bench.cluster import Address
from harness.errors import Refusal
from harness.task import load_task
from tests.bench.clusters import certificate, cluster
from tests.bench.suites import (
    CHECK,
    bench,
    ended,
    graded,
    live_runs,
    receipts,
    sleepers,
    start_bench,
    suite,
    task,
    verdicts,
)
from tests.support import cli, events, make_task, script, wait_for


def test_a_cluster_gives_the_local_verdicts_with_a_worker_killed_halfway(scratch):
    client = scratch / "client"
    folder = suite(client / "suite", "p" * 6)
    for number in (1, 4):
        (folder / f"t{number}/workspace/hard").symlink_to("README")
    plan = script(client, ("bash", {"command": "sleep 0.3; test -L hard || touch done"}))
    bench(folder, scratch / "local", "--script", plan, "-j2")
    assert list(verdicts(scratch / "local").values()).count("fail") == 2

    # In the workers' mount namespace, the client's folder is empty.
    blind = ["unshare", "--mount", "sh", "-c", 'mount -t tmpfs none "$0" && exec "$@"', client]
    out = client / "out"
    with cluster(scratch / "cluster", 2, wrapper=blind) as dask:
        with start_bench(folder, out, "--script", plan, "--scheduler", dask.url) as process:
            victim = dask.workers[0]
            wait_for(lambda: len(graded(out)) >= 2 and sleepers(victim.pid))
            below = psutil.Process(victim.pid).children(recursive=True)
            victim.kill()
        assert process.returncode == 0
        wait_for(lambda: all(map(ended, below)))
    assert verdicts(out) == verdicts(scratch / "local")
    assert len(receipts(out)) == 6
    for state in dask.states:
        assert not live_runs(state)
        assert not os.listdir(state / "cluster")
    last = out / "runs/t5/1"
    assert cli("verify", last, "--key", dask.states[1] / "signing.pub").returncode == 0


def test_over_tls_sandboxes_get_no_key_and_runs_end_with_their_client(scratch):
    shown = scratch / "shown"
    tls = certificate(shown, "cluster")
    (shown / "public.txt").write_text("readable\n")
    folder = scratch / "suite"
    task(folder / "look", toml=f'[environment]\nmounts = ["{shown}"]\n')
    task(folder / "open", toml='[environment]\nnetwork = "host"\n')
    look = script(scratch, ("bash", {"command": f"cat {shown}/*; touch done"}))
    out = scratch / "out"
    with cluster(scratch / "cluster", 1, tls=tls) as dask:
        done = bench(folder, out, "--script", look, "--scheduler", dask.url, *tls, status=3)
        assert verdicts(out) == {"look": "pass", "open": "error"}
        assert "reach the cluster" in done.stderr
        seen = "".join(event.get("output", "") for event in events(out / "runs/look/1"))
        assert "readable" in seen
        assert "BEGIN" not in seen

        stranger = [*tls[:2], *certificate(scratch / "stranger", "stranger")[2:]]
        done = bench(folder, out, "--script", look, "--scheduler", dask.url, *stranger, status=2)
        assert "no scheduler could be joined" in done.stderr

        (scratch / "slow").mkdir()
        slow = script(scratch / "slow", ("bash", {"command": "sleep 100"}))
        with start_bench(
            folder, scratch / "o", "--script", slow, "--scheduler", dask.url, *tls
        ) as p:
            wait_for(lambda: sleepers(dask.workers[0].pid))
            below = psutil.Process(dask.workers[0].pid).children(recursive=True)
            p.kill()
        wait_for(lambda: all(map(ended, below)), 60)
        assert not live_runs(dask.states[0])


@pytest.mark.parametrize(
    "url", ["tcp://192.0.2.1:8786", "scheduler.invalid:8786", "[2001:db8::1]:1"]
)
def test_off_loopback_a_scheduler_needs_tls(url):
    with pytest.raises(Refusal, match="has no TLS"):
        Address(url)
    Address("tls://" + url.removeprefix("tcp://"))


@pytest.mark.parametrize("url", ["tcp://127.0.0.1:8786", "localhost:8786", "tcp://[::1]:8786"])
def test_on_loopback_a_scheduler_needs_no_tls(url):
    assert Address(url).url == url


@pytest.mark.parametrize("url", ["", "ws://127.0.0.1:1", "tcp://127.0.0.1", "tcp://[::1:x"])
def test_other_addresses_are_refused(url):
    with pytest.raises(Refusal, match="not a Dask address"):
        Address(url)


@pytest.mark.parametrize(
    "where", ["[environment]\nnetwork = {}\n" + CHECK, CHECK + "network = {}\n"]
)
def test_a_network_that_could_lead_to_the_cluster_is_refused(scratch, where):
    def judge(number, network):
        loaded = load_task(make_task(scratch / str(number), toml=where.format(network)))
        reach.require_out_of_reach(loaded, ["192.0.2.1", "Scheduler.invalid"])

    hosts = ["127.0.0.1", "127.1", "0.0.0.0", "[::1]", "[::ffff:192.0.2.1]", "LOCALHOST"]
    hosts += ["192.0.2.1", "0xc0000201", "scheduler.invalid."]
    for number, network in enumerate(['"host"', *(f'["{host}:8787"]' for host in hosts)]):
        with pytest.raises(Refusal, match="cluster"):
            judge(number, network)
    judge("allowed", '["192.0.2.2:443", "index.invalid:443"]')
