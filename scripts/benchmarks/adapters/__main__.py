"""`MODULE ACTION [NUMBER...]`: run one action, and print its result as JSON.

An action is a function of the adapter module or, failing that, of `actions`.
"""

import json
import sys
from functools import partial
from importlib import import_module

module_name, action_name, *arguments = sys.argv[1:]
adapter = import_module(module_name)
action = getattr(adapter, action_name, None)
if action is None:
    from scripts.benchmarks.adapters import actions

    action = partial(getattr(actions, action_name), adapter)
print(json.dumps(action(*map(int, arguments))))
