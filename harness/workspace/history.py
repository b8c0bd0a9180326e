"""Making a git repository that holds HEAD's own history and nothing else, for a private copy.

A checkout that is clean in the original is clean in the copy, whatever it does with line ends,
large files, sparse folders and submodules.
"""

import os
import re
import shutil
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryFile

from harness.trees.scratch import scratch_folder
from harness.trees.walk import FILE_FLAGS
from harness.workspace.git import Repository
from harness.workspace.gitsettings import read_owned, read_settings

_RULE_FILES = ("info/exclude", "info/attributes", "info/sparse-checkout")
# The format, and the limit on a pointer's size, are those of Git LFS's docs/spec.md.
_LFS_POINTER = re.compile(rb"(?m)^oid sha256:([0-9a-f]{64})\nsize \d+$")
_LFS_POINTER_BYTES = 1024
_COMMITTER = ("-c", "user.name=harness", "-c", "user.email=harness@localhost")


def describe_repository(source: Repository) -> Iterator[bytes]:
    """All that the repository which `rebuild_repository` makes depends on."""
    if source.ask("rev-parse", "--git-dir") is not None:
        head = _head(source)
        state = head, read_settings(source), _rules(source), _marked_paths(source)
        yield repr((*state, _shallow_roots(source, head[0]))).encode()
        yield repr(sorted(_path(source, "lfs/objects").glob("*/*/*"))).encode()


def rebuild_repository(
    source: Repository,
    git_dir: Path,
    work_tree: Path,
    *,
    absent: Sequence[str] = (),
    drop_history: bool = False,
) -> None:
    """Make the folder `git_dir` from `source`, unless that is no repository at all.

    `absent` names folders that `work_tree` lacks, and that git is not to miss. With `drop_history`
    there is one commit, of HEAD's files without those folders.
    """
    if source.ask("rev-parse", "--git-dir") is None:
        return
    head, branch = _head(source)
    target = _create(git_dir, source)
    settings = read_settings(source)
    for key, value in (settings.values | settings.submodules).items():
        target.run("config", "--", key, value)
    (git_dir / "info").mkdir(exist_ok=True)
    for name, rules in _rules(source).items():
        rules = settings.ignore_rules + b"\n" + rules if name == "info/exclude" else rules
        if rules.strip():
            (git_dir / name).write_bytes(rules)
    if branch:
        target.run("symbolic-ref", "HEAD", branch)
    if head is None:
        return
    if drop_history:
        head = _copy_without(source, target, head, absent)
    else:
        _copy_objects(source, target, head)
        if roots := _shallow_roots(source, head):
            (git_dir / "shallow").write_text(f"{roots}\n")
    target.run(
        "-c", "core.logAllRefUpdates=false", "update-ref", "--no-deref", branch or "HEAD", head
    )
    _copy_large_files(source, target)
    _write_index(source, target, work_tree, absent)


def _head(source: Repository) -> tuple[str | None, str | None]:
    """The commit, unless there is none yet, and the branch, unless HEAD is detached."""
    commit = source.ask("rev-parse", "--verify", "--quiet", "HEAD^{commit}")
    return commit, source.ask("symbolic-ref", "--quiet", "HEAD")


def _path(source: Repository, name: str) -> Path:
    """Where git keeps `name`. A worktree shares some files with its main repository."""
    return source.git_dir.parent / source.text("rev-parse", "--git-path", name)


def _rules(source: Repository) -> dict[str, bytes]:
    options = [word for name in _RULE_FILES for word in ("--git-path", name)]
    paths = (source.git_dir.parent / p for p in source.text("rev-parse", *options).split("\n"))
    uid = source.git_dir.lstat().st_uid
    return {name: read_owned(path, uid) for name, path in zip(_RULE_FILES, paths, strict=False)}


def _marked_paths(source: Repository) -> dict[str, list[str]]:
    """The files that git passes over, as in a sparse checkout, by the option that marks them."""
    lines = (source.ask("ls-files", "-z", "-v") or "").split("\0")[:-1]
    return {
        "--skip-worktree": [line[2:] for line in lines if line[0] in "Ss"],
        "--assume-unchanged": [line[2:] for line in lines if line[0].islower()],
    }


def _shallow_roots(source: Repository, head: str | None) -> str:
    if head and source.text("rev-parse", "--is-shallow-repository") == "true":
        return source.text("rev-list", "--max-parents=0", head)
    return ""


def _create(git_dir: Path, like: Repository) -> Repository:
    created = Repository(git_dir)
    hashing = like.text("rev-parse", "--show-object-format")
    created.run("init", "--quiet", "--template=", f"--object-format={hashing}")
    return created


def _copy_objects(source: Repository, target: Repository, top: str) -> None:
    """Copy what `top` reaches. A partial clone lacks some of that, and so will its copy."""
    with TemporaryFile(dir=target.git_dir) as pack:
        options = ("--revs", "--quiet", "--stdout", "--missing=allow-any")
        source.run("pack-objects", *options, input=f"{top}\n".encode(), output=pack)
        pack.seek(0)
        target.run("index-pack", "--stdin", input=pack)


def _copy_without(source: Repository, target: Repository, head: str, absent: Sequence[str]) -> str:
    """Give `target` one commit of the files of `head` that are not under `absent`."""
    date = re.search(r"(?m)^committer .*> (\d+ \S+)$", source.text("cat-file", "commit", head))
    dates = dict.fromkeys(("GIT_AUTHOR_DATE", "GIT_COMMITTER_DATE"), f"@{date[1] if date else 0}")
    with scratch_folder(target.git_dir.parent) as scratch:
        whole = _create(Path(scratch, ".git"), source)._replace(env=dates)
        tree = source.text("rev-parse", f"{head}^{{tree}}")
        _copy_objects(source, whole, tree)
        whole.run("read-tree", tree)
        whole.run("update-index", "--force-remove", "-z", "--stdin", input=_files(whole, absent))
        tree = whole.text("write-tree", "--missing-ok")
        commit = whole.text(*_COMMITTER, "commit-tree", "-m", "Start", tree)
        _copy_objects(whole, target, commit)
    return commit


def _files(repository: Repository, folders: Sequence[str]) -> bytes:
    return repository.run("ls-files", "-z", "--", *folders) if folders else b""


def _copy_large_files(source: Repository, target: Repository) -> None:
    """Copy the Git LFS objects that the copied history points to, and no other branch's."""
    store = _path(source, "lfs/objects")
    if not store.is_dir():
        return
    rows = map(
        bytes.split, target.run("cat-file", "--batch-all-objects", "--batch-check").splitlines()
    )
    small = [
        name for name, kind, size in rows if kind == b"blob" and int(size) < _LFS_POINTER_BYTES
    ]
    for name in set(
        _LFS_POINTER.findall(target.run("cat-file", "--batch", input=b"\n".join(small)))
    ):
        path = Path(name[:2].decode(), name[2:4].decode(), name.decode())
        with suppress(FileNotFoundError), open(os.open(store / path, FILE_FLAGS), "rb") as file:
            # Anything else could be a link's way to a file that only root may read.
            if os.fstat(file.fileno()).st_uid == source.git_dir.lstat().st_uid:
                copy = target.git_dir / "lfs/objects" / path
                copy.parent.mkdir(parents=True, exist_ok=True)
                with copy.open("xb") as output:
                    shutil.copyfileobj(file, output)


def _write_index(
    source: Repository, target: Repository, work_tree: Path, absent: Sequence[str]
) -> None:
    target.run("read-tree", "HEAD")
    marks = _marked_paths(source)
    marks["--skip-worktree"] += os.fsdecode(_files(target, absent)).split("\0")[:-1]
    for option, marked in marks.items():
        if marked and (tracked := set(marked).intersection(target.records("ls-files", "-z"))):
            paths = b"".join(os.fsencode(path) + b"\0" for path in sorted(tracked))
            target.run("update-index", option, "-z", "--stdin", input=paths)
    target.ask(f"--work-tree={work_tree}", "update-index", "-q", "--refresh")
