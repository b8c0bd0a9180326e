"""The image's files, booted on Debian 12's kernel, 6.1, with cgroup v2 alone.

QEMU emulates the processor, so the host needs no KVM. One boot runs every job, and the tests read
what the jobs left on the disk.
"""

import json
import platform
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.lanes.images import (
    assert_image_job_passed,
    build,
    harness_image,
    podman,
    provision,
    write_image_job,
)
from tests.support import (
    MEDIAN,
    WITHOUT_NAMESPACES,
    events,
    make_task,
    receipt_in,
    script,
    tool_results,
    write_files,
)

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(platform.machine() != "x86_64", reason="the guest is an x86-64 machine"),
]

BOOT_S = 1500
KERNEL = """ARG BASE
FROM ${BASE}
RUN apt-get -qq update && apt-get -qq install -y --no-install-recommends initramfs-tools zstd \\
    && echo overlay >>/etc/initramfs-tools/modules \\
    && apt-get -qq install -y --no-install-recommends linux-image-cloud-amd64
"""
INIT = f"""#!/bin/bash
export PATH=/usr/local/bin:/usr/bin:/usr/sbin HOME=/root TERM=dumb
mount -t cgroup2 cgroup2 /sys/fs/cgroup
# As systemd leaves it: controllers given out above, and the caller in a leaf.
mkdir -p /sys/fs/cgroup/slice/session
for group in . slice; do echo +memory +pids >/sys/fs/cgroup/$group/cgroup.subtree_control; done
echo $$ >/sys/fs/cgroup/slice/session/cgroup.procs
cd /jobs
reduced="{" ".join(WITHOUT_NAMESPACES)}"
job() {{ "${{@:2}}" >/results/$1.txt; echo "== $1: status $? at $SECONDS s"; }}
play() {{ job $1 $3 harness run $2 --script $2/script-0.jsonl --out /results/$1; }}

job kernel uname -r
job doctor harness doctor --json
chown -R 4321:8765 project
job demo-full harness-entrypoint demo --out /results/demo-full --strict
job demo-reduced $reduced harness-entrypoint demo --out /results/demo-reduced
play limits-full limits
play limits-reduced limits "$reduced"
play image image

# As systemd leaves a unit with Delegate=yes: marked, and with its processes in its own group.
unit=/sys/fs/cgroup/slice/unit
mkdir $unit
python3 -c "import os; os.setxattr('$unit', 'trusted.delegate', b'1')"
(echo 0 >$unit/cgroup.procs; play delegated limits)
job unit cat $unit/cgroup.subtree_control

(until grep -qs 'frozen 1' /sys/fs/cgroup/slice/*-worker/cgroup.events; do sleep 0.1; done
 touch /results/seen-frozen) &
watcher=$!
play freezer freezer
kill $watcher

harness run stall --script stall/script-0.jsonl --workspace project --out /results/killed &
until [ -e project/halfway ] || ! kill -0 $!; do sleep 0.2; done
kill -KILL $!
wait $!
job recover harness recover
job owners find project -printf '%U:%G\\n'
job groups find /sys/fs/cgroup -name 'harness-*'
sync
echo 1 >/proc/sys/kernel/sysrq; echo u >/proc/sysrq-trigger; echo b >/proc/sysrq-trigger
"""
LIMITED = """[limits]
memory_mb = 96
processes = 12
[[check]]
name = "unit"
command = "true"
trust = "shared"
"""
# Shared memory, which the rlimit that stands in for a cgroup does not count.
FILL = """import mmap, sys
memory = mmap.mmap(-1, int(sys.argv[1]) << 20)
for page in range(0, len(memory), 4096):
    memory[page] = 1
print("filled")
"""
FORK = """import os, signal
children = []
try:
    while len(children) < 40:
        children.append(os.fork() or signal.pause())
except BlockingIOError:
    pass
print(len(children))
for child in children:
    os.kill(child, signal.SIGKILL)
    os.wait()
"""
# At any one instant the files hold n+1 up to some point, and n after it.
COUNT = """import itertools, os
files = [os.open(f"counts/{n:03}", os.O_WRONLY) for n in range(500)]
for turn in itertools.count(1):
    for file in files:
        os.pwrite(file, b"%09d" % turn, 0)
"""
ONE_INSTANT = """import pathlib
counts = [int(path.read_text()) for path in sorted(pathlib.Path("counts").iterdir())]
assert counts == sorted(counts, reverse=True) and 0 < counts[0] <= counts[-1] + 1
"""
STILL = """[limits]
check_runs = 1
[[check]]
name = "still"
python = "one_instant.py"
trust = "shared"
timeout_s = 300
"""
ADVANCES = 'was=$(cat counts/499); until [ "$(cat counts/499)" != "$was" ]; do sleep 0.1; done'


