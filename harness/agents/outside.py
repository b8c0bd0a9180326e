"""`--agent-command` and `--agent`: somebody else's agent runs as the worker."""

import contextlib
import importlib
import os
import secrets
import shlex
import threading
from collections.abc import Mapping, Sequence
from pathlib import Path

from harness.agents.base import Job, Needs, Program
from harness.agents.installed import Installed, find_installed
from harness.agents.preset import load_preset
from harness.agents.prices import Prices
from harness.agents.settings import ModelSettings
from harness.agents.wire.apis import CHAT, RESPONSES, usual_api
from harness.agents.wire.endpoint import find_endpoint
from harness.agents.wire.faults import Kind
from harness.caller import folders_dropped_by_sudo
from harness.errors import HarnessError, Refusal
from harness.evidence.receipt import AgentInfo
from harness.task import HiddenFile, Task

_SYSTEM = ("/usr", "/bin", "/sbin", "/lib", "/lib64")
_UNSEEN_COST = "limits.cost_usd does not apply: with no --model, the harness sees no model call"
_STARTED_AGAIN = "this server has no Responses API, so the agent starts again on Chat Completions"
_ABOUT_CHECKS = (
    "\n\nThe shell command `harness-checks` runs the hidden checks and prints their verdicts. "
    "The number of times that you may use it is {runs}.\n"
)


class CommandAgent:
    """Runs a shell command. With `model`, the command can reach that model through the gateway.

    The model's settings and `price` are as for `ModelAgent`. The gateway puts the settings in each
    request, over the command's own.
    """

    def __init__(
        self,
        command: str,
        *,
        model: str | None = None,
        base_url: str | None = None,
        allow_provider_tools: bool = False,
        effort: str | None = None,
        temperature: float | None = None,
        max_output_tokens: int | None = None,
        model_options: Mapping[str, object] | None = None,
        price: str | Sequence[float] | None = None,
    ) -> None:
        if not command.strip() or "\0" in command:
            raise Refusal("--agent-command is empty or holds a NUL. Give it a shell command.")
        self._command = command
        self._endpoint = None if model is None else find_endpoint(model, base_url)
        self._settings = ModelSettings(effort, temperature, max_output_tokens, model_options or {})
        self._prices = Prices(self._endpoint, price) if self._endpoint else None
        self.info = AgentInfo(
            kind="command",
            name=command,
            model=model,
            settings=self._settings.chosen(),
            price=self._prices.rates if self._prices else None,
        )
        if model is None and (self.info.settings or price is not None):
            raise Refusal("the settings and the price are a model's. Add --model PROVIDER/NAME.")
        self._allow_provider_tools = allow_provider_tools
        self._env: Mapping[str, str] = {}
        self._token = ""

    def prepare(self, task: Task) -> Needs:
        if self._endpoint is None or self._prices is None:
            return Needs()
        self._prices.prepare(task)
        importlib.import_module("harness.agents.gateway.server")  # Before `wall_s` starts.
        self._token = f"harness-{secrets.token_hex(24)}"
        return Needs(secrets=(self._token, *self._endpoint.secrets), loopback=True)

    def work(self, job: Job) -> str:
        if self._endpoint is None or self._prices is None:
            if job.task.limits.cost_usd is not None:
                job.journal.event("warning", message=_UNSEEN_COST)
            return _ending(job, self._run(job, {}, threading.Event()))
        from harness.agents.gateway.server import Access, serve_gateway

        token = self._token or secrets.token_hex()
        access = Access(
            self._endpoint, token, self._allow_provider_tools, self._prices, self._settings
        )
        self._token = ""
        with job.bench.listen() as listener, serve_gateway(listener, access, job) as gateway:
            env = _gateway_address(job.task, self._endpoint.provider, listener.getsockname()[1])
            env[f"{self._endpoint.provider.upper()}_API_KEY"] = access.token
            env["HARNESS_PROVIDER"] = self._endpoint.provider
            env["HARNESS_MODEL"] = self._endpoint.model
            env["HARNESS_API"] = usual_api(self._endpoint).name
            status = self._run(job, env, gateway.stop)
            fault = gateway.blame.last_fault
            found_no_route = status and fault and fault.no_such_route and not job.progress.steps
            if found_no_route and env["HARNESS_API"] == RESPONSES.name and self._takes_either_api():
                job.journal.event("warning", message=_STARTED_AGAIN)
                status = self._run(job, env | {"HARNESS_API": CHAT.name}, gateway.stop)
            gateway.finish(agent_alive=status is None)
        fault = gateway.blame.last_fault
        if status and not gateway.requests:
            self._failed_before_any_request(status)
        if fault and fault.kind not in (Kind.CONTEXT, Kind.DECLINED) and not job.progress.steps:
            self._got_no_reply(fault.as_error(self._endpoint))
        if fault and fault.kind is Kind.DECLINED and status is not None:
            job.progress.summary = f"The provider declined: {fault}"
            return "model_refused"
        if fault and fault.kind is Kind.CONTEXT and status:
            return "context_limit"
        return gateway.limit or _ending(job, status)

    def _prompt(self, task: Task) -> str:
        return task.prompt

    def _failed_before_any_request(self, status: int) -> None:
        """A user's command may fail so and still have done the work, so it is graded."""

    def _got_no_reply(self, error: HarnessError) -> None:
        """A user's command writes its own requests, so it is graded if all are refused."""

    def _takes_either_api(self) -> bool:
        return False

    def _run(self, job: Job, env: Mapping[str, str], stop: threading.Event) -> int | None:
        prompt = self._prompt(job.task).encode()
        prompt_file = f"{job.bench.home}/.harness/prompt.md"
        job.bench.put(prompt_file, HiddenFile(prompt))
        env = {**self._env, **env, "HARNESS_PROMPT_FILE": prompt_file}
        with contextlib.closing(job.journal.stream("agent_output")) as output:
            program = Program(self._command, prompt, env, output.write)
            return job.bench.run_program(program, job.deadline, stop)


