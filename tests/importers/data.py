"""Where the public data is. None of it is in this repository."""

import json
from importlib.metadata import distribution


def humaneval_file():
    return distribution("human-eval").locate_file("human_eval/data/HumanEval.jsonl.gz")


def write_rows(path, *rows):
    path.write_text("".join(f"{r if isinstance(r, str) else json.dumps(r)}\n" for r in rows))
    return path
