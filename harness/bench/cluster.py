"""Runs on a Dask cluster: the side that hands them out.

A task travels to a worker as an archive and its output comes back as bytes, so the machines share
no filesystem. Dask itself gives a lost worker's runs to another.
"""

import contextlib
import dataclasses
import queue
import time
import uuid
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from harness.bench import reach, remote
from harness.bench.activity import Activity
from harness.bench.attempt import Ended, Settings
from harness.bench.output import Output
from harness.errors import HarnessError, Refusal, describe
from harness.evidence.layout import OUTPUT_FILES
from harness.task import Task

_CONNECT_S = 30
_WORKERS_S = 300
_CHECK_EVERY_S = 1.0


@dataclass(frozen=True)
class Address:
    """A scheduler. TLS files that are not given here come from Dask's own configuration."""

    url: str
    ca_file: Path | None = None
    cert: Path | None = None
    key: Path | None = None

    def __post_init__(self) -> None:
        reach.require_private(self.url, "--scheduler")
        for path in filter(None, (self.ca_file, self.cert, self.key)):
            if not self.url.startswith("tls://"):
                raise Refusal("the --tls options need a tls:// scheduler. Change its URL.")
            if not path.is_file():
                raise Refusal(f"{path}: is not a file. Check the path of that TLS file.")


class Cluster:
    """The `Executor` for a Dask cluster."""

    def __init__(
        self, address: Address, max_jobs: int | None, settings: Settings, output: Output
    ) -> None:
        self._settings, self._output, self._max_jobs = settings, output, max_jobs
        self._futures: dict[Any, str] = {}
        self._done: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self._url = address.url
        self._hosts: set[str] = set()
        self._threads = 0
        self._last_checked = self._last_had_workers = time.monotonic()
        self._topic = f"harness-{uuid.uuid4().hex}"
        self._activities: dict[str, Activity] = {}
        self._client = _connect(address)
        try:
            self._client.subscribe_topic(self._topic, self._note_activity)
            self._check_workers()
        except BaseException:
            self.close()
            raise

    def _check_workers(self) -> None:
        """Count the threads, and refuse an unsafe worker. Workers can join at any time."""
        try:
            info = self._client.scheduler_info(n_workers=-1)
        except OSError:
            info = {}
        if self._client.status != "running" or "address" not in info:
            raise HarnessError(f"{self._url}: the scheduler was lost. Run this again to resume.")
        reach.require_private(info["address"], "the scheduler's own address")
        for worker in info["workers"]:
            reach.require_private(worker, "the worker")
        self._hosts |= {
            reach.host_of(url) for url in (self._url, info["address"], *info["workers"])
        }
        self._threads = sum(worker["nthreads"] for worker in info["workers"].values())
        self._last_checked = time.monotonic()
        if self._threads:
            self._last_had_workers = self._last_checked
        elif self._last_checked - self._last_had_workers > _WORKERS_S:
            raise HarnessError(
                f"{self._url}: has had no worker for {_WORKERS_S} seconds. Start some with "
                "`dask worker`, as root, then run this again to resume."
            )

    def has_room(self) -> bool:
        return len(self._futures) < min(self._threads, self._max_jobs or self._threads)

    def submit(self, task: Task, path: str, earlier: str | None) -> None:
        reach.require_out_of_reach(task, self._hosts)
        if task.borrows_workspace:
            raise Refusal(
                f"{task.root}: lies inside its own workspace, which cannot be sent to a cluster "
                "without it. Give the task a workspace/ of its own."
            )
        agent = self._settings.agent
        order = remote.Order(
            schema=remote.SCHEMA,
            folder=task.root.name,
            agent={k: _plain(v) for k, v in dataclasses.asdict(agent).items()} if agent else None,
            strict=self._settings.strict,
            hide=[str(path) for path in self._settings.hide],
            cluster=sorted(self._hosts),
            earlier=earlier,
        )
        self._activities[path] = Activity("waiting for a worker")
        with warnings.catch_warnings(action="ignore"):  # Dask warns that the task is large.
            future = self._client.submit(
                remote.dispatch,
                remote.pack(order, task),
                self._topic,
                path,
                key=f"harness-{uuid.uuid4().hex}",
            )
        self._futures[future] = path
        future.add_done_callback(self._done.put)

    def _note_activity(self, event: tuple[float, dict[str, Any]]) -> None:
        """Dask calls this on a thread of its own, with what `remote.dispatch` has logged."""
        _, message = event
        self._activities[message["path"]] = Activity(*message["activity"])

    def activities(self) -> dict[str, Activity]:
        return {path: self._activities[path] for path in self._futures.values()}

    def wait(self, timeout_s: float) -> list[Ended]:
        try:
            future = self._done.get(timeout=timeout_s)
        except queue.Empty:
            future = None
        if time.monotonic() - self._last_checked > _CHECK_EVERY_S or (
            future and future.cancelled()
        ):
            try:
                self._check_workers()
            except Refusal as refusal:  # By now something may have run.
                raise HarnessError(str(refusal)) from None
        if future is None:
            return []
        try:
            reply = future.result(timeout=_CONNECT_S)
        except Exception as error:
            if future.status in ("pending", "lost") and self._client.status == "running":
                # Its worker died while it held the result, so Dask is doing the run again.
                future.add_done_callback(self._done.put)
                return []
            reply = {"problem": f"the cluster could not run it: {describe(error)}"}
        path = self._futures.pop(future)
        future.release()
        del self._activities[path]
        return [self._receive(path, reply)]

    def _receive(self, path: str, reply: dict[str, Any]) -> Ended:
        files = reply.get("files", {})
        self._output.fill_run(path, {name: [files[name]] for name in OUTPUT_FILES if name in files})
        return Ended(path, str(reply.get("problem", "")), bool(reply.get("refused")))

    def close(self) -> None:
        # The scheduler cancels the runs of a client that has gone, and `dispatch` then ends them.
        with contextlib.suppress(OSError):
            self._client.close()


def _plain(value: object) -> object:
    return str(value) if isinstance(value, Path) else value


def _connect(address: Address) -> Any:
    try:
        import distributed
    except ImportError:
        raise Refusal(
            "--scheduler needs Dask. Install the harness with its extra: pip install '.[dask]'."
        ) from None
    try:
        security = None
        if address.url.startswith("tls://"):
            files = {
                "tls_ca_file": address.ca_file,
                "tls_client_cert": address.cert,
                "tls_client_key": address.key,
            }
            given = {name: str(path) for name, path in files.items() if path}
            security = distributed.Security(require_encryption=True, **given)  # type: ignore[no-untyped-call]
            if not (security.tls_ca_file and security.tls_client_cert):  # type: ignore[attr-defined]
                raise Refusal("a tls:// scheduler needs --tls-ca-file, --tls-cert and --tls-key.")
        return distributed.Client(  # type: ignore[no-untyped-call]
            address.url, security=security, timeout=_CONNECT_S, set_as_default=False
        )
    except (OSError, ValueError, RuntimeError) as error:
        first: BaseException = error
        while first.__cause__:
            first = first.__cause__
        cause = describe(first).rpartition(">: ")[2].rstrip(".")
        raise Refusal(
            f"{address.url}: no scheduler could be joined ({cause}). Check its address and, for "
            "TLS, the certificates."
        ) from None
