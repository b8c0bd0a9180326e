# From the checkout:
#
#   docker compose -f container/compose.yaml run --rm harness demo
#   TASKS=$PWD/examples OUT=$PWD/out docker compose -f container/compose.yaml run --rm harness \
#       run /tasks/median --solution --strict --out /out/first
#
# TASKS and OUT must be absolute paths: Compose takes a bare name for a volume.
# Make OUT yourself first: the output goes to its owner, and Docker would make it as root.
name: harness

services:
  harness:
    build:
      context: ..
      args:
        BASE: ${BASE:-debian:12-slim}
    # Always built, never pulled: an image of this name in a registry is somebody else's.
    pull_policy: build
    # The full level. Without these two keys, a run gets the reduced one.
    cap_add: [SYS_ADMIN, NET_ADMIN]
    security_opt: ["apparmor=unconfined"]
    read_only: true
    tmpfs: [/tmp]
    # Time to hand a large workspace back and write the receipt, before SIGKILL.
    stop_grace_period: 2m
    environment: [OPENAI_API_KEY, ANTHROPIC_API_KEY, HARNESS_UIDS]
    volumes:
      - state:/var/lib/harness
      - ${TASKS:-../examples}:/tasks:ro
      - ${OUT:-out}:/out

volumes:
  state:
  out:
