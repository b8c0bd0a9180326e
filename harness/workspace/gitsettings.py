"""The owner's git settings that decide whether a checkout is clean. None names a program."""

import os
import pwd
import re
import shutil
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from harness.trees.walk import FILE_FLAGS
from harness.workspace.git import PATH, Repository

_CHECKOUT = re.compile(
    r"core\.(autocrlf|eol|safecrlf|filemode|symlinks|ignorecase|sparsecheckout(cone)?)"
)
_MAX_RULES = 1 << 20


class Settings(NamedTuple):
    values: dict[str, str]
    submodules: dict[str, str]
    """The settings that mark each submodule as initialised."""
    ignore_rules: bytes
    """The rules in the owner's own ignore file, which applies to all their repositories."""

    def as_config(self) -> str:
        lines = (f"\t{key.removeprefix('core.')} = {value}\n" for key, value in self.values.items())
        return "[core]\n" + "".join(lines)


def read_settings(repository: Repository) -> Settings:
    """As the repository's owner has them, from its own config, theirs and the system's."""
    uid, home = repository.git_dir.parent.stat().st_uid, "/nonexistent"
    with suppress(KeyError):
        home = pwd.getpwuid(uid).pw_dir
    listed = ""
    if shutil.which("git", path=PATH):
        for name in (".config/git/config", ".gitconfig"):
            env = {"HOME": home, "GIT_CONFIG_NOSYSTEM": "0", "GIT_CONFIG_GLOBAL": f"{home}/{name}"}
            if name == ".gitconfig" or os.path.exists(f"{home}/{name}"):
                listed += repository._replace(env=env).ask("config", "-z", "--list") or ""
    pairs = (record.partition("\n") for record in listed.split("\0"))
    found = {key: value if has_value else "true" for key, has_value, value in pairs}
    ignore_file = found.get("core.excludesfile", "~/.config/git/ignore")
    return Settings(
        {k: v for k, v in found.items() if _CHECKOUT.fullmatch(k) and re.fullmatch(r"\w+", v)},
        {
            # An address can hold a password or a token, before an @ or after a ?.
            key: re.sub(r"(?<=://)[^/]*@|\?.*", "", value)
            for key, value in found.items()
            if re.fullmatch(r"submodule\.(.+\.url|(.+\.)?active)", key)
        },
        read_owned(Path(re.sub(r"^~(?=/)", lambda _: home, ignore_file)), uid),
    )


def read_owned(path: Path, uid: int) -> bytes:
    """A file of rules, if it is that user's own. Root must not lend its rights to their links."""
    with suppress(OSError):
        if path.is_absolute() and path.is_file():
            with open(os.open(path.resolve(), FILE_FLAGS), "rb") as file:
                if os.fstat(file.fileno()).st_uid == uid:
                    return file.read(_MAX_RULES)
    return b""
