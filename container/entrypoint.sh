#!/bin/sh
# The image's entry point: `demo [OPTION...]`, or any harness command, with or without `harness`.
set -eu

case "${1:-}" in
demo)
    shift
    set -- /opt/harness/bin/python -P /opt/harness-examples/demo.py "$@"
    ;;
harness) ;;
*) set -- harness "$@" ;;
esac

# The kernel drops a signal to PID 1 unless it has a handler, and Python starts with none for
# SIGTERM. Under tini an early `docker stop` is not lost, and orphans are reaped.
[ $$ != 1 ] || set -- tini -- "$@"
exec "$@"
