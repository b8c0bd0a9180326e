"""The unpacked layers, in the overlay store of the containers/storage library.

skopeo and buildah write the store. Images that have a layer in common share one copy of it. The
store's two indexes are read here, because neither tool says where a layer is, and they are pruned
here, because neither tool removes the layers of a pull that was cut short.
"""

import base64
import gzip
import hashlib
import json
import os
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError

from harness.errors import Refusal
from harness.images.image import Image, Settings
from harness.trees.remove import remove_tree

MAX_LAYERS = 127
"""Docker's own limit."""
_ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64"}
_Row = dict[str, Any]


class _Content(BaseModel):
    diff_ids: list[str] | None = None
    """The digest of each layer's archive, with the bottom layer first."""


class _Configuration(BaseModel):
    rootfs: _Content = _Content()
    architecture: str = ""
    os: str = ""
    config: Settings | None = None


class Store:
    """All but `folder_of` are for the holder of the cache's lock."""

    def __init__(self, root: Path) -> None:
        self.root = root

    def folder_of(self, layer: str) -> Path:
        return self.root / "overlay" / layer / "diff"

    def layers(self) -> set[str]:
        return {row["id"] for row in self._index("layers")}

    def image(self, name: str, source: str) -> Image:
        """The image that a tool has just stored under `name`. Refuses one that cannot run here."""
        row = next(row for row in self._index("images") if name in row.get("names", ()))
        known = {layer["id"]: layer for layer in self._index("layers")}
        layers, top = {}, row.get("layer")
        while top:
            layers[top], top = max(known[top].get("diff-size", 0), 0), known[top].get("parent")
        if len(layers) > MAX_LAYERS:
            raise Refusal(f"{source}: has over {MAX_LAYERS} layers. Squash some of them.")
        found = self._configuration(row["id"], source)
        here = f"linux/{_ARCHITECTURES.get(os.uname().machine)}"
        if found.architecture and (platform := f"{found.os}/{found.architecture}") != here:
            raise Refusal(f"{source}: is for {platform[:40]!r}. Use an image for {here}.")
        # skopeo checks the layers against the manifest, but the image is known by this digest.
        if (found.rootfs.diff_ids or []) != [known[n].get("diff-digest") for n in reversed(layers)]:
            raise Refusal(
                f"{source}: has other layers than its configuration names, so its digest does not "
                "stand for its files. Get the image from another source."
            )
        settings = found.config or Settings.model_validate({})
        return Image(digest=f"sha256:{row['id']}", source=source, settings=settings, layers=layers)

    def has_escaping_path(self, layer: str) -> bool:
        """Whether the layer's archive had `..` in a path. Unpacking kept that inside the layer."""
        # This is the archive without its files' contents, as JSON lines in the tar-split format.
        with gzip.open(self.root / "overlay-layers" / f"{layer}.tar-split.gz") as lines:
            for entry in (json.loads(line) for line in lines if b'"name' in line):
                name = entry.get("name", "").encode() or base64.b64decode(entry.get("name_raw", ""))
                if b".." in name.split(b"/"):
                    return True
        return False

    def _configuration(self, image: str, source: str) -> _Configuration:
        """An image's id is the digest of its configuration, which is among its stored files."""
        for file in (self.root / "overlay-images" / image).iterdir():
            content = file.read_bytes()
            if hashlib.sha256(content).hexdigest() == image:
                with suppress(ValidationError):
                    return _Configuration.model_validate_json(content)
        raise Refusal(f"{source}: has no valid OCI or Docker configuration. Build the image again.")

    def keep_only(self, images: Collection[Image]) -> None:
        """Remove all that these images do not need. If this is cut short, the next call ends it."""
        ids = {image.hex for image in images}
        layers = {layer for image in images for layer in image.layers}
        remove_tree(self.root / "overlay-containers")
        self._filter_index("images", ids)
        self._filter_index("layers", layers)
        kept = {*ids, *layers, "images", "layers", "l"}
        for folder in ("overlay-images", "overlay-layers", "overlay"):
            for entry in (self.root / folder).glob("*"):
                if entry.name.partition(".")[0] not in kept:
                    remove_tree(entry)
        for short_name in (self.root / "overlay/l").glob("*"):
            if not short_name.exists():
                short_name.unlink()

    def _index_path(self, kind: str) -> Path:
        return self.root / f"overlay-{kind}" / f"{kind}.json"

    def _index(self, kind: str) -> list[_Row]:
        try:
            return json.loads(self._index_path(kind).read_bytes() or b"[]") or []
        except FileNotFoundError:
            return []

    def _filter_index(self, kind: str, ids: Collection[str]) -> None:
        rows = self._index(kind)
        # A mapped layer is a copy for one build's range of ids, and is not kept.
        kept = [
            {key: value for key, value in row.items() if key != "mapped-layers"}
            for row in rows
            if row["id"] in ids
        ]
        if kept != rows:
            write_whole(self._index_path(kind), json.dumps(kept))


def write_whole(path: Path, text: str) -> None:
    """Whoever reads `path`, even after a power cut, gets the old content or the new."""
    draft = path.with_name(".draft")
    with open(draft, "w") as file:
        file.write(text)
        file.flush()
        os.fsync(file.fileno())
    draft.replace(path)
