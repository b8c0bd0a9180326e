"""Copying an image into the store with skopeo, which checks each digest and unpacks in a chroot."""

import os
import re
from collections.abc import Callable

from harness.errors import Refusal
from harness.images.cache import Writer
from harness.images.image import Image
from harness.images.sources import Source
from harness.images.tools import INCOMING, ToolRun, find_tool

_RETRIES = "2"
_LOG_LINE = re.compile(r'^time=.*? msg="(.*?)"?$')


def pull(
    source: Source,
    writer: Writer,
    on_line: Callable[[str], None],
    while_waiting: Callable[[], None],
) -> Image:
    """It runs with the caller's environment and network, for their logins, mirrors and proxy."""
    argv = [find_tool("skopeo"), "--tmpdir", str(writer.scratch), "copy", "--remove-signatures"]
    argv += ["--src-tls-verify=false"] if source.is_on_loopback else ["--retry-times", _RETRIES]
    tool = ToolRun([*argv, source.location, f"containers-storage:{INCOMING}"], os.environ)
    layers_before = writer.store.layers()
    if problem := tool.run(writer, on_line, while_waiting):
        last = tool.last_lines[-1] if tool.last_lines else ""
        said = _LOG_LINE.sub(r"\1", last).replace('\\"', '"')
        remedy = "Get a sound copy of it."
        if not source.stamp:
            remedy = (
                "Check its name, log in with `skopeo login`, or name a stand-in for it in "
                "HARNESS_BASES."
            )
        raise Refusal(f"the image {source.name} cannot be used: {problem}.\n{said}\n{remedy}")
    if any(map(writer.store.has_escaping_path, writer.store.layers() - layers_before)):
        raise Refusal(
            f"the image {source.name} cannot be used: a path in one of its layers leads out of "
            "the image. No image builder writes that, so get the image from another source."
        )
    return writer.store.image(INCOMING, source.name)
