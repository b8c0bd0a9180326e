"""Runs on a Dask cluster: the worker's side.

A Dask worker has many threads and holds the cluster's keys, so each run gets a new process:
`python -m harness.bench.remote`, which reads an order and a task, and answers with the output.
"""

import io
import json
import os
import socket
import subprocess
import sys
import tarfile
import tempfile
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import IO, Any, TypedDict

import psutil

from harness.agents.select import AgentChoice
from harness.bench import reach
from harness.bench.activity import Activity, ActivityFile
from harness.bench.attempt import Settings, attempt
from harness.bench.folder import Folder
from harness.bench.output import TEARDOWN_S
from harness.bench.pool import follow_parent
from harness.errors import HarnessError, Interrupted, Refusal, describe
from harness.evidence.layout import OUTPUT_FILES
from harness.forks import start_program
from harness.sandbox.launcher import Launcher
from harness.state import processes
from harness.state.folder import State
from harness.state.signals import interruptible
from harness.task import Task, load_task
from harness.trees.remove import remove_tree

SCHEMA = 1
MAX_TASK_BYTES = 1 << 30
_POLL_S = 0.2
_SENT_APART = {"task.toml", "prompt.md", "checks", "solution", "workspace", ".git"}


class Order(TypedDict):
    """What the client asks of a worker. It holds no provider's key: each worker has its own."""

    schema: int
    folder: str
    agent: dict[str, Any] | None
    strict: bool
    hide: list[str]
    cluster: list[str]
    earlier: str | None
    """A run whose saved work is graded in place of a new run, if this worker holds it."""


def pack(order: Order, task: Task) -> bytes:
    """The order as one line, then the task as a tar archive."""
    payload = io.BytesIO()
    payload.write(json.dumps(order).encode() + b"\n")

    def checked(member: tarfile.TarInfo) -> tarfile.TarInfo:
        if payload.tell() + member.size > MAX_TASK_BYTES:
            raise Refusal(
                f"{task.root}: is over the cluster's limit of 1 GiB. Install its large files on "
                "the workers, and list them in `mounts`."
            )
        member.uid, member.gid, member.uname, member.gname = 0, 0, "", ""
        return member

    def add(name: str, data: bytes, mode: int = 0o644) -> None:
        member = tarfile.TarInfo(name)
        member.size, member.mode = len(data), mode
        archive.addfile(checked(member), io.BytesIO(data))

    try:
        with tarfile.open(fileobj=payload, mode="w|") as archive:
            add("task.toml", task.toml())
            add("prompt.md", task.prompt.encode())
            for folder, files in (("checks", task.check_files), ("solution", task.solution_files)):
                if (task.root / folder).is_dir():
                    archive.add(os.path.realpath(task.root / folder), folder, False, filter=checked)
                for path, file in (files or {}).items():
                    add(f"{folder}/{path}", file.data, 0o755 if file.executable else 0o644)
            if task.workspace:
                archive.add(task.workspace, "workspace", filter=checked)
            for name in _image_inputs(task):
                archive.add(task.root / name, name, filter=checked)
    except OSError as error:
        raise Refusal(f"{describe(error)}. Make the task readable.") from None
    return payload.getvalue()


def _image_inputs(task: Task) -> list[str]:
    """The rest of an image task's folder, where a build's context or the image itself may lie."""
    environment = task.environment
    if not environment.has_image:
        return []
    images = filter(None, (environment.image, *environment.bases.values()))
    # After a registry's name comes a tag, which stays within the folder as any plain name does.
    paths = [environment.dockerfile or "", *(f"{image}:".split(":")[1] for image in images)]
    for path in paths:
        inside = Path(os.path.realpath(task.root / path)).is_relative_to(task.root)
        if not inside and not os.path.isabs(path):
            raise Refusal(
                f"{task.root}: {path} leads out of the task's folder, and a cluster is sent only "
                "that folder. Put it on every worker, and name it by its absolute path."
            )
    return sorted(set(os.listdir(task.root)) - _SENT_APART)


def dispatch(payload: bytes, topic: str, path: str) -> dict[str, Any]:
    """What Dask calls. Returns `files` by name, or a `problem` and whether it was `refused`.

    Meanwhile it logs the run's activity under `topic`, with `path` as the run's name.
    """
    import distributed

    worker = distributed.get_worker()
    key = worker.get_current_task()

    activity = ActivityFile()
    logged: Activity | None = None

    def poll() -> bool:
        """Log any new activity, and return whether the client still wants the run."""
        nonlocal logged
        if (latest := activity.read()) != logged:
            logged = latest
            worker.log_event(topic, {"path": path, "activity": list(latest)})
        return getattr(worker.state.tasks.get(key), "state", "cancelled") != "cancelled"

    local = {"hide": _secret_paths(worker), "cluster": _own_hosts(worker)}
    with closing(activity), tempfile.TemporaryFile() as request, tempfile.TemporaryFile() as answer:
        request.writelines([json.dumps(local).encode(), b"\n", payload])
        request.seek(0)
        status = _run_child(request, answer, activity.fd, poll)
        answer.seek(0)
        try:
            reply: dict[str, Any] = json.loads(answer.readline())
        except ValueError:
            return {"problem": f"its process on {worker.address} ended with status {status}"}
        reply["files"] = {name: answer.read(size) for name, size in reply.pop("sizes", {}).items()}
        return reply


