"""Who a sandbox's processes are on the host: one leased uid, or a leased range of them."""

from collections.abc import Container, Mapping
from typing import Any, NamedTuple, Protocol

from harness_helpers.accounts import Account
from harness_helpers.privileged.image_root import CAPABILITIES, RANGE_SIZE

_NO_CAPABILITY = ["0000000000000000"]


class Identity(Protocol):
    @property
    def owns_system(self) -> bool:
        """Whether the system folders that it sees are its own copy, which it may change."""

    @property
    def host_uids(self) -> Container[int]:
        """Every uid that one of its processes can have, as the host sees it."""

    def claims(self, seen: Mapping[str, Any]) -> dict[str, bool]:
        """What it promises, and whether each promise holds by what the helper's probe has seen."""

    def exec_user(self, user: str | None) -> str | None:
        """What the helper is told for `Run.exec(user=...)`. `ValueError` says why it cannot be."""


class HostUid(NamedTuple):
    """One uid with no capability. Nothing in the sandbox can become another user."""

    uid: int
    owns_system: bool = False

    @property
    def host_uids(self) -> Container[int]:
        return {self.uid}

    def claims(self, seen: Mapping[str, Any]) -> dict[str, bool]:
        ids = [str(self.uid)] * 4
        return {
            "the worker has its own uid and group, and no other group": (
                (seen.get("Uid"), seen.get("Gid"), seen.get("Groups")) == (ids, ids, [])
            ),
            "the worker has no capability, and cannot become root": (
                all(seen.get(name) == _NO_CAPABILITY for name in ("CapPrm", "CapEff", "CapBnd"))
                and seen.get("root") is False
            ),
            "no-new-privs and a seccomp filter are on": (
                (seen.get("NoNewPrivs"), seen.get("Seccomp")) == (["1"], ["2"])
            ),
        }

    def exec_user(self, user: str | None) -> str | None:
        if user not in (None, "worker", str(self.uid)):
            raise ValueError(f"the sandbox has no user {user!r}, only 'worker'. Leave it out")
        return None


class UserNamespace(NamedTuple):
    """An account of an image, whose ids, root's among them, stand for the host's from `first`."""

    first: int
    account: Account
    owns_system: bool = True

    @property
    def host_uids(self) -> Container[int]:
        return range(self.first, self.first + RANGE_SIZE)

    def claims(self, seen: Mapping[str, Any]) -> dict[str, bool]:
        leased = ["0", str(self.first), str(RANGE_SIZE)]
        return {
            "the worker's ids, root's among them, are a leased range in a user namespace": (
                seen.get("uid_map") == seen.get("gid_map") == leased
                and seen.get("Uid", [])[:2] == [str(self.account.uid)] * 2
            ),
            "the worker can have only Docker's default capabilities, and only in that namespace": (
                seen.get("CapBnd") == [f"{CAPABILITIES:016x}"]
            ),
            "a seccomp filter is on": seen.get("Seccomp") == ["2"],
        }

    def exec_user(self, user: str | None) -> str | None:
        # The worker may have added the account a moment ago, so only the helper can look it up.
        return user
