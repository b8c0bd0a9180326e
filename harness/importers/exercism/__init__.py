"""Exercism's practice exercises, from a track or from Aider's polyglot benchmark."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import cache, partial
from pathlib import Path

from harness.errors import Refusal
from harness.importers.drafts import Draft, Entry
from harness.importers.exercism import python
from harness.importers.exercism.exercise import Exercise
from harness.importers.exercism.tracks import TRACKS, Track
from harness.importers.rows import BadRow
from harness.sandbox.launcher import Launcher
from harness.state.folder import require_root

_PLACES = ("exercises/practice/", "*/exercises/practice/", "practice/", "")


def entries(source: Path, stack: ExitStack) -> Iterator[Entry]:
    for place in _PLACES:
        if any(source.glob(f"{place}*/.meta/config.json")):
            break
    else:
        raise Refusal(
            f"{source}: holds no practice exercises. Name the root of a clone of one of "
            "Exercism's tracks or of Aider-AI/polyglot-benchmark."
        )

    @cache
    def launcher() -> Launcher:
        require_root()
        return stack.enter_context(Launcher())

    folders = sorted(p for p in source.glob(f"{place}*") if p.is_dir() and p.name[0] != ".")
    return (Entry(str(p), partial(_name, p), partial(_fill, p, launcher)) for p in folders)


def _track(exercise: Exercise) -> Track | None:
    return next((t for t in TRACKS if any(n.endswith(t.suffix) for n in exercise.tests)), None)


def _name(folder: Path) -> str:
    """Tracks share the names of exercises, so all but Python's begin with their language."""
    try:
        track = _track(Exercise(folder))
    except (BadRow, OSError):
        track = None
    return f"{track.name}/{folder.name}" if track else folder.name


def _fill(folder: Path, launcher: Callable[[], Launcher], draft: Draft) -> None:
    exercise = Exercise(folder)
    if track := _track(exercise):
        track.fill(exercise, draft)
    elif any(name.endswith(".py") for name in exercise.tests):
        python.fill(exercise, draft, launcher())
    else:
        languages = ", ".join(track.name for track in TRACKS)
        raise BadRow(f"is in none of the languages {languages} and python. Leave it out")
