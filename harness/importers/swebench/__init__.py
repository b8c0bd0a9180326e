"""SWE-bench rows: in their official images, or with a local clone and a Python environment."""

from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

from harness.errors import Refusal
from harness.images.sources import absolute, parse_bases
from harness.importers.drafts import Entry, row_entries
from harness.importers.rows import Row
from harness.importers.swebench import cloned, official


def entries(
    source: Path, repo: Path | None, python: Path | None, bases: Sequence[str]
) -> Iterator[Entry]:
    if not (repo or python):
        renamed = {old: absolute(new) for old, new in parse_bases(bases, "--base").items()}
        return row_entries(source, _name, partial(official.fill, bases=renamed))
    if not (repo and python):
        raise Refusal(
            "--repo, a clone of the rows' repository, goes with --python, an environment with "
            "pytest and that repository's dependencies. Give both, or neither to use each row's "
            "official image."
        )
    if bases:
        raise Refusal("--base renames images, and --repo and --python use none. Leave it out.")
    return row_entries(source, _name, cloned.Importer.create(repo, python).fill)


def _name(row: Row) -> str:
    return row.identifier("instance_id")
