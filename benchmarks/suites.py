"""A whole public suite."""

import json
import tempfile
from functools import partial
from pathlib import Path

import peers
from measure import HARNESS, interleaved, report, run, timed


def humaneval(folder: Path) -> None:
    """164 HumanEval solutions, split, -j 2, with receipts, against human-eval's own evaluator"""
    evaluator = [peers.python("human-eval"), peers.DRIVERS / "with_human_eval.py"]
    data = run([*evaluator, "prepare"], folder).strip()
    run([HARNESS, "import", "humaneval", data, folder / "suite"])

    def ours() -> None:
        out = Path(tempfile.mkdtemp(dir=folder))
        run([HARNESS, "bench", folder / "suite", "--solution", "--strict", "-j2", "--out", out])
        assert json.loads((out / "summary.json").read_bytes())["passed"] == 164

    figures = interleaved(
        9,
        human_eval=partial(timed, run, [*evaluator, "evaluate"], folder),
        harness=partial(timed, ours),
    )
    report(figures, "human_eval", {"harness": 2}, "s")
