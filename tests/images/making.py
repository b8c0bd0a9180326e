"""Making small OCI images from files of this machine, and tasks that run in them."""

import hashlib
import io
import json
import os
import re
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

from tests.support import make_task

ARCHITECTURE = {"x86_64": "amd64", "aarch64": "arm64"}[os.uname().machine]
PASSWD = "root:x:0:0::/root:/bin/sh\nann:x:1000:1000::/home/ann:/bin/sh\n"
GROUP = "root:x:0:\nann:x:1000:\nstaff:x:50:ann\n"
SYSTEM_CHECK = 'view = "system"\n'


def entry(name, data=b"", *, mode=0o644, uid=0, kind=tarfile.REGTYPE, link=""):
    info = tarfile.TarInfo(name)
    data = data.encode() if isinstance(data, str) else data
    info.size, info.mode, info.type, info.linkname = len(data), mode, kind, link
    info.uid = info.gid = uid
    return info, data


def folder(name, mode=0o755, uid=0):
    return entry(name, mode=mode, uid=uid, kind=tarfile.DIRTYPE)


def link(name, target):
    return entry(name, kind=tarfile.SYMTYPE, link=target)


def layer(entries):
    content = io.BytesIO()
    with tarfile.open(fileobj=content, mode="w") as archive:
        for info, data in entries:
            archive.addfile(info, io.BytesIO(data))
    return content.getvalue()


def busybox_layer():
    """A static busybox: no Python, no bash and no C library."""
    busybox = shutil.which("busybox")
    assert busybox, "the tests need busybox-static"
    applets = subprocess.run([busybox, "--list"], capture_output=True, text=True, check=True)
    return layer(
        [
            *map(
                folder, ("bin", "etc", "home", "root", "srv", "usr", "usr/local", "usr/local/bin")
            ),
            entry("bin/busybox", Path(busybox).read_bytes(), mode=0o755),
            *(
                link(f"bin/{name}", "busybox")
                for name in applets.stdout.split()
                if name != "busybox"
            ),
            entry("etc/passwd", PASSWD),
            entry("etc/group", GROUP),
            entry("etc/motd", "as built\n"),
            folder("home/ann", uid=1000),
            folder("app"),
            entry("app/start.txt", "from the image\n"),
            entry("app/anns.txt", "hers\n", mode=0o640, uid=1000),
        ]
    )


def python_layer():
    """What the tests' own Python needs of the system. Its prefixes are mounted, see `PYTHON`."""
    import _ctypes
    import binascii

    binaries = [
        sys.executable,
        *(getattr(m, "__file__", sys.executable) for m in (binascii, _ctypes)),
    ]
    said = subprocess.run(["ldd", *binaries], capture_output=True, text=True, check=True).stdout
    paths = sorted(set(re.findall(r"(/\S+) \(0x", said)))
    return layer([entry(path[1:], Path(path).read_bytes(), mode=0o755) for path in paths])


def _python_settings():
    stdlib, real = os.path.dirname(os.__file__), os.path.realpath(sys.executable)
    base = [stdlib, real] if sys.base_prefix == "/usr" else [sys.base_prefix]
    hops, path = [], Path(sys.executable)
    while path.is_symlink():
        path = path.parent / path.readlink()
        hops += [str(path)] if str(path).startswith("/usr/bin/") else []
    mounts = json.dumps(list(dict.fromkeys([sys.prefix, *base, *hops])))
    return f'mounts = {mounts}\npath = ["{os.path.dirname(sys.executable)}"]\n'


PYTHON = _python_settings()
"""The keys of [environment] that put this Python, with pytest, in an image with `python_layer`."""


def write_image(path, layers, architecture=ARCHITECTURE, named=(), **config):
    """An OCI layout with one image. Returns its name, as `environment.image` takes it.

    A layer is a tar archive's bytes, or the digest and size of a blob that is there already.
    `named` are the layers that its configuration names, if those differ.
    """
    (path / "blobs/sha256").mkdir(parents=True, exist_ok=True)

    def blob(kind, content):
        content = content if isinstance(content, bytes) else json.dumps(content).encode()
        digest = hashlib.sha256(content).hexdigest()
        (path / "blobs/sha256" / digest).write_bytes(content)
        kind = f"application/vnd.oci.image.{kind}"
        return {"mediaType": kind, "digest": f"sha256:{digest}", "size": len(content)}

    kind = {"mediaType": "application/vnd.oci.image.layer.v1.tar"}
    described = [kind | x if isinstance(x, dict) else blob("layer.v1.tar", x) for x in layers]
    listed_layers = [blob("layer.v1.tar", content) for content in named] or described
    configuration = {
        "architecture": architecture,
        "os": "linux",
        "config": {"WorkingDir": "/app", **config},
        "rootfs": {"type": "layers", "diff_ids": [each["digest"] for each in listed_layers]},
        "history": [{"created_by": "a test"} for _ in layers],
    }
    manifest = {"schemaVersion": 2, "config": blob("config.v1+json", configuration)}
    listed = blob("manifest.v1+json", {**manifest, "layers": described})
    (path / "oci-layout").write_text('{"imageLayoutVersion": "1.0.0"}')
    (path / "index.json").write_text(json.dumps({"schemaVersion": 2, "manifests": [listed]}))
    return f"oci:{path}"


def check(command, more="", name="unit"):
    return f'[[check]]\nname = "{name}"\ntrust = "shared"\ncommand = {json.dumps(command)}\n{more}'


def image_task(path, image, checks_toml=None, environment="", top="", **files):
    """A task whose workspace is the image's /app, unless `workspace` is given."""
    source = f'image = "{image}"\n' if image else ""
    toml = f"{top}[environment]\n{source}{environment}\n{checks_toml or check('true')}"
    make_task(path, toml=toml, **files)
    if "workspace" not in files:
        (path / "workspace").rmdir()
    return path


def sh(run, command, **more):
    done = run.exec(["sh", "-c", command], **more)
    return done.status, (done.stdout + done.stderr).decode().strip()
