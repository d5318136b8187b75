"""uvloop's event loop. Importing this module fails unless uvloop is installed."""

from typing import Any

import uvloop

from taskqueue._worker.runner import started_work


class UvloopLoop(uvloop.Loop):
    """uvloop starts processes without `subprocess.Popen`, so it must report them to the attempt."""

    async def subprocess_exec(self, *arguments: Any, **keywords: Any) -> Any:
        return _record_process(*await super().subprocess_exec(*arguments, **keywords))

    async def subprocess_shell(self, *arguments: Any, **keywords: Any) -> Any:
        return _record_process(*await super().subprocess_shell(*arguments, **keywords))


def _record_process(transport: Any, protocol: object) -> Any:
    started_work.record_pid(transport.get_pid())
    return transport, protocol
