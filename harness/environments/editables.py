"""The paths at which a project's installed code expects to find the workspace.

An editable install, and every script of a virtual environment, holds an absolute path. A private
copy stands somewhere else, so the sandbox gets a link from each such path to the workspace.
"""

import glob
import json
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from urllib.parse import unquote, urlsplit

from harness.environments.pythons import read_small
from harness.trees.paths import ancestors, is_within

_PACKAGES = "lib/python*/*-packages"
_PATH_FILE = re.compile(r"__editable__.*\.py|.+\.pth|.+\.egg-link")
_ABSOLUTE_PATH = re.compile(r"""(?m)^(/[^\0\n]*?)\s*$|['"](/[^'"\0\n]*)['"]""")
_ACTIVATED = re.compile(r"""(?m)^\s*(?:export )?VIRTUAL_ENV=['"]?(/[^'"\0\n]*)""")
_ORIGIN = "direct_url.json"
_MANIFESTS = ("pyproject.toml", "setup.cfg", "setup.py")


def expected_paths(source: Path, prefixes: Iterable[Path]) -> list[str]:
    """Where the environments at `prefixes` look for the project whose files are in `source`."""
    found: list[str] = []
    for prefix in prefixes:
        pointers = list(_pointers(prefix))
        found += _former_place(source, prefix)
        found += _installed_checkouts(source, pointers)
        for _, path in _paths_in(pointers):
            found += _spelling_of(source, path)
    return list(dict.fromkeys(map(os.path.normpath, found)))


def imported_paths(prefix: Path) -> Iterator[tuple[Path, str]]:
    """Each file through which the environment imports from elsewhere, with each path in it."""
    return _paths_in(_pointers(prefix))


def _paths_in(pointers: Iterable[Path]) -> Iterator[tuple[Path, str]]:
    for file in pointers:
        if file.name != _ORIGIN:
            for line, quoted in _ABSOLUTE_PATH.findall(read_small(file)):
                yield file, os.path.normpath(line or quoted)


def _pointers(prefix: Path) -> Iterator[Path]:
    """The files among an environment's packages that may name a place outside it."""
    for folder in sorted(glob.glob(_PACKAGES, root_dir=prefix)):
        with suppress(OSError):
            yield from _pointers_in(prefix / folder, os.stat(prefix / folder).st_ctime_ns)


@lru_cache(maxsize=32)
def _pointers_in(folder: Path, changed_at: int) -> list[Path]:
    """Every run asks, so the answer is kept until a package is added or removed."""
    names = sorted(os.listdir(folder))
    origins = [f"{name}/{_ORIGIN}" for name in names if name.endswith(".dist-info")]
    found = [name for name in origins if os.access(f"{folder}/{name}", os.F_OK)]
    return [folder / name for name in (*filter(_PATH_FILE.fullmatch, names), *found)]


def _spelling_of(source: Path, path: str) -> list[str]:
    """The start of `path` that names `source`, directly or through links."""
    if not is_within(os.path.realpath(path), str(source)):
        return []
    return [p for p in (path, *ancestors(path)) if os.path.realpath(p) == str(source)][-1:]


def _former_place(source: Path, prefix: Path) -> Iterator[str]:
    """Where the project stood when the environment inside it was made."""
    made_at = _ACTIVATED.search(read_small(prefix / "bin/activate"))
    if made_at and source in prefix.parents:
        inside = f"/{prefix.relative_to(source)}"
        if made_at[1].endswith(inside) and made_at[1] != inside:
            yield made_at[1].removesuffix(inside)


def _installed_checkouts(source: Path, pointers: Iterable[Path]) -> Iterator[str]:
    """Other checkouts of the same project that are installed as editable, as PEP 610 records."""
    for record in pointers:
        if record.name != _ORIGIN:
            continue
        with suppress(ValueError, LookupError, TypeError, AttributeError, RecursionError):
            origin = json.loads(read_small(record))
            path = unquote(urlsplit(origin["url"]).path)
            name = record.parent.name.partition("-")[0]
            is_local = path.startswith("/") and "\0" not in path
            if origin["dir_info"]["editable"] and is_local and _is_named(source, name):
                yield path


def _is_named(source: Path, name: str) -> bool:
    spelling = "[-_.]+".join(map(re.escape, re.split(r"[-_.]+", name)))
    text = "\n".join(read_small(source / manifest) for manifest in _MANIFESTS)
    return bool(re.search(rf"""(?im)(^|[(,])\s*name\s*=\s*['"]?{spelling}(['"]|\s*$)""", text))
