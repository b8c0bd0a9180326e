"""The accounts, host names and servers' folders that a sandbox has in place of the host's."""

import os
import re
from contextlib import suppress
from functools import cache
from pathlib import Path

_OWN_HOSTS = "127.0.0.1 localhost sandbox\n::1 localhost ip6-localhost ip6-loopback\n"
# A line of tmpfiles.d(5) that makes a folder in /run for an account other than root.
_SERVER_FOLDER = re.compile(rb"(?m)^[dD]\s+(?:/var)?(/run/[\w-]+)/?\s+\S+\s+(?!root\b)[a-z_]")


def etc_files(worker: int, check: int, host_network: bool) -> dict[str, str]:
    """The text of each file, for sandboxes whose two accounts have these uids."""
    accounts = {"root": 0, "worker": worker, "check": check, "nobody": 65534}.items()
    hosts = _OWN_HOSTS
    if host_network:
        with suppress(FileNotFoundError):
            hosts += os.fsdecode(Path("/etc/hosts").read_bytes())
    return {
        "/etc/passwd": "".join(
            f"{n}:x:{uid}:{uid}:{n}:/home/{n}:/bin/bash\n" for n, uid in accounts
        ),
        "/etc/group": "".join(f"{name}:x:{uid}:\n" for name, uid in accounts),
        "/etc/nsswitch.conf": "passwd: files\ngroup: files\nhosts: files dns\n",
        "/etc/hosts": hosts,
        "/etc/hostname": "sandbox\n",
        "/etc/shells": "/bin/sh\n/bin/bash\n",
    }


@cache
def server_folders() -> list[str]:
    """Where installed servers keep their sockets by default, such as /run/postgresql."""
    found: set[bytes] = set()
    for file in Path("/usr/lib/tmpfiles.d").glob("*.conf"):
        with suppress(OSError):
            found.update(_SERVER_FOLDER.findall(file.read_bytes()))
    return sorted(map(os.fsdecode, found))
