"""The commands that look after the image cache: image build, image list and image prune."""

import json
from contextlib import nullcontext
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from harness.cli import options

if TYPE_CHECKING:
    from harness.images.cache import ImageCache

image = typer.Typer(
    help="Build, list and remove the images that tasks run in.",
    no_args_is_help=True,
    rich_markup_mode=None,
)


@image.command()
def build(
    tasks: Annotated[list[Path], typer.Argument(help="Tasks, or folders of them.")],
    base: Annotated[
        list[str] | None, typer.Option(metavar="OLD=NEW", help="Use NEW for the image OLD.")
    ] = None,
    again: Annotated[
        bool, typer.Option("--again", help="Pull and build even what the cache has.")
    ] = False,
    verbose: Annotated[
        bool, typer.Option("--verbose", help="Print what the build prints.")
    ] = False,
    settings: options.Set = None,
) -> None:
    """Pull or build each task's image now, so that no run has to."""
    from harness.bench.console import say
    from harness.cli.progress import progress
    from harness.errors import Refusal
    from harness.images.obtaining import Options, hold_image
    from harness.images.sources import absolute, parse_bases
    from harness.state.folder import State
    from harness.state.signals import interruptible
    from harness.task import load_task

    state, failed = State.open(), 0
    renamed = {old: absolute(new) for old, new in parse_bases(base or (), "--base").items()}
    folders = [folder for path in tasks for folder in _task_folders(path)]
    with interruptible():
        for folder in folders:
            try:
                task = load_task(folder, settings or ())
                if not task.environment.has_image:
                    say(f"{task.name}: has no image", stdout=True)
                    continue
                hidden = [str(state.root)]
                chosen = Options(hidden, again, say if verbose else None, bases=renamed)
                with (
                    nullcontext() if verbose else progress(),
                    hold_image(task, state, chosen) as held,
                ):
                    digest = held.image.digest
                say(f"{task.name}: {digest}", stdout=True)
            except Refusal as refusal:
                if len(folders) == 1:
                    raise
                failed += 1
                say(str(refusal))
    if failed:
        say(f"{failed} of {len(folders)} could not be built.")
        raise typer.Exit(1)


def _task_folders(path: Path) -> list[Path]:
    """A path that is neither a task nor a suite is left for `load_task` to refuse."""
    inside = [] if (path / "task.toml").exists() else sorted(path.glob("*/task.toml"))
    return [found.parent for found in inside] or [path]


@image.command("list")
def list_images(
    as_json: Annotated[bool, typer.Option("--json", help="Print the list as JSON.")] = False,
) -> None:
    """List the cached images, the most recently used first."""
    from harness.images.cache import size_limit, total_size
    from harness.pages.text import inert

    entries = _open_cache().entries()[::-1]
    total = total_size(entry.image for entry in entries)
    rows = [
        (found.digest, total_size([found]), datetime.fromtimestamp(used, UTC), found.source)
        for found, used in entries
    ]
    if as_json:
        images = [
            {"digest": d, "bytes": size, "used": f"{used:%Y-%m-%dT%H:%M:%SZ}", "source": source}
            for d, size, used, source in rows
        ]
        whole = {"schema": 1, "bytes": total, "limit_bytes": size_limit(), "images": images}
        print(json.dumps(whole, indent=2))
        return
    for digest, size, used, source in rows:
        print(f"{digest[:19]}  {_size(size):>10}  {used:%Y-%m-%d %H:%M}  {inert(source)}")
    print(f"{_size(total)} of {_size(size_limit())} in use. A shared layer counts once.")


@image.command()
def prune(
    unused_days: Annotated[
        float, typer.Option(metavar="N", min=0, help="Keep what a run has used in N days.")
    ] = 0,
) -> None:
    """Remove the cached images that no run is using."""
    from harness.images.cache import total_size
    from harness.pages.text import count

    cache = _open_cache()
    removed = cache.prune(unused_days * 86_400)
    kept = [entry.image for entry in cache.entries()]
    freed = total_size([*removed, *kept]) - total_size(kept)
    print(f"Removed {count(len(removed), 'image')}, freeing {_size(freed)}. {len(kept)} kept.")


def _open_cache() -> "ImageCache":
    from harness.images.cache import ImageCache
    from harness.state.folder import State

    return ImageCache(State.open())


def _size(size: int) -> str:
    return f"{size / 2**30:.1f} GiB" if size >= 2**30 else f"{size / 2**20:.1f} MiB"
