"""Where public functions used to be defined.

A pickle names a function by its module, as in a model that holds `js.tanh`. These stand-ins let
such a pickle load.
"""

import sys
import types
from collections.abc import Mapping
from typing import Any

_NAMES = """_core.batches _core.create _ops.axes _ops.binary _ops.blocks _ops.broadcasting
    _ops.equality _ops.finding _ops.gathering _ops.joining _ops.pattern _ops.products _ops.slicing
    _ops.top_k _ops.unary"""


def register(public: Mapping[str, Any]) -> None:
    for name in _NAMES.split():
        module = types.ModuleType(f"jsparse.{name}")
        vars(module).update(public)
        sys.modules[module.__name__] = module
