"""human-eval's own evaluator, with two workers, on the canonical solutions."""

import sys

from human_eval.data import HUMAN_EVAL, read_problems, write_jsonl
from human_eval.evaluation import evaluate_functional_correctness

if sys.argv[1] == "prepare":
    rows = read_problems().values()
    samples = [{"task_id": r["task_id"], "completion": r["canonical_solution"]} for r in rows]
    write_jsonl("samples.jsonl", samples)
    print(HUMAN_EVAL)
elif evaluate_functional_correctness("samples.jsonl", [1], n_workers=2)["pass@1"] != 1:
    sys.exit("not every canonical solution passed")
