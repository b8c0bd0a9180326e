"""The commands for suites: bench and merge."""

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from harness.agents.select import AgentChoice
from harness.cli import options

if TYPE_CHECKING:
    from harness.bench.summary import Summary

_TASKS, _GATES, _CLUSTER = "Which runs", "Gates", "Cluster"

Out = Annotated[Path, typer.Option(metavar="DIR", help="Where the receipts and reports go.")]
Json = Annotated[bool, typer.Option("--json", help="Print summary.json on standard output.")]
MinPassRate = Annotated[
    float | None,
    typer.Option(metavar="RATE", help="Exit 1 below this rate, 0 to 1.", rich_help_panel=_GATES),
]
Baseline = Annotated[
    Path | None,
    typer.Option(
        metavar="SUMMARY",
        help="Exit 1 if a task regressed since this summary.json.",
        rich_help_panel=_GATES,
    ),
]


def _tasks(metavar: str, help: str, min: int | None = None) -> object:
    return typer.Option(metavar=metavar, help=help, min=min, rich_help_panel=_TASKS)


def _cluster(metavar: str, help: str) -> object:
    return typer.Option(metavar=metavar, help=help, rich_help_panel=_CLUSTER)


@options.with_agent_options
def bench(
    suite: Annotated[Path, typer.Argument(help="A folder with tasks at any depth.")],
    out: Out,
    agent: AgentChoice,
    untouched: Annotated[
        bool, typer.Option("--untouched", help="No agent: grade each starting tree.")
    ] = False,
    jobs: Annotated[
        int | None,
        typer.Option(
            "--jobs",
            "-j",
            min=1,
            max=4096,
            metavar="N",
            help="Runs at a time. By default 1, or as many as the cluster has threads.",
        ),
    ] = None,
    settings: options.Set = None,
    strict: options.Strict = False,
    as_json: Json = False,
    task: Annotated[
        list[str] | None, _tasks(metavar="GLOB", help="Only these names or folders. Repeatable.")
    ] = None,
    exclude: Annotated[
        list[str] | None, _tasks(metavar="GLOB", help="Not these names or folders. Repeatable.")
    ] = None,
    limit: Annotated[int | None, _tasks(min=1, metavar="N", help="Only the first N tasks.")] = None,
    repeat: Annotated[int, _tasks(min=1, metavar="K", help="Runs of each task, for pass@k.")] = 1,
    max_cost: Annotated[
        float | None, _tasks("DOLLARS", "Start no more runs once --out has cost this much.")
    ] = None,
    shard: Annotated[str, _tasks(metavar="I/N", help="One share of the runs; see merge.")] = "1/1",
    min_pass_rate: MinPassRate = None,
    baseline: Baseline = None,
    scheduler: Annotated[str | None, _cluster("URL", "Run on this Dask cluster.")] = None,
    tls_ca_file: Annotated[Path | None, _cluster("FILE", "The cluster's authority.")] = None,
    tls_cert: Annotated[Path | None, _cluster("FILE", "This client's certificate.")] = None,
    tls_key: Annotated[Path | None, _cluster("FILE", "This client's private key.")] = None,
) -> None:
    """Run every task of a suite. The same command on the same --out resumes."""
    from harness.bench.attempt import MakeExecutor
    from harness.bench.console import Display
    from harness.bench.plan import Selection, Shard
    from harness.bench.pool import Pool
    from harness.bench.running import run_bench
    from harness.bench.summary import Gates
    from harness.errors import Refusal

    if untouched == (agent != AgentChoice()):
        raise Refusal(
            "a bench needs one agent or --untouched. Give one of --model PROVIDER/NAME, --script "
            "FILE, --solution, --agent PRESET, --agent-command COMMAND and --untouched."
        )
    make_executor: MakeExecutor = partial(Pool, jobs or 1)
    if scheduler is not None:
        from harness.bench.cluster import Address, Cluster

        make_executor = partial(Cluster, Address(scheduler, tls_ca_file, tls_cert, tls_key), jobs)
    elif tls_ca_file or tls_cert or tls_key:
        raise Refusal("the --tls options are for a cluster. Add --scheduler tls://HOST:PORT.")
    with Display(repeat) as display:
        summary = run_bench(
            suite,
            None if untouched else agent,
            out,
            selection=Selection(task or (), exclude or (), limit, repeat, Shard.parse(shard)),
            gates=Gates.read(min_pass_rate, baseline),
            strict=strict,
            make_executor=make_executor,
            watcher=display,
            overrides=settings or (),
            max_cost=max_cost,
        )
    report(summary, out, as_json)


def merge(
    folders: Annotated[list[Path], typer.Argument(metavar="DIR...", help="Each shard's --out.")],
    out: Out,
    as_json: Json = False,
    min_pass_rate: MinPassRate = None,
    baseline: Baseline = None,
) -> None:
    """Join the shards of a bench. Refuses if a run is missing or doubled."""
    from harness.bench.merge import merge_shards
    from harness.bench.summary import Gates
    from harness.state.signals import interruptible

    with interruptible():
        summary = merge_shards(folders, out, Gates.read(min_pass_rate, baseline))
    report(summary, out, as_json)


def report(summary: "Summary", out: Path, as_json: bool) -> None:
    from harness.bench.console import conclude
    from harness.pages.text import inert_json

    conclude(summary, out)
    if as_json:
        print(inert_json(summary.model_dump(mode="json")))
    raise typer.Exit(summary.exit_status)
