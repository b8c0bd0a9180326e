"""receipt.html: one file, with no script and no request, from the templates beside this module."""

import sys
import threading
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

from harness.evidence.reading import SealedCheck
from harness.evidence.receipt import Receipt
from harness.pages import advice, details, diff, failures, timeline, wording
from harness.pages.wording import Event

_TEMPLATE = "receipt.html"
_PIECES_IN_A_WRITE = 500
_GLANCE_S, _IDLE_CPU_S = 0.008, 0.0005
_SWITCH_S = 0.0001


def preload() -> None:
    """Load Jinja2 and the template, which takes a twentieth of a short run."""
    from harness.pages.templating import template

    template(_TEMPLATE)


@contextmanager
def loading_when_idle() -> Iterator[None]:
    """Preload on a thread, the first time in the block that this process only waits.

    At any other time the thread would hold the interpreter's lock against the run.
    """
    ended = threading.Event()

    def watch() -> None:
        used = time.process_time()
        while not ended.wait(_GLANCE_S):
            before, used = used, time.process_time()
            if used - before < _IDLE_CPU_S:
                # The run may wake meanwhile, and would wait 5 ms for that lock each time.
                interval = sys.getswitchinterval()
                sys.setswitchinterval(_SWITCH_S)
                with suppress(Exception):  # Rendering loads it again, and reports the fault.
                    preload()
                sys.setswitchinterval(interval)
                return

    thread = threading.Thread(target=watch, name="page")
    thread.start()
    try:
        yield
    finally:
        ended.set()
        thread.join()


def render_page(receipt: Receipt, events: Iterable[Event], patch: Iterable[bytes]) -> Iterator[str]:
    """The page in pieces, from a masked receipt, its journal, and the lines of its shared patch."""
    files = diff.file_views([file for file in receipt.changes.listed if not file.withheld], patch)
    return _render(_TEMPLATE, receipt, events, files=files, owner=False)


def render_owners_page(
    receipt: Receipt, events: Iterable[Event], patch: Iterable[bytes], checks: Sequence[SealedCheck]
) -> Iterator[str]:
    """The same page with what the sealed store holds. `patch` is the whole patch."""
    files = diff.file_views(receipt.changes.listed, patch)
    runs = failures.check_runs(checks)
    return _render("owner.html", receipt, events, files=files, owner=True, check_runs=runs)


def _render(name: str, receipt: Receipt, events: Iterable[Event], **values: Any) -> Iterator[str]:
    from harness.pages.templating import template

    stream = template(name).stream(
        receipt=receipt,
        wording=wording,
        details=details.sections(receipt),
        next_steps=advice.next_steps(receipt),
        folds=timeline.folds(events, receipt.resources.wall_s),
        **values,
    )
    stream.enable_buffering(_PIECES_IN_A_WRITE)
    return iter(stream)
