# SPDX-License-Identifier: GPL-2.0-or-later
"""Run commands on a machine: this one, or a VM at any depth below it."""

from __future__ import annotations

import itertools
import os
import shlex
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Self

from .steps import RigError

# A string is for bash; a list is run as it is.
Command = str | Sequence[str]
Stream = int | IO[bytes] | None

DEFAULT_TIMEOUT = 300.0
POLL_SECONDS = 0.02


class Timeout(RigError):
    pass


class CommandFailed(RigError):
    pass


@dataclass(frozen=True)
class Result:
    status: int
    stdout_bytes: bytes
    stderr_bytes: bytes

    @property
    def stdout(self) -> str:
        return self.stdout_bytes.decode(errors="replace")

    @property
    def stderr(self) -> str:
        return self.stderr_bytes.decode(errors="replace")


def _contents(file: IO[bytes]) -> bytes:
    return os.pread(file.fileno(), os.fstat(file.fileno()).st_size, 0)


class Process:
    """A running command. Leaving a `with` block kills it and its process group."""

    def __init__(
        self, machine: Machine, words: list[str], stdin: bytes, pid_file: str | None = None
    ) -> None:
        self._machine = machine
        self._description = shlex.join(words)[:300]
        self._pid_file = pid_file
        self._stdout = tempfile.TemporaryFile()  # noqa: SIM115
        self._stderr = tempfile.TemporaryFile()  # noqa: SIM115
        if pid_file:
            words = ["sh", "-c", f'echo $$ >{pid_file} && exec "$@"', "sh", *words]
        with tempfile.TemporaryFile() as source:
            source.write(stdin)
            source.seek(0)
            self._local = machine.spawn(words, source, self._stdout, self._stderr)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_exception: object) -> None:
        self.kill()

    @property
    def stdout(self) -> str:
        return _contents(self._stdout).decode(errors="replace")

    @property
    def stderr(self) -> str:
        return _contents(self._stderr).decode(errors="replace")

    @property
    def running(self) -> bool:
        return self._local.poll() is None

    @property
    def pid(self) -> int:
        """On the machine that runs the command."""
        script = f"until [ -s {self._pid_file} ]; do sleep 0.01; done; cat {self._pid_file}"
        return int(self._machine.run(["sh", "-c", script]).stdout)

    def signal(self, number: int) -> None:
        self._machine.run(["sh", "-c", f"kill -{int(number)} {self.pid}"])

    def kill(self) -> None:
        if self.running:
            with suppress(ProcessLookupError):
                os.killpg(self._local.pid, signal.SIGKILL)
            self._local.wait()

    def wait_for_output(self, text: str, timeout: float = DEFAULT_TIMEOUT) -> None:
        def printed() -> bool:
            ended = not self.running
            if text in self.stdout or text in self.stderr:
                return True
            if ended:
                raise CommandFailed(self._report(f"ended without printing {text!r}"))
            return False

        self._machine.wait_until(printed, f"{text!r} from {self._description}", timeout)

    def wait(self, timeout: float = DEFAULT_TIMEOUT, check: bool = True) -> Result:
        try:
            self._machine.wait_until(lambda: not self.running, self._description, timeout)
        except RigError as error:
            error.add_note(self._report("was stopped"))
            raise
        finally:
            self.kill()
        status = self._local.returncode
        status = status if status >= 0 else 128 - status
        if check and status:
            raise CommandFailed(self._report(f"ended with status {status}"))
        return Result(status, _contents(self._stdout), _contents(self._stderr))

    def _report(self, what: str) -> str:
        output = f"{self.stdout[-4000:]}{self.stderr[-4000:]}"
        return f"{self._machine.name}: {self._description} {what}\n{output}"


class Machine:
    def __init__(self, name: str, route: list[str], environment: Mapping[str, str]) -> None:
        self.name = name
        # Words that make a local command run on this machine, and their environment.
        self.route = route
        self.environment = environment
        self.run_directory = "/run"
        self._numbers = itertools.count()

    def diagnosis(self) -> str:
        """What helps to explain a hang."""
        return ""

    def has_crashed(self) -> bool:
        return False

    def wait_until(
        self, condition: Callable[[], bool], what: str, timeout: float = DEFAULT_TIMEOUT
    ) -> None:
        deadline = time.monotonic() + timeout
        while not condition():
            if self.has_crashed():
                raise RigError(f"{self.name} died while waiting for {what}\n{self.diagnosis()}")
            if time.monotonic() > deadline:
                raise Timeout(f"{self.name}: waited {timeout:g} s for {what}\n{self.diagnosis()}")
            time.sleep(POLL_SECONDS)

    def spawn(
        self, words: Sequence[str], stdin: Stream, stdout: Stream, stderr: Stream
    ) -> subprocess.Popen[bytes]:
        """Start a command that cannot outlive the calling thread."""
        return subprocess.Popen(
            ["setpriv", "--pdeathsig=KILL", *self.route, *words],
            stdin=stdin,
            stdout=stdout,
            stderr=stderr,
            env=self.environment,
            start_new_session=stdin is not None,
        )

    def start(
        self,
        command: Command,
        *,
        stdin: bytes = b"",
        user: str | None = None,
        env: Mapping[str, str] | None = None,
    ) -> Process:
        pid_file = f"{self.run_directory}/{next(self._numbers)}.pid"
        return Process(self, _words(command, user, env), stdin, pid_file)

    def run(
        self,
        command: Command,
        *,
        check: bool = True,
        timeout: float = DEFAULT_TIMEOUT,
        stdin: bytes = b"",
        user: str | None = None,
        env: Mapping[str, str] | None = None,
    ) -> Result:
        return Process(self, _words(command, user, env), stdin).wait(timeout, check)

    def attach(self, words: Sequence[str], timeout: float | None = None) -> int:
        """Run a command on our own standard streams, and return its exit status."""
        process = self.spawn(words, None, None, None)
        # Ctrl-C reaches the command too, which decides what it means.
        handler = signal.signal(signal.SIGINT, signal.SIG_IGN)
        try:
            self.wait_until(
                lambda: process.poll() is not None, shlex.join(words), timeout or float("inf")
            )
        finally:
            signal.signal(signal.SIGINT, handler)
            # A hang-up, unlike a kill, lets in-guest restore the terminal.
            process.send_signal(signal.SIGHUP)
        return process.returncode if process.returncode >= 0 else 128 - process.returncode

    def write(self, path: str, content: str | bytes, mode: int = 0o644) -> None:
        data = content.encode() if isinstance(content, str) else content
        script = f'cat | install -D --mode={mode:o} /dev/stdin "$0"'
        self.run(["sh", "-c", script, path], stdin=data)

    def read(self, path: str) -> bytes:
        return self.run(["cat", path]).stdout_bytes

    def copy_in(self, source: Path, path: str) -> None:
        self.write(path, source.read_bytes(), source.stat().st_mode & 0o777)

    def copy_out(self, path: str, target: Path) -> None:
        target.write_bytes(self.read(path))


def _words(command: Command, user: str | None, env: Mapping[str, str] | None) -> list[str]:
    words = ["bash", "-o", "pipefail", "-c", command] if isinstance(command, str) else [*command]
    settings = {**({"HOME": "/tmp"} if user else {}), **(env or {})}
    if settings:
        words = ["env", *(f"{name}={value}" for name, value in settings.items()), *words]
    if user:
        identity = [f"--reuid={user}", "--regid=nogroup", "--clear-groups", "--pdeathsig=keep"]
        words = ["env", "--chdir=/tmp", "setpriv", *identity, *words]
    return words