class PresetAgent(CommandAgent):
    """Runs a built-in preset by its name, or the one in a TOML file (or in `text`)."""

    def __init__(
        self,
        preset: str | os.PathLike[str],
        *,
        model: str | None = None,
        base_url: str | None = None,
        allow_provider_tools: bool = False,
        text: str | None = None,
        effort: str | None = None,
        temperature: float | None = None,
        max_output_tokens: int | None = None,
        model_options: Mapping[str, object] | None = None,
        price: str | Sequence[float] | None = None,
    ) -> None:
        self._preset = load_preset(os.fspath(preset), text)
        name, providers = self._preset.name or "", self._preset.providers
        if providers and (model or "").partition("/")[0] not in providers:
            choices = " or ".join(f"--model {provider}/NAME" for provider in providers)
            raise Refusal(f"--agent {name} needs a model that it can talk to. Give {choices}.")
        super().__init__(
            f'PATH="${{HARNESS_PROMPT_FILE%/*}}/bin:$PATH"\n{self._preset.command}',
            model=model,
            base_url=base_url,
            allow_provider_tools=allow_provider_tools,
            effort=effort,
            temperature=temperature,
            max_output_tokens=max_output_tokens,
            model_options=model_options,
            price=price,
        )
        self.info = self.info.model_copy(update={"kind": "preset", "name": name})
        self._env = {**self._preset.env, "HARNESS_PROVIDER_TOOLS": "1" * allow_provider_tools}

    def prepare(self, task: Task) -> Needs:
        self._installed = self._find(task)
        self.info = self.info.model_copy(update={"version": self._installed.version})
        for mount in self._preset.mounts:
            if not os.path.exists(mount):
                raise Refusal(f"--agent {self.info.name}: {mount} is missing. Mend `mounts`.")
        # An image has none of the host's system folders, so the program is mounted even from those.
        shown = () if task.environment.has_image else _SYSTEM
        mounts = tuple(
            mount
            for mount in (*self._installed.mounts, *self._preset.mounts)
            if mount != "/" and not any(map(Path(mount).is_relative_to, shown))
        )
        needs = super().prepare(task)
        return Needs(mounts=mounts, secrets=needs.secrets, loopback=needs.loopback)

    def work(self, job: Job) -> str:
        starter = os.fsencode(f'#!/bin/sh\nexec {shlex.join(self._installed.argv)} "$@"\n')
        path = f"{job.bench.home}/.harness/bin/{Path(self._preset.program).name}"
        job.bench.put(path, HiddenFile(starter, executable=True))
        return super().work(job)

    def _prompt(self, task: Task) -> str:
        runs = task.limits.check_runs
        return task.prompt + (_ABOUT_CHECKS.format(runs=runs) if runs else "")

    def _find(self, task: Task) -> Installed:
        given = [*os.get_exec_path(), *task.environment.path]
        # A program from the caller's home also takes its interpreter from there, as under nvm.
        for folders in (given, [*folders_dropped_by_sudo(), *given]):
            if installed := find_installed(self._preset.program, os.pathsep.join(folders)):
                return installed
        how = f" ({self._preset.install})" if self._preset.install else ""
        raise Refusal(
            f"--agent {self.info.name}: {self._preset.program} is not on PATH. Install it{how}. "
            'If sudo resets PATH, use: sudo env "PATH=$PATH" harness ...'
        )

    def _failed_before_any_request(self, status: int) -> None:
        # No model has spoken yet, so nothing that a worker chose can have caused this.
        raise HarnessError(
            f"{self._preset.program} ended with status {status} before it called the model. "
            "Its output is in the journal: check its installation, or the preset."
        )

    def _got_no_reply(self, error: HarnessError) -> None:
        raise HarnessError(f"the provider answered no request of {self.info.name}. {error}")

    def _takes_either_api(self) -> bool:
        return "HARNESS_API" in self._preset.command


def _ending(job: Job, status: int | None) -> str:
    if status is None:
        return "time_limit"
    if status == 0:
        return "finished"
    job.journal.event("warning", message=f"the agent exited with status {status}")
    return "agent_exited"


def _gateway_address(task: Task, provider: str, port: int) -> dict[str, str]:
    host, env = "127.0.0.1", {}
    if isinstance(task.environment.network, list):
        from harness.sandbox.network.rules import AllowList, is_loopback

        listed = {target.host for target in AllowList(task.environment.network).targets}
        if any(map(is_loopback, listed)):
            # Listed loopback hosts must go through the proxy, and the gateway must not. Many
            # clients ignore a port in NO_PROXY, so the gateway takes a name that is not listed.
            free = [name for name in ("127.0.0.1", "localhost") if name not in listed]
            host = free[0] if free else "0.0.0.0"
            for name in ("NO_PROXY", "no_proxy"):
                env[name] = ",".join(filter(None, [host, task.environment.env.get(name)]))
    if provider == "anthropic":
        return env | {"ANTHROPIC_BASE_URL": f"http://{host}:{port}"}
    return env | dict.fromkeys(("OPENAI_BASE_URL", "OPENAI_API_BASE"), f"http://{host}:{port}/v1")