def _run_child(
    request: IO[bytes], answer: IO[bytes], activity_fd: int, poll: Callable[[], bool]
) -> int:
    command = [sys.executable, "-P", "-m", __name__, str(os.getpid()), str(activity_fd)]
    with start_program(command, stdin=request, stdout=answer, pass_fds=[activity_fd]) as child:
        while poll():
            with suppress(subprocess.TimeoutExpired):
                return child.wait(_POLL_S)
        processes.stop([processes.identify(child.pid)], TEARDOWN_S)
        return child.wait()


def _secret_paths(worker: Any) -> list[str]:
    """The worker's TLS files, the configuration that may hold them, and what it spills to disk."""
    import dask.config

    roles = ("client", "scheduler", "worker")
    fields = ("tls_ca_file", *(f"tls_{role}_{part}" for role in roles for part in ("key", "cert")))
    files = (getattr(worker.security, field, None) for field in fields)
    paths = (*files, *dask.config.paths, worker.local_directory)
    return [os.path.realpath(path) for path in paths if path and os.path.exists(path)]


def _own_hosts(worker: Any) -> list[str]:
    """The client knows this machine by one address. It may have more."""
    interfaces = psutil.net_if_addrs().values()
    families = (socket.AF_INET, socket.AF_INET6)
    own = [
        a.address.partition("%")[0]
        for interface in interfaces
        for a in interface
        if a.family in families
    ]
    return [*own, socket.gethostname(), reach.host_of(worker.scheduler.address)]


@contextmanager
def _scratch_folder(state: State) -> Iterator[Path]:
    """A folder that only root can enter. One whose lock is free was left by a kill, and goes."""
    top = state.root / "cluster"
    top.mkdir(0o700, exist_ok=True)
    with Folder.open(top) as parent:
        parent.lock(TEARDOWN_S)
        for name in parent.names():
            with suppress(FileNotFoundError), parent.below(name) as other:
                if other.lock():
                    remove_tree(other.path)
        mine = Folder.open(tempfile.mkdtemp(dir=top))
        mine.lock()
    with mine:
        try:
            yield mine.path
        finally:
            remove_tree(mine.path)


def _serve(request: IO[bytes], activity: ActivityFile) -> dict[str, bytes]:
    local = json.loads(request.readline())
    order: Order = json.loads(request.readline())
    if order["schema"] != SCHEMA:
        raise Refusal("this worker has another release of the harness. Install the same on all.")
    choice = AgentChoice(**order["agent"]) if order["agent"] else None
    # The client's folders too, in case this machine is the client's, or shares its disks.
    hide = [Path(path) for path in (*order["hide"], *local["hide"]) if os.path.exists(path)]
    with _scratch_folder(State.open()) as scratch, Launcher() as launcher:
        with tarfile.open(fileobj=request, mode="r|") as archive:
            # The sender can run any code here anyway, and links must stay as they are.
            archive.extraction_filter = lambda member, _: member
            archive.extractall(scratch / order["folder"])
        task = load_task(scratch / order["folder"])
        reach.require_out_of_reach(task, [*order["cluster"], *local["cluster"]])
        settings = Settings(choice, order["strict"], hide)
        agent = choice.build() if choice else None
        receipt = attempt(
            task, agent, settings, None, launcher, order.get("earlier"), activity.on_event
        )
    if receipt.folder is None:
        raise HarnessError("; ".join(receipt.errors))
    with Folder.open(receipt.folder) as out:
        return {name: out.read(name, None) for name in OUTPUT_FILES if out.has(name)}


def main() -> None:
    files: dict[str, bytes] = {}
    try:
        with interruptible():
            follow_parent(int(sys.argv[1]))
            files = _serve(sys.stdin.buffer, ActivityFile(int(sys.argv[2])))
        head: dict[str, object] = {"sizes": {name: len(data) for name, data in files.items()}}
    except Interrupted as interrupted:
        sys.exit(interrupted.exit_status)
    except Exception as error:
        head = {"problem": describe(error), "refused": isinstance(error, Refusal)}
    sys.stdout.buffer.writelines([json.dumps(head).encode(), b"\n", *files.values()])


if __name__ == "__main__":
    main()
