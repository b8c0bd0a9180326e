"""Where an image comes from: a registry, an OCI layout or an archive, perhaps by another name."""

import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

from harness.errors import Refusal
from harness.sandbox.network.rules import is_loopback

_FILE_FORMS = ("oci", "oci-archive", "docker-archive")
_REGISTRY_NAME = re.compile(r"[\w\[][\w.:/\[\]-]{0,400}(@sha256:[0-9a-f]{64})?", re.ASCII)
_TAG_BEFORE_DIGEST = re.compile(r":[\w.-]+(?=@)")


class Source(NamedTuple):
    name: str
    """The image's name, as the task gives it."""
    location: str
    """The image's name, as skopeo takes it."""
    stamp: str = ""
    """For a file, something that changes when the file does."""

    @property
    def key(self) -> str:
        """What the cache keeps its image under."""
        return f"{self.location} {self.stamp}"

    @property
    def is_on_loopback(self) -> bool:
        """Whether it is in a registry on this machine, which, as with Docker, needs no TLS."""
        host, slash, _ = self.location.removeprefix("docker://").partition("/")
        return bool(slash) and is_loopback(re.sub(r":\d+$", "", host).strip("[]"))


def parse_bases(pairs: Iterable[str], origin: str) -> dict[str, str]:
    """Read `OLD=NEW` pairs. `origin` is the option or variable that they came from."""
    bases = {}
    for pair in pairs:
        old, _, new = pair.partition("=")
        if not old or not new:
            raise Refusal(
                f"{origin}: {pair!r} is not OLD=NEW. Write it like ubuntu:24.04=oci:/images/base."
            )
        bases[old] = new
    return bases


def absolute(name: str) -> str:
    """The same name, with a file's path taken from the current folder."""
    form, _, rest = name.partition(":")
    return f"{form}:{os.path.join(os.getcwd(), rest)}" if form in _FILE_FORMS else name


def locate(name: str, bases: Mapping[str, str], task_root: Path) -> Source:
    """The source of the image `name`. A relative path starts at the task's folder."""
    listed = parse_bases(os.environ.get("HARNESS_BASES", "").split(), "HARNESS_BASES")
    of_machine = {old: absolute(new) for old, new in listed.items()}
    wanted = _rename(_rename(name, bases), of_machine)
    form, _, rest = wanted.partition(":")
    if form not in _FILE_FORMS:
        reference = wanted.removeprefix("docker://")
        if not _REGISTRY_NAME.fullmatch(reference):
            raise Refusal(
                f"{wanted!r} does not name an image. Give a registry's name for it, such as "
                "debian:12, or oci:FOLDER:TAG, or docker-archive:FILE."
            )
        # skopeo takes a tag or a digest, and not both.
        return Source(name, f"docker://{_TAG_BEFORE_DIGEST.sub('', reference)}")
    path, colon, tag = rest.partition(":")
    place = Path(os.path.realpath(task_root / path))
    try:
        status = (place / "index.json" if form == "oci" else place).stat()
    except OSError as error:
        raise Refusal(
            f"{wanted}: {error.filename}: {error.strerror}. Give the path of an image."
        ) from None
    stamp = f"{status.st_ino} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"
    return Source(name, f"{form}:{place}{colon}{tag}", stamp)


def _rename(name: str, bases: Mapping[str, str]) -> str:
    """A `*` in the old name matches any text, which a `*` in the new name repeats."""
    if name in bases:
        return bases[name]
    for old, new in bases.items():
        if match := re.fullmatch("(.*)".join(map(re.escape, old.split("*"))), name):
            return new.replace("*", match[1])
    return name
