"""Getting a task's image: from the cache if it is there, and else by a pull or a build."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import NamedTuple

from harness.errors import Refusal, describe
from harness.images.cache import ImageCache, Writer
from harness.images.image import HeldImage, Image
from harness.images.progress import reporting
from harness.images.sources import Source, locate
from harness.state.folder import State
from harness.task import Task


class Options(NamedTuple):
    hidden: Sequence[str] = ()
    """Real paths that a build must not see."""
    again: bool = False
    """Whether to pull and build even what the cache has."""
    on_line: Callable[[str], None] | None = None
    """Takes what the tools print, in place of whoever is `watching_images`."""
    while_waiting: Callable[[], None] = lambda: None
    """Called several times a second. It can raise to give up."""
    bases: Mapping[str, str] = {}
    """Other names for images, which go before the task's own."""


@contextmanager
def hold_image(task: Task, state: State, options: Options) -> Iterator[HeldImage]:
    """The image of a task that has one. Raises `Refusal` if it cannot be pulled or built."""
    cache, bases = ImageCache(state, options.while_waiting), {**options.bases}
    bases |= {old: new for old, new in task.environment.bases.items() if old not in bases}
    environment = task.environment.model_copy(update={"bases": bases})
    task = replace(task, environment=environment)
    with ExitStack() as stack:
        try:
            if environment.image:
                source = locate(environment.image, environment.bases, task.root)
                image = _pulled(source, cache, options, stack)
            else:
                image = _built(task, cache, options, stack)
        except OSError as error:
            raise Refusal(
                f"the image cannot be put in {cache.root}: {describe(error)}. "
                "Run `harness image prune`, or set HARNESS_IMAGES."
            ) from None
        yield HeldImage(image, [str(cache.store.folder_of(layer)) for layer in image.layers])


def cached_digest(task: Task, state: State) -> str | None:
    """The digest of the image that a run of the task would get, if the cache has it."""
    from harness.images.building import Build

    cache, environment = ImageCache(state), task.environment
    if environment.image:
        key = locate(environment.image, environment.bases, task.root).key
    else:
        key = Build(task, [str(state.root), str(cache.root)]).key
    with ExitStack() as stack:
        found = cache.find(key, stack)
        return found.digest if found else None


def _pulled(source: Source, cache: ImageCache, options: Options, stack: ExitStack) -> Image:
    def make(writer: Writer) -> Image:
        from harness.images.pulling import pull

        with _reporting(f"Pulling {source.name}", options) as on_line:
            return pull(source, writer, on_line, options.while_waiting)

    found = None if options.again else cache.find(source.key, stack)
    return found or cache.add(source.key, make, stack, again=options.again)


def _built(task: Task, cache: ImageCache, options: Options, stack: ExitStack) -> Image:
    from harness.images.building import Build

    build = Build(task, [*options.hidden, str(cache.root)])
    if not options.again and (found := cache.find(build.key, stack)):
        return found
    with ExitStack() as while_building:
        bases = {base.name: _pulled(base, cache, options, while_building) for base in build.bases}

        def make(writer: Writer) -> Image:
            with _reporting(f"Building {task.name}", options) as on_line:
                return build.run(bases, writer, on_line, options.while_waiting)

        return cache.add(build.key, make, stack, again=options.again)


@contextmanager
def _reporting(title: str, options: Options) -> Iterator[Callable[[str], None]]:
    if options.on_line:
        options.on_line(title)
        yield options.on_line
    else:
        with reporting(title) as on_line:
            yield on_line
