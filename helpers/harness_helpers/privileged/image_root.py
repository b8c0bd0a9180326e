"""What root has in an image. The harness reads these too, without loading python-prctl."""

RANGE_SIZE = 65536
"""How many ids a sandbox in an image has. They stand for as many leased ids of the host."""
# Docker's default set: CHOWN, DAC_OVERRIDE, FOWNER, FSETID, KILL, SETGID, SETUID, SETPCAP,
# NET_BIND_SERVICE, NET_RAW, SYS_CHROOT, MKNOD, AUDIT_WRITE and SETFCAP. They count only for what
# the namespace owns, and the host owns the sandbox's mounts, network and devices.
CAPABILITIES = 0xA80425FB
