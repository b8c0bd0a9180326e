"""A bench's output as the predictions file that SWE-bench's own evaluation reads."""

import os
from collections.abc import Iterator
from pathlib import Path

from harness.bench.folder import Folder
from harness.bench.merge import read_summary
from harness.bench.output import RUN_PATH
from harness.errors import Refusal, describe
from harness.evidence.reading import exact_patch
from harness.pages.text import inert_json
from harness.state.folder import State


def predictions(folder: Path, state: State) -> Iterator[str]:
    """A JSON line for each task's first graded run. Never its best, which would be pass@k."""
    if os.geteuid() != 0:
        raise Refusal("predictions hold exact patches, which only root may read. Use sudo.")
    with Folder.open(folder) as output:
        summary = read_summary(output)
        if summary.pending:
            raise Refusal(f"{folder}: the bench was interrupted. Resume it, then export.")
        agent = summary.agent
        model = (agent and (agent.model or agent.name or agent.kind)) or "unknown"
        paths: dict[str, str] = {}
        for run in summary.runs:
            if run.verdict != "error" and run.path and RUN_PATH.fullmatch(run.path):
                paths.setdefault(run.task, run.path)
        # Read once before any is given, so that a missing patch leaves no shortened file.
        for path in paths.values():
            _patch(output, path, state)
        for task, path in paths.items():
            patch = _patch(output, path, state).decode(errors="surrogateescape")
            line = {"instance_id": task, "model_name_or_path": model, "model_patch": patch}
            yield inert_json(line, indent=None)


def _patch(output: Folder, path: str, state: State) -> bytes:
    try:
        with output.below(path) as run:
            return exact_patch(run.pinned, state)
    except FileNotFoundError as error:
        raise Refusal(f"{describe(error)}. Name a bench's whole output folder.") from None
    except Refusal as refusal:
        raise Refusal(str(refusal).replace(str(run.pinned), str(run.path))) from None
