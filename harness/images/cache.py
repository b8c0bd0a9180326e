"""The image cache. Only root can enter it, because its layers hold real set-id files.

    lock                  held while an image is added or removed, by one process at a time
    store/                the layers
    entries/DIGEST.json   written last and removed first; each run of the image holds it with a
                          shared lock; its time is that of the last use
    names/KEY             a link to the entry that a source or a Dockerfile led to
    scratch/              for the holder of the lock

Whatever no entry names was cut short, and the next holder of the lock removes it.
"""

import fcntl
import hashlib
import os
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from harness_helpers.privileged import syscalls
from pydantic import ValidationError

from harness.errors import Refusal, describe
from harness.forks import Unshared
from harness.images.image import Image
from harness.images.store import Store, write_whole
from harness.state.folder import State, make_trusted_folder
from harness.trees.remove import remove_tree

DEFAULT_LIMIT_GB = 50
_POLL_S = 0.1
_OWN_NAMES = {"lock", "store", "entries", "names", "scratch"}


def cache_folder(state: State) -> Path:
    return Path(os.path.abspath(os.environ.get("HARNESS_IMAGES") or state.root / "images"))


def size_limit() -> int:
    text = os.environ.get("HARNESS_IMAGES_GB") or str(DEFAULT_LIMIT_GB)
    with suppress(ValueError):
        if 0 < float(text) < 10**9:
            return int(float(text) * 2**30)
    raise Refusal(f"HARNESS_IMAGES_GB: {text!r} is not a size. Give a number of GiB, such as 50.")


def total_size(images: Iterable[Image]) -> int:
    """A layer that several of them have counts once."""
    return sum({name: size for image in images for name, size in image.layers.items()}.values())


class Entry(NamedTuple):
    image: Image
    used: float


class Writer(NamedTuple):
    """What the holder of the lock may write to."""

    store: Store
    scratch: Path
    lock: int


class ImageCache:
    """Any number of threads and processes may use it at once."""

    def __init__(self, state: State, while_waiting: Callable[[], None] = lambda: None) -> None:
        """`while_waiting` is called often while another holds the lock, and may raise."""
        self._limit = size_limit()
        self._while_waiting = while_waiting
        try:
            self.root = make_trusted_folder(cache_folder(state))
            _refuse_foreign_folder(self.root)
            self.root.chmod(0o700)
            for name in ("entries", "names"):
                (self.root / name).mkdir(exist_ok=True)
        except OSError as error:
            raise Refusal(
                f"the image cache cannot be used: {describe(error)}. "
                "Set HARNESS_IMAGES to a folder on a writable disk with free space."
            ) from None
        self.store = Store(self.root / "store")

    def find(self, key: str, stack: ExitStack) -> Image | None:
        """The image that was added under `key`. It stays in the cache as long as `stack` lasts."""
        with suppress(FileNotFoundError, ValidationError), ExitStack() as held:
            fd = held.enter_context(Unshared.open(self._name(key), os.O_RDONLY))
            fcntl.flock(fd, fcntl.LOCK_SH)
            if os.fstat(fd).st_nlink:
                with open(fd, "rb", closefd=False) as file:
                    image = Image.model_validate_json(file.read())
                os.utime(fd)
                stack.enter_context(held.pop_all())
                return image
        return None

    def add(
        self, key: str, make: Callable[[Writer], Image], stack: ExitStack, *, again: bool = False
    ) -> Image:
        """As `find`, once `make` has stored the image. With `again`, an earlier one is not used."""
        with self._writing() as writer:
            # Another run may have added it while this one waited for the lock.
            if not again and (image := self.find(key, stack)):
                return image
            self._publish(key, make(writer), writer)
            image = self.find(key, stack)
            assert image is not None
            self._trim()
            return image

    def entries(self) -> list[Entry]:
        """All entries, the least recently used first."""
        found = []
        for path in (self.root / "entries").glob("*.json"):
            try:
                image = Image.model_validate_json(path.read_bytes())
                found.append(Entry(image, path.stat().st_mtime))
            except FileNotFoundError:
                continue
            except ValidationError:
                # Going on would remove the layers that this entry names.
                raise Refusal(
                    f"{path}: is damaged, or from a later release. Upgrade, or remove that file."
                ) from None
        return sorted(found, key=lambda entry: entry.used)

    def prune(self, unused_for_s: float) -> list[Image]:
        """Remove each image that no run has used for that long, and that none is using."""
        with self._writing():
            old = (entry for entry in self.entries() if entry.used <= time.time() - unused_for_s)
            return [entry.image for entry in old if self._remove(entry.image)]

    @contextmanager
    def _writing(self) -> Iterator[Writer]:
        with Unshared.open(self.root / "lock", os.O_WRONLY | os.O_CREAT) as lock:
            while not _try_lock(lock):
                self._while_waiting()
                time.sleep(_POLL_S)
            self._remove_leftovers()
            try:
                (self.root / "scratch").mkdir()
                yield Writer(self.store, self.root / "scratch", lock)
            finally:
                self._remove_leftovers()

    def _remove_leftovers(self) -> None:
        remove_tree(self.root / "scratch")
        self.store.keep_only([entry.image for entry in self.entries()])
        for name in (self.root / "names").iterdir():
            if not name.exists():
                name.unlink()

    def _publish(self, key: str, image: Image, writer: Writer) -> None:
        if (size := total_size([image])) > self._limit:
            raise Refusal(
                f"{image.source}: takes {size / 2**30:.2f} GiB, which is more than the image cache "
                "may hold. Raise HARNESS_IMAGES_GB."
            )
        syscalls.syncfs(writer.lock)
        # An entry that exists is left alone, since runs may hold locks on that very file.
        if not self._entry(image).exists():
            write_whole(self._entry(image), image.model_dump_json())
        link = writer.scratch / "name"
        link.symlink_to(f"../entries/{self._entry(image).name}")
        link.replace(self._name(key))

    def _trim(self) -> None:
        images = [entry.image for entry in self.entries()]
        for image in images.copy():
            if total_size(images) > self._limit and self._remove(image):
                images.remove(image)

    def _remove(self, image: Image) -> bool:
        with Unshared.open(self._entry(image), os.O_RDONLY) as fd:
            if is_free := _try_lock(fd):
                self._entry(image).unlink()
            return is_free

    def _entry(self, image: Image) -> Path:
        return self.root / "entries" / f"{image.hex}.json"

    def _name(self, key: str) -> Path:
        return self.root / "names" / hashlib.sha256(os.fsencode(key)).hexdigest()


def _refuse_foreign_folder(root: Path) -> None:
    """The cache closes its folder and removes things from it, so the folder must be its own."""
    names = set(os.listdir(root)) - {"lost+found"}
    # `entries` is the first thing that a cache makes.
    if names and ("entries" not in names or not names <= _OWN_NAMES):
        raise Refusal(f"HARNESS_IMAGES: {root} holds other files. Name a new or an empty folder.")


def _try_lock(fd: int) -> bool:
    try:
        fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
