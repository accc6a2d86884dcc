"""The resources that Ray will count for a node, from the options that it is started with."""

from __future__ import annotations

import json
import shlex
from collections.abc import Mapping
from contextlib import suppress

_OPTIONS = {"num-cpus": "CPU", "num-gpus": "GPU", "memory": "memory"}


def shape_of(start_params: Mapping[str, str], defaults: Mapping[str, float]) -> dict[str, float]:
    shape = dict(defaults)
    for option, resource in _OPTIONS.items():
        # Other people's manifests may have a shell variable here.
        with suppress(KeyError, ValueError):
            shape[resource] = float(start_params[option].strip("'\""))
    if text := start_params.get("resources"):
        with suppress(ValueError, TypeError, AttributeError):
            custom = json.loads(text if text.startswith("{") else "".join(shlex.split(text)))
            shape |= {name: float(amount) for name, amount in custom.items()}
    return {name: amount for name, amount in shape.items() if amount}
