"""The account of a restore, which a run on a private copy has too, though it restores nothing."""

from dataclasses import dataclass, field

_MAX_NAMED = 1000


@dataclass
class Restored:
    """What a restore gave back, and what it could not."""

    handed: int = 0
    created: int = 0
    left: int = 0
    """How many entries were not restored. One that the worker deleted needs nothing."""
    unrestored: list[str] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)
    git_put_back: list[str] = field(default_factory=list)

    def fail(self, path: str, cause: str) -> None:
        self.left += 1
        if len(self.unrestored) < _MAX_NAMED:
            self.unrestored.append(path)
        if len(self.errors) < 5:
            self.errors.append(f"{path} could not be restored: {cause.rstrip('.')}.")
