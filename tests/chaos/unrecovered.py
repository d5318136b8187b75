"""The application with the recovery of expired leases disabled, whose first run never ends.

Faults begin after the first start event, so the first kill always leaves a running task.
"""

import os
import threading
from contextlib import suppress
from pathlib import Path
from unittest.mock import patch

from taskqueue._worker.maintenance.recovery import Recovery
from tests.chaos import recording
from tests.chaos.application import queue, run_library_worker  # noqa: F401

write_event = recording.write_event


def write_event_and_block_once(event_type, subject_id, **fields):
    is_first_event = False
    with suppress(FileExistsError):
        Path(os.environ["CHAOS_JOURNAL"]).with_name("first-run").mkdir()
        is_first_event = True
    write_event(event_type, subject_id, **fields)
    if is_first_event:
        threading.Event().wait()


# `patch.object` raises if the attribute is renamed, whereas an assignment would have no effect.
patch.object(recording, "write_event", write_event_and_block_once).start()
patch.object(Recovery, "check_leases", lambda self: 1.0).start()
