#!/bin/sh
# Stands on PATH in front of a program. A runner's description supplies the lines at the mark.
plain_path=$(printf %s ":$PATH" | sed "s|:${0%/*}||g; s|^:||")
program=$(PATH=$plain_path command -v "${0##*/}") || { echo "${0##*/}: not found" >&2; exit 127; }

# new_report FORMAT prints the path of a new, empty report.
new_report() {
    mktemp --suffix=".$1" "$HARNESS_REPORTS/XXXXXXXX"
}

# capture FORMAT ARGUMENT... runs the program, takes its output as a report, and exits as it did.
capture() {
    report=$(new_report "$1")
    shift
    exec 3>&1
    status=$({ { PATH=$plain_path "$program" "$@" 2>&1 3>&- 4>&-; echo $? >&4; } | tee "$report" >&3; } 4>&1)
    exit "${status:-1}"
}

# MARK
exec "$program" "$@"
