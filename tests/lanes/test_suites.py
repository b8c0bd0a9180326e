"""Whole public benchmarks, and a long bench.

Each repository is cloned once into the cache. To use a clone that you have, name it in
HARNESS_TEST_SWE_AGENT or HARNESS_TEST_ASTROID.
"""

import html
import json
import os
import re
import statistics
import subprocess
import time
from pathlib import Path

import psutil
import pytest

from tests.bench.clusters import cluster
from tests.bench.suites import bench, live_runs, start_bench, suite, summary
from tests.images.making import busybox_layer, check, image_task, write_image
from tests.importers.data import humaneval_file
from tests.lanes.repositories import clone
from tests.support import cli, script, write_files

pytestmark = pytest.mark.slow

CACHE = Path(os.environ.get("HARNESS_DEV_CACHE", "/var/cache/harness-dev"))
PROVISION = Path(__file__).parents[2] / "container/provision.sh"
SWE_AGENT = "3ea751c087f32b16e039a2233dd6eefecef325d5"


def run(*command):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout


def solved_and_untouched(scratch, *arguments):
    """Import, then (passed, failed) with the solutions and without."""
    done = cli("import", *arguments[:2], scratch / "suite", *arguments[2:])
    assert done.returncode == 0, done.stderr
    print(done.stdout)
    counts = []
    for option in ("--solution", "--untouched"):
        out = scratch / option.lstrip("-")
        bench(scratch / "suite", out, option, "--strict", "-j2")
        counts.append((summary(out)["passed"], summary(out)["failed"]))
    return counts


def test_all_of_humaneval_passes_with_its_solutions_and_fails_untouched(scratch):
    assert solved_and_untouched(scratch, "humaneval", humaneval_file()) == [(164, 0), (0, 164)]


def test_a_real_swebench_row_passes_with_its_patch_and_fails_untouched(scratch):
    source = clone("SWE-agent/SWE-agent", "HARNESS_TEST_SWE_AGENT")
    path = f"{SWE_AGENT}:tests/test_data/data_sources/swe-bench-dev-easy.json"
    rows = {row["instance_id"]: row for row in json.loads(run("git", "-C", source, "show", path))}
    (scratch / "rows.json").write_text(json.dumps([rows["pylint-dev__astroid-1268"]]))
    python = astroid_environment()
    repo = clone("pylint-dev/astroid", "HARNESS_TEST_ASTROID")
    options = ("--repo", repo, "--python", python)
    assert solved_and_untouched(scratch, "swebench", scratch / "rows.json", *options) == [
        (1, 0),
        (0, 1),
    ]
    tests = [
        json.loads(next(scratch.glob(f"{out}/runs/*/1/receipt.json")).read_text())["checks"][0]
        for out in ("solution", "untouched")
    ]
    assert [(check["tests"]["passed"], check["tests"]["failed"]) for check in tests] == [
        (92, 0),
        (91, 1),
    ]
    prediction = json.loads(cli("export", scratch / "solution", "--format", "swebench").stdout)
    assert "+    def visit_unknown(" in prediction["model_patch"]


def astroid_environment():
    """That release of astroid needs Python 3.9: HARNESS_TEST_PYTHON39, or conda-forge's."""
    folder = CACHE / "astroid-env"
    if not (folder / "bin/pytest").exists():
        if python := os.environ.get("HARNESS_TEST_PYTHON39"):
            run(python, "-m", "venv", folder)
        else:
            run(
                "micromamba",
                "create",
                "-qy",
                "-p",
                folder,
                "-c",
                "conda-forge",
                "python=3.9",
                "pip",
            )
        needs = ["lazy-object-proxy", "wrapt<1.14", "typing-extensions", "setuptools", "pytest<8"]
        run(folder / "bin/python", "-m", "pip", "install", "--quiet", *needs)
    return folder


def test_memory_descriptors_and_mounts_stay_flat_over_2000_runs(scratch):
    folder, out = suite(scratch / "suite", "pf" * 1000), scratch / "out"
    mounts = Path("/proc/self/mountinfo").read_text()
    samples = []
    with start_bench(folder, out, "--solution", "-j2") as process:
        while process.poll() is None:
            time.sleep(0.1)
            if sample := measure(psutil.Process(process.pid)):
                samples.append((len(os.listdir(out / "runs")), *sample))
    assert process.returncode == 0
    assert (summary(out)["passed"], summary(out)["failed"]) == (1000, 1000)

    def typical(first, last):
        _, *columns = zip(*(s for s in samples if first <= s[0] < last), strict=True)
        # A run holds descriptors while it lasts, so only their lowest count tells of a leak.
        return statistics.median(columns[0]), min(columns[1]), max(columns[2])

    early, late = typical(20, 100), typical(1650, 1950)
    print(f"(bytes, descriptors, mounts) early {early}, late {late}")
    assert late[0] - early[0] < 1740 * 4096
    assert late[1] <= early[1] + 10
    assert late[2] == early[2]
    assert Path("/proc/self/mountinfo").read_text() == mounts
    assert not live_runs()


def measure(bench):
    """Over the bench, its two workers and their launchers."""
    try:
        workers = bench.children()
        lasting = [bench, *workers, *(child for worker in workers for child in worker.children())]
        if len(lasting) != 5:
            return None
        return (
            sum(process.memory_info().rss for process in lasting),
            sum(process.num_fds() for process in lasting),
            sum(Path(f"/proc/{p.pid}/mountinfo").read_text().count("\n") for p in lasting),
        )
    except (psutil.Error, OSError):
        return None


def test_the_table_sorts_and_filters_in_a_browser(scratch):
    run(PROVISION, "chromium")
    bench(suite(scratch / "suite", "pfpppppppfp"), scratch / "out", "--solution", "-j2")
    (scratch / "driver.html").write_text(
        """<iframe src="out/index.html"></iframe><pre></pre><script>
        onload = () => {
          const page = frames[0].document, seen = [];
          const note = () => seen.push([...page.querySelectorAll("tbody tr:not([hidden]) a")]
            .map((link) => link.textContent).slice(0, 3).join(" "));
          for (const column of [0, 0, 1]) {
            page.querySelectorAll("th button")[column].click();
            note();
          }
          page.querySelector("input").value = "T1";
          page.querySelector("input").dispatchEvent(new Event("input"));
          note();
          document.querySelector("pre").textContent = JSON.stringify(seen);
        };</script>"""
    )
    flags = (
        "--headless --no-sandbox --disable-gpu --no-first-run --disable-background-networking "
        "--disable-component-update --disable-sync --allow-file-access-from-files --dump-dom"
    )
    page, profile = (scratch / "driver.html").as_uri(), f"--user-data-dir={scratch}/profile"
    dom = run("unshare", "--net", "chromium", *flags.split(), profile, page).decode()
    seen = json.loads(html.unescape(re.search("<pre>(.*)</pre>", dom)[1]))
    assert seen == ["t0 t1 t2", "t10 t9 t8", "t9 t1 t10", "t1 t10"]


def test_tasks_with_images_run_on_a_cluster_that_cannot_see_the_suite(scratch):
    client, layers = scratch / "client", [busybox_layer()]
    folder, base = client / "suite", write_image(scratch / "base", layers)
    image_task(folder / "shared", base, check("test -f made"))
    image_task(folder / "own", "oci:image", check("test -f made"))
    write_image(folder / "own/image", layers)
    built = 'dockerfile = "environment/Dockerfile"\nhealthcheck = {command = "true"}'
    image_task(folder / "built", None, check("test -f made -a -f /copied"), built)
    context = {"Dockerfile": f"FROM {base}\nCOPY copied /copied\n", "copied": "one"}
    write_files(folder / "built/environment", context)
    image_task(folder / "outside", "oci:../own/image")
    plan = script(client, ("bash", {"command": "touch made"}))
    blind = ["unshare", "--mount", "sh", "-c", 'mount -t tmpfs none "$0" && exec "$@"', client]
    with cluster(scratch / "cluster", 1, wrapper=blind) as dask:
        options = ["--script", plan, "--scheduler", dask.url]
        done = bench(folder, client / "out", *options, status=3)
    verdicts = {run["task"]: run["verdict"] for run in summary(client / "out")["runs"]}
    expected = {"built": "pass", "outside": "error", "own": "pass", "shared": "pass"}
    assert verdicts == expected and "absolute path" in done.stderr, done.stderr

    (folder / "built/environment/copied").write_text("two")
    assert (
        "changed since: built" in bench(folder, client / "out", "--script", plan, status=2).stderr
    )
