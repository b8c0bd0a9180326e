"""The baseline: bare.py SCRIPT [CHECK] runs the commands, and then pytest, in this folder."""

import json
import subprocess
import sys
import time

with open(sys.argv[1]) as script:
    commands = [json.loads(line)["args"]["command"] for line in script]
times = []
for command in commands:
    began = time.perf_counter()
    subprocess.run(["bash", "-c", command], check=True)
    times.append(time.perf_counter() - began)
if sys.argv[2:]:
    subprocess.run([sys.executable, "-m", "pytest", "-q", sys.argv[2]], check=True)
print(sorted(times)[len(times) // 2])
