"""A check's reward files. The input is reward.json, a form feed, and reward.txt.

An empty part stands for no file. The score must be the one that exact arithmetic gives.
"""

import json
from fractions import Fraction

from tests.lanes.fuzzing.checks import grade, make_kind, sending

PARSERS = ["harness.checks.kinds.reward"]
SEEDS = [
    *(b"\f" + text for text in (b"1\n", b"0", b"0.5", b"-1", b"1e0", b"nan", b"\xef\xbb\xbf1\r\n")),
    b"1",
    b'{"reward": 1, "style": 0.2}',
    b'{"a": 1, "b": 0.5, "c": true}\n\f1',
    b'{"a": -3, "b": 7, "c": 0.9999999999999999}',
    b'{"a": {"b": [1]}, "reward": "1"}',
    b" " * 4000 + b"1",
]
KIND = make_kind(command="true", reward="/logs/verifier")


def run(data):
    parts = zip(("reward.json", "reward.txt"), data.split(b"\f", 1), strict=False)
    files = [(name, content) for name, content in parts if content]
    outcome, judged = grade(KIND, sending(files))
    assert judged.verdict != "error"
    if outcome.ending:
        assert judged.score == 0
        return
    name, content = files[0]
    stated = json.loads(content) if name == "reward.json" else float(content)
    if not isinstance(stated, dict):
        stated = {"reward": stated}
    counted = [stated["reward"]] if "reward" in stated else stated.values()
    mean = sum(min(Fraction(value), 1) for value in counted) / len(counted)
    assert (judged.verdict == "pass") == (mean == 1)
    assert abs(judged.score - max(mean, 0)) < 1e-9
