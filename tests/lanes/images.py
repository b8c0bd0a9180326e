"""Building the real Dockerfile with Podman, in a store of its own and with no image registry.

HARNESS_TEST_BASE names a base image to pull. Without it, debootstrap makes one.
"""

import fcntl
import os
import subprocess
import sys
from functools import cache

from harness_helpers.privileged import syscalls

from harness.trees.remove import remove_tree
from tests.agents import lanes
from tests.images import making
from tests.support import ROOT, receipt_in, script, tool_results, write_files

BOOTSTRAPPED = "localhost/harness-test-base"
# Podman's defaults are above what a root without CAP_SYS_RESOURCE can grant.
ULIMITS = ["--ulimit", "nofile=1024:1024", "--ulimit", "nproc=1024:1024"]


def provision(*packages):
    subprocess.run(["sh", ROOT / "container/provision.sh", *packages], check=True)


@cache
def _podman():
    provision("podman", "buildah", "runc", "debootstrap")
    # Held until this process ends: one lane at a time uses the store.
    fcntl.flock(os.open(lanes.cache("containers"), os.O_RDONLY), fcntl.LOCK_EX)
    # Podman's mounts then end with this process, however it ends.
    syscalls.unshare(syscalls.CLONE_NEWNS)
    syscalls.mount(None, "/", None, syscalls.MS_REC | syscalls.MS_PRIVATE)
    syscalls.mount("tmpfs", str(passing := lanes.cache("containers/run")), "tmpfs", 0)
    store = ["--root", lanes.cache("containers/store"), "--runroot", passing, "--tmpdir", passing]
    # crun refuses hybrid cgroups, and there may be no systemd.
    plain = ["--runtime", "runc", "--cgroup-manager", "cgroupfs", "--events-backend", "none"]
    return ["podman", *store, *plain]


def podman(*args, check=True, timeout=300):
    command = [*_podman(), *args]
    done = subprocess.run(command, capture_output=True, text=True, timeout=timeout, umask=0o022)
    assert done.returncode == 0 or not check, done.stdout + done.stderr
    return done


def base():
    if named := os.environ.get("HARNESS_TEST_BASE"):
        return named
    if podman("image", "exists", BOOTSTRAPPED, check=False).returncode:
        tree = lanes.cache("containers") / "base"
        if not tree.with_suffix(".done").exists():
            remove_tree(tree)
        lanes.once(tree, ["debootstrap", "--variant=minbase", "bookworm", tree])
        archive = tree.with_suffix(".tar")
        subprocess.run(["tar", "-C", tree, "--exclude=*.deb", "-cf", archive, "."], check=True)
        podman("import", archive, BOOTSTRAPPED)
        archive.unlink()
    return BOOTSTRAPPED


def _host_pip_settings():
    """Lent to the build and left out of the image: the host's index, and whom it trusts."""
    asked = [sys.executable, "-m", "pip", "config", "get", "global.index-url"]
    index = (
        os.environ.get("PIP_INDEX_URL")
        or subprocess.run(asked, capture_output=True, text=True).stdout.strip()
    )
    bundle = os.environ.get("PIP_CERT") or "/etc/ssl/certs/ca-certificates.crt"
    settings = lanes.cache("containers") / "pip.conf"
    settings.touch(0o600)
    settings.write_text("[global]\ncert = /run/host.crt\n" + f"index-url = {index}\n" * bool(index))
    return ["-v", f"{settings}:/etc/pip.conf:ro", "-v", f"{bundle}:/run/host.crt:ro"]


def build(name, *more, context=ROOT):
    tag = f"localhost/harness-test-{name}"
    how = ["--layers", "--format", "docker", "--isolation", "chroot", "--network", "host"]
    given = ["--build-arg", f"BASE={base()}", *_host_pip_settings(), *more]
    podman("build", *how, *ULIMITS, *given, "-t", tag, context, timeout=3600)
    return tag


@cache
def harness_image():
    # Named, so that pruning the images of older source keeps the installed dependencies.
    build("stage", "--target", "build")
    image = build("image")
    podman("image", "prune", "--force")
    return image


# As root: change the system, act as another user, serve on port 80, and look above the root.
IMAGE_WORK = [
    "echo served > /srv/index.html && httpd -h /srv && echo ok > answer && su ann -c 'id -u'",
    "cat /built; chroot /.. /bin/ls /opt/harness /var/lib/harness",
]


def write_image_job(folder, seen_at):
    """A task with a Dockerfile, and a script for it. `seen_at` is where the harness will see it."""
    making.write_image(folder / "base", [making.busybox_layer()])
    slow = "timeout_s = 300\n"
    live = f'view = "system"\nservices = true\n{slow}'
    checks = making.check("wget -qO- http://127.0.0.1 | cmp /srv/index.html", live)
    checks += making.check("test -e answer && ! test -e /srv/index.html", slow, "own")
    making.image_task(folder, None, checks, 'dockerfile = "environment/Dockerfile"')
    dockerfile = f"FROM oci:{seen_at}/base\nRUN id -u > /built\n"
    write_files(folder, {"environment/Dockerfile": dockerfile})
    return script(folder, *IMAGE_WORK)


def assert_image_job_passed(out):
    receipt, (worked, left) = receipt_in(out), tool_results(out)
    assert (receipt["verdict"], receipt["cleanup"]["status"]) == ("pass", "proven")
    assert receipt["image"]["changes"]["listed"] == [{"path": "/srv/index.html", "status": "added"}]
    assert worked["output"] == "1000\n"
    assert left["output"].startswith("0\n") and left["output"].count("No such file") == 2
