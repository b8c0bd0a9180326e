"""A `command` check with `reward`: its verdict is in a file that it writes, as in Harbor."""

import json
import math
import posixpath
from collections.abc import Iterable, Mapping
from fractions import Fraction
from typing import Any

from harness.checks.edits import Edit, PutFolder
from harness.checks.kinds.base import Places
from harness.checks.kinds.command import CommandKind
from harness.checks.outcome import NO_REWARD, Outcome
from harness.checks.report import Report
from harness.trees.paths import is_within
from harness.trees.tree import Tree

MAX_REWARD_BYTES = 1 << 16


class RewardKind(CommandKind):
    """It passes on a reward of 1 or more. The command's exit status does not count."""

    @property
    def _folder(self) -> str:
        """The reward's folder, by a relative path if it is in the workspace."""
        folder = self.check.reward or ""
        is_inside = is_within(folder, self.workspace)
        return posixpath.relpath(folder, self.workspace) if is_inside else folder

    def refusal(self) -> str | None:
        if self._folder == "." or is_within(self.workspace, self._folder):
            return "reward is emptied before the check. Give it a folder of its own."
        return super().refusal()

    def empty_folders(self) -> list[str]:
        return [self._folder] if self._folder.startswith("/") else []

    def prepare(self, after: Tree) -> Iterable[Edit]:
        return [] if self._folder.startswith("/") else [PutFolder(self._folder)]

    def config(self, places: Places) -> dict[str, Any]:
        reward = {"folder": self._folder, "limit": MAX_REWARD_BYTES + 1}
        return {**super().config(places), "reward": reward}

    def read(self, report: Report) -> Outcome:
        reward = None if report.ending else read_reward(report.files)
        if reward is None:
            return Outcome(ending=report.ending or NO_REWARD)
        short = None if reward >= 1 else "its reward is less than 1"
        return Outcome(bad_status=short, score=max(reward, 0))


def read_reward(files: Mapping[str, bytes | bytearray]) -> float | None:
    """The reward, at most 1, from reward.json if there is one, and else from reward.txt.

    Of several named rewards, the one called "reward" counts, or if there is none, their mean.
    """
    content = files.get("reward.json", files.get("reward.txt"))
    if content is None or len(content) > MAX_REWARD_BYTES:
        return None
    try:
        found = json.loads(content) if "reward.json" in files else float(content)
        named = found if isinstance(found, dict) else {"reward": found}
        if not named or not all(map(math.isfinite, named.values())):
            return None
    except (ValueError, TypeError, OverflowError, RecursionError):
        return None
    counted = [named["reward"]] if "reward" in named else list(named.values())
    # Floats could overflow in the sum, or round a mean of less than 1 up to a pass.
    mean = sum(Fraction(min(value, 1)) for value in counted) / len(counted)
    return 1.0 if mean == 1 else min(float(mean), math.nextafter(1, 0))
