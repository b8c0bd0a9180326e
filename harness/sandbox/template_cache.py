"""The mount templates that the sandboxes of one launcher share. templates.py builds them."""

import threading
from collections.abc import Callable, Hashable
from typing import BinaryIO

_USES_BEFORE_BUILDING = 3
"""A template costs two trial sandboxes, which a single run would not win back."""
_MAX_TEMPLATES, _MAX_COUNTED = 16, 1000


class TemplateCache:
    """Counts how often each template is wanted, and keeps those that are worth building."""

    def __init__(self) -> None:
        self.built: dict[Hashable, BinaryIO | None] = {}
        """The open mount namespace for each key, or None if it could not be built."""
        self._uses: dict[Hashable, int] = {}
        self._lock = threading.Lock()

    def find(self, key: Hashable, build: Callable[[], BinaryIO | None]) -> BinaryIO | None:
        with self._lock:
            if key not in self.built and len(self.built) < _MAX_TEMPLATES:
                if len(self._uses) == _MAX_COUNTED:
                    self._uses.clear()
                self._uses[key] = self._uses.get(key, 0) + 1
                if self._uses[key] > _USES_BEFORE_BUILDING:
                    self.built[key] = build()
            return self.built.get(key)

    def close(self) -> None:
        while self.built:
            if template := self.built.popitem()[1]:
                template.close()
