"""Whether a script's exit is the check's own, where the worker's code runs in the same process."""

from __future__ import annotations

import ast
import dis
import os
from types import TracebackType

from harness_helpers.bridge import source
from harness_helpers.runner.imports import Files


def is_own_exit(stop: SystemExit, files: Files) -> bool:
    """Whether the check's last line asked for this exit, with none of the worker's code on the way.

    The worker's code need not leave a frame: `partial(sys.exit, 0)` has none. So the line itself
    must be a `raise`, a call of `exit`, or a call by name of the library function that exited.
    """
    steps, step = [], stop.__traceback__
    while step is not None:
        steps.append(step)
        step = step.tb_next
    paths = [step.tb_frame.f_code.co_filename for step in steps]
    # Code with no file of its own, as from `exec`, is taken for the worker's.
    unfrozen = [path for path in paths if not path.startswith("<frozen ")]
    if any(files.is_workers(path) or not os.path.isabs(path) for path in unfrozen):
        return False
    last = max((n for n, path in enumerate(paths) if files.is_own(path)), default=None)
    if last is None:
        return False
    names = {"exit", "quit"}
    for below in steps[last + 1 : last + 2]:
        is_unittest = source.module_of(below.tb_frame) == "unittest.main"
        names |= {"main", "TestProgram"} if is_unittest else {below.tb_frame.f_code.co_name}
    return _asks_to_exit(steps[last], names)


def _asks_to_exit(step: TracebackType, names: set[str]) -> bool:
    code = step.tb_frame.f_code
    running, *following = (i for i in dis.get_instructions(code) if i.offset >= step.tb_lasti)
    if running.opname in ("RAISE_VARARGS", "RERAISE"):
        return True
    nodes = list(ast.walk(source.parse(code.co_filename)))
    names = names | {n.asname or "" for n in nodes if isinstance(n, ast.alias) and n.name in names}
    calls = [n for n in nodes if isinstance(n, ast.Call) and source.called_name(n) in names]
    place = getattr(running, "positions", None)
    if place is not None and place.end_col_offset is not None:
        end = place.end_lineno, place.end_col_offset
        return any((call.end_lineno, call.end_col_offset) == end for call in calls)
    # Before Python 3.11 only the line is known. An exit is a call whose result is not used.
    lines = {getattr(part, "lineno", 0) for call in calls for part in ast.walk(call)}
    return step.tb_lineno in lines and following[0].opname in ("POP_TOP", "RETURN_VALUE")
