#!/bin/sh
# Installs what the harness needs on Debian or Ubuntu. Shared by ./dev and the Dockerfile.
#
#   provision.sh SET...    runtime: to run it; build: to compile python-prctl; test: for the tests;
#                          images: for tasks with an image;
#                          runners: each test runner that Debian has; polyglot: the exercises' libraries
set -eu

packages=""
for set in "$@"; do
    case "$set" in
    runtime) packages="$packages python3 python3-venv libcap2 git bash ca-certificates" ;;
    build) packages="$packages gcc libc6-dev python3-dev libcap-dev" ;;
    test) packages="$packages acl attr libcap2-bin util-linux procps nodejs curl git-lfs
        busybox-static skopeo buildah" ;;
    images) packages="$packages skopeo buildah" ;;
    runners)
        # Debian 12 keeps its current Rust under another name.
        rust="cargo rustc"
        ! grep -q '^12' /etc/debian_version || rust="cargo-web rustc-web"
        command -v npm >/dev/null || packages="$packages nodejs npm"
        packages="$packages $rust golang-go cmake make g++ default-jdk-headless maven junit4
            libsurefire-java libmaven-compiler-plugin-java libmaven-resources-plugin-java"
        ;;
    polyglot)
        packages="$packages catch2 libboost-date-time-dev junit5 libassertj-core-java
            libandroid-json-org-java"
        for crate in anyhow rand thiserror time; do
            packages="$packages librust-$crate-dev"
        done
        ;;
    *) packages="$packages $set" ;;
    esac
done

missing=""
for package in $packages; do
    status=$(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null || true)
    [ "$status" = installed ] || missing="$missing $package"
done
[ -n "$missing" ] || exit 0

echo "Installing:$missing" >&2
export DEBIAN_FRONTEND=noninteractive
apt-get -qq -o DPkg::Lock::Timeout=300 update
# shellcheck disable=SC2086  # one word for each package
apt-get -qq -o DPkg::Lock::Timeout=300 install -y --no-install-recommends $missing >/dev/null
