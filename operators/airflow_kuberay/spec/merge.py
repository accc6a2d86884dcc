"""How overrides are merged into a manifest."""

from __future__ import annotations

import copy
from typing import Any

# A mount is known by its path, though it has a name too.
_IDENTITY_KEYS = ("mountPath", "groupName", "name")


def merge(base: Any, override: Any) -> Any:
    """Dicts merge, and so do lists of named items. None removes a key. Anything else replaces."""
    if isinstance(override, dict):
        merged = dict(base) if isinstance(base, dict) else {}
        for key, value in override.items():
            if value is None:
                merged.pop(key, None)
            else:
                merged[key] = merge(merged.get(key), value)
        return merged
    if isinstance(base, list) and isinstance(override, list) and override:
        for key in _IDENTITY_KEYS:
            if all(isinstance(item, dict) and key in item for item in base + override):
                items = {item[key]: item for item in base}
                for item in override:
                    items[item[key]] = merge(items.get(item[key]), item)
                return list(items.values())
    return copy.deepcopy(override)
