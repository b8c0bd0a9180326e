"""Telling whether a task's image is still the one that a kept result was earned in."""

from harness.images.obtaining import Options, cached_digest, hold_image
from harness.images.sources import locate
from harness.state.folder import State
from harness.task import Task


def image_changed(task: Task, earlier: str, *, runs_again: bool) -> bool:
    """An image that is no longer cached is fetched only if the task runs again, or it is a file."""
    state, environment = State.open(), task.environment
    digest = cached_digest(task, state)
    is_file = environment.image and locate(environment.image, environment.bases, task.root).stamp
    if digest is None and (runs_again or is_file):
        with hold_image(task, state, Options([str(state.root)])) as held:
            digest = held.image.digest
    return digest not in (None, earlier)
