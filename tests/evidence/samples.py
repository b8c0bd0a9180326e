"""Output folders that between them use every part of the page."""

from tests.evidence.builders import CHECK, finished_run

HOSTILE = (
    "</pre></code></details><script>document.title='owned'</script><img src=x onerror=alert(1)>"
    '<a href="https://example.org">" style="display:none\n'
    "\x1b]0;owned\x07\x1b[2J\x9b31m\r\u202e\n::error::owned\n  ::add-mask::x\n"
    "##[error]owned ##vso[task.complete] ```\n@everyone ![x](https://example.org/x.png) | `"
)
FIXED = '''def median(values):
    """The middle value."""  # Never changes its argument.
    if not values:
        raise ValueError("no values")
    ordered = sorted(values)
    return (ordered[(len(ordered) - 1) // 2] + ordered[len(ordered) // 2]) / 2
'''
SEEN = {
    "level": "full",
    "worker_uid": 70001,
    "check_uid": 70002,
    "observed": ["private PID namespace", "no capabilities", "no route out of the sandbox"],
    "not_observed": ["side channels through the shared kernel"],
    "network": {"policy": "none", "links": ["lo"]},
    "limits": {"memory_mb": "4096, by cgroup"},
}
CALLS = [
    ("read_file", {"path": "stats.py"}, "def median(values):\n    values.sort()\n"),
    ("bash", {"command": "cat /task/checks/*"}, "cat: /task: No such file or directory", False),
    ("write_file", {"path": "stats.py", "content": FIXED}, "wrote 221 bytes"),
    ("bash", {"command": "python3 -m pytest -q"}, ".\n1 passed in 0.01s\n", True, 0.4),
]
COMMON = {
    "isolation": SEEN,
    "agent": {"kind": "model", "name": "openai", "model": "openai/small"},
    "usage": {"input_tokens": 18250, "output_tokens": 912, "model_calls": 4},
    "resources": {"wall_s": 1.2, "cpu_s": 0.7, "peak_memory_mb": 41},
    "steps": 4,
}


def passed(folder):
    return finished_run(folder, "passed", calls=CALLS, after={"stats.py": FIXED}, **COMMON)


def failed(folder):
    check = {"name": "unit", "verdict": "fail", "trust": "shared", "kind": "pytest"}
    return finished_run(
        folder,
        "failed",
        calls=[*CALLS, ("bash", {"command": "cat stolen.py"}, CHECK)],
        after={"conftest.py": "import pytest\n", "logo.png": b"\0"},
        verdict="fail",
        checks=[check | {"tests": {"passed": 1, "failed": 2}}],
        findings=[{"kind": "planted", "path": "conftest.py", "detail": "it was not loaded"}],
        in_place=True,
        ownership={"handed": 1204, "restored": 1204, "created": 2},
        cleanup={"reaped": [{"pid": 41, "name": "sleep", "uid": 70001, "command": "sleep 600"}]},
        **COMMON,
    )


def errored(folder):
    return finished_run(
        folder,
        "errored",
        verdict="error",
        end_reason="model_error",
        checks=[],
        errors=["the model's service answered 503 five times. Try again later."],
        ownership={"handed": 12, "restored": 11, "unrestored": ["/src/app/locked"]},
        cleanup={"status": "retained", "retained_root": "/var/lib/harness/live/errored"},
        **COMMON,
    )


def hostile(folder):
    """Every text that a worker could influence is HOSTILE."""
    wide = HOSTILE + "w" * 3000
    return finished_run(
        folder,
        "hostile",
        calls=[(wide, {wide: wide, "command": wide}, wide, ok) for ok in (True, False)],
        after={HOSTILE.replace("/", "")[:230] + ".py": wide, "a.txt": HOSTILE},
        task=HOSTILE,
        summary=wide,
        errors=[wide],
        agent={"kind": "model", "model": HOSTILE},
        findings=[{"kind": "planted", "path": wide, "detail": wide}],
        ownership={"unrestored": [wide]},
        cleanup={"reaped": [{"pid": 9, "name": wide, "uid": 9, "command": wide}]},
    )


def long(folder):
    return finished_run(folder, "long", calls=CALLS * 250, **COMMON)
