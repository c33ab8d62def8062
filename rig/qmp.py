# SPDX-License-Identifier: GPL-2.0-or-later
"""A QMP client that reaches QEMU through the command channel."""

from __future__ import annotations

import json
import os
import subprocess
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from .machine import DEFAULT_TIMEOUT, Machine
from .steps import RigError

Message = dict[str, Any]


class QmpError(RigError):
    """QEMU refused a command; the text is its description."""


class Qmp:
    def __init__(self, host: Machine, socket: str) -> None:
        self._host = host
        self._relay = host.spawn(
            ["rig-channel", "relay", socket], subprocess.PIPE, subprocess.PIPE, subprocess.DEVNULL
        )
        assert self._relay.stdin and self._relay.stdout
        self._requests = self._relay.stdin.fileno()
        self._replies = self._relay.stdout.fileno()
        os.set_blocking(self._replies, False)
        self._partial_line = b""
        self._messages: list[Message] = []
        self._last_id = 0
        self.execute("qmp_capabilities", {})

    def close(self) -> None:
        with self._relay:
            self._relay.kill()

    def execute(self, command: str, arguments: Message) -> Any:
        self._last_id += 1
        request = {"execute": command, "arguments": arguments, "id": self._last_id}
        with suppress(BrokenPipeError):
            os.write(self._requests, json.dumps(request).encode())
        reply = self._take(lambda message: message.get("id") == self._last_id, command)
        if "error" in reply:
            raise QmpError(reply["error"]["desc"])
        return reply["return"]

    def wait_for_event(self, name: str, timeout: float = DEFAULT_TIMEOUT) -> Message:
        return self._take(lambda message: message.get("event") == name, name, timeout)

    def _take(
        self, matches: Callable[[Message], bool], what: str, timeout: float = DEFAULT_TIMEOUT
    ) -> Message:
        def arrived() -> bool:
            if not any(map(matches, self._messages)):
                self._receive(what)
            return any(map(matches, self._messages))

        self._host.wait_until(arrived, f"QMP {what}", timeout)
        message = next(filter(matches, self._messages))
        self._messages.remove(message)
        return message

    def _receive(self, what: str) -> None:
        with suppress(BlockingIOError):
            data = os.read(self._replies, 1 << 20)
            if not data:
                raise RigError(f"QEMU closed its QMP socket while we waited for {what}")
            *lines, self._partial_line = (self._partial_line + data).split(b"\n")
            self._messages += map(json.loads, lines)