def write_jobs(jobs):
    programs = {"fill.py": FILL, "fork.py": FORK}
    limits = make_task(jobs / "limits", toml=LIMITED, workspace=programs)
    script(limits, "python3 fill.py 16", "python3 fill.py 256", "python3 fork.py")
    files = {"count.py": COUNT} | {f"counts/{n:03}": "0" for n in range(500)}
    checks = {"one_instant.py": ONE_INSTANT}
    freezer = make_task(jobs / "freezer", toml=STILL, workspace=files, checks=checks)
    script(freezer, f"python3 count.py >/dev/null 2>&1 & {ADVANCES}", ("run_checks", {}), ADVANCES)
    script(make_task(jobs / "stall"), "touch halfway; sleep 100")
    write_image_job(jobs / "image", "/jobs/image")
    shutil.copytree(MEDIAN / "workspace", jobs / "project")


def make_disk(disk):
    container = podman("create", harness_image()).stdout.strip()
    try:
        root = Path(podman("mount", container).stdout.strip())
        write_jobs(root / "jobs")
        write_files(root, {"jobs/init": INIT, "results/.keep": ""})
        (root / "jobs/init").chmod(0o755)
        # An emulated processor is some twenty times slower than the one that the task is for.
        task = root / "opt/harness-examples/median/task.toml"
        task.write_text(task.read_text().replace("timeout_s = 30", "timeout_s = 300"))
        subprocess.run(["mke2fs", "-q", "-t", "ext4", "-d", root, disk, "3G"], check=True)
    finally:
        podman("rm", "--force", container)


def boot(folder, disk):
    image = build("kernel", context=write_files(folder / "kernel", {"Dockerfile": KERNEL}))
    boot_files = Path(podman("image", "mount", image).stdout.strip(), "boot")
    machine = "-accel tcg -m 1536 -nodefaults -display none -no-reboot -device virtio-rng-pci"
    command = ["nice", "qemu-system-x86_64", *machine.split()]
    command += ["-kernel", *boot_files.glob("vmlinuz-*"), "-initrd", *boot_files.glob("initrd*")]
    command += ["-drive", f"file={disk},format=raw,if=virtio,cache=unsafe"]
    command += ["-append", "root=/dev/vda rw init=/jobs/init console=ttyS0 quiet panic=-1"]
    try:
        subprocess.run([*command, "-serial", f"file:{folder}/console"], check=True, timeout=BOOT_S)
    finally:
        podman("image", "unmount", image)
        print((folder / "console").read_text(errors="replace"))


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    provision("qemu-system-x86", "e2fsprogs")
    folder = tmp_path_factory.mktemp("guest")
    make_disk(disk := folder / "disk")
    boot(folder, disk)
    subprocess.run(["debugfs", "-R", f"rdump /results {folder}", disk], check=True)
    disk.unlink()
    assert (folder / "results/groups.txt").exists(), "the guest did not reach its last job"
    return folder / "results"


def test_doctor_finds_cgroup_v2_and_overlays(results):
    report = json.loads((results / "doctor.txt").read_text())
    assert [trial for trial in report["checks"] if not trial["ok"]] == []
    details = {trial["name"]: trial["detail"] for trial in report["checks"]}
    assert {details[name] for name in ("memory_mb", "processes", "freezer")} == {"cgroup v2"}


def test_demo_is_denied_the_checks_and_then_passes(results, level):
    receipt = receipt_in(out := results / f"demo-{level}")
    assert (receipt["verdict"], receipt["isolation"]["level"]) == ("pass", level)
    assert [result["ok"] for result in tool_results(out)[:5]] == [True, *[False] * 3, True]


def test_reduced_level_states_what_an_older_landlock_lacks(results):
    assert (results / "kernel.txt").read_text().startswith("6.1.")
    unseen = " ".join(receipt_in(results / "demo-reduced")["isolation"]["not_observed"])
    assert "scoped signals" in unseen and "truncate" in unseen


def test_memory_and_processes_are_limited_by_cgroup_v2(results, level):
    receipt = receipt_in(out := results / f"limits-{level}")
    limits = receipt["isolation"]["limits"]
    assert (receipt["verdict"], receipt["isolation"]["level"]) == ("pass", level)
    assert limits["memory_mb"] == limits["processes"] == "cgroup v2"
    within, beyond, forked = (result["output"] for result in tool_results(out))
    assert "filled" in within and "filled" not in beyond
    assert 8 <= int(forked.split()[0]) < 12
    assert 90 < receipt["resources"]["peak_memory_mb"] < 128


def test_a_delegated_unit_hands_out_the_controllers(results):
    limits = receipt_in(results / "delegated")["isolation"]["limits"]
    assert limits["memory_mb"] == limits["processes"] == "cgroup v2"
    assert (results / "unit.txt").read_text().split() == ["memory", "pids"]


def test_run_checks_freezes_the_worker_and_then_thaws_it(results):
    assert (results / "seen-frozen").exists()
    midway, _ = (e for e in events(results / "freezer") if e["type"] == "check_result")
    assert midway["verdict"] == "pass"
    assert [result["ok"] for result in tool_results(results / "freezer")] == [True] * 3


def test_a_task_in_an_image_is_built_and_passes(results):
    assert_image_job_passed(results / "image")


def test_killed_run_is_recovered_and_no_cgroup_is_left(results):
    receipt = receipt_in(results / "killed")
    assert (receipt["recovered"], receipt["cleanup"]["status"]) == (True, "proven")
    assert set((results / "owners.txt").read_text().split()) == {"4321:8765"}
    assert (results / "groups.txt").read_text() == ""
