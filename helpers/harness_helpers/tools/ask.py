"""harness-checks: `run_checks` for an outside agent. Run as a script, with the request FIFO's path.

Exits 0 when every check passed, 1 when one did not, and 2 when the checks were not run.
"""

import json
import os
import sys


def main(requests: str) -> int:
    try:
        asking = os.open(requests, os.O_WRONLY | os.O_NONBLOCK)
    except OSError:
        print("harness-checks serves outside agents. Use the run_checks tool.", file=sys.stderr)
        return 2
    answers = f"{requests}.{os.urandom(8).hex()}"
    os.mkfifo(answers, 0o600)
    try:
        with open(os.open(answers, os.O_RDWR), "rb") as file:
            os.write(asking, os.fsencode(answers) + b"\n")
            answer = json.loads(file.readline())
    finally:
        os.unlink(answers)
    print(answer["output"])
    return int(answer["status"])


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]))
