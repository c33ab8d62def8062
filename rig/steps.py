# SPDX-License-Identifier: GPL-2.0-or-later
"""What every build step needs: progress, locks, and knowing when to skip."""

from __future__ import annotations

import fcntl
import hashlib
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

PROGRESS_INTERVAL_SECONDS = 20
FAILURE_LINES = 80


class RigError(Exception):
    """A failure that the user should read without a traceback."""


def say(message: str) -> None:
    print(f"dev: {message}", file=sys.stderr, flush=True)


def run(*command: str | Path, cwd: Path | None = None, **variables: str) -> str:
    """Run a build command: show a sign of life now and then, and all on failure."""
    words = [str(word) for word in command]
    environment = {**os.environ, **variables}
    with tempfile.NamedTemporaryFile() as log:
        with subprocess.Popen(
            words, cwd=cwd, env=environment, stdin=subprocess.DEVNULL, stdout=log, stderr=log
        ) as process:
            while not _ends_within(process, PROGRESS_INTERVAL_SECONDS):
                for line in Path(log.name).read_text(errors="replace").splitlines()[-1:]:
                    say(f"  {line[:100]}")
        output = Path(log.name).read_text(errors="replace")
    if process.returncode:
        tail = "\n".join(line[:400] for line in output.splitlines()[-FAILURE_LINES:])
        raise RigError(f"{shlex.join(words)[:300]} failed:\n{tail}")
    return output


def _ends_within(process: subprocess.Popen[bytes], seconds: float) -> bool:
    try:
        process.wait(seconds)
    except subprocess.TimeoutExpired:
        return False
    return True


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """Keep other processes from building `path` at the same time."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with open(f"{path}.lock", "w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            say(f"waiting for another run that is building {path}")
            fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def files_under(*paths: Path) -> list[Path]:
    found = [file for path in paths for file in (path, *path.rglob("*"))]
    return sorted(file for file in found if file.is_file())


def digest(*parts: object) -> str:
    """Hash paths by name and content, and anything else by its repr()."""
    state = hashlib.sha256()
    for part in parts:
        if isinstance(part, Path):
            for file in files_under(part):
                state.update(f"{file.relative_to(part.parent)}\0".encode())
                state.update(hashlib.sha256(file.read_bytes()).digest())
        else:
            state.update(repr(part).encode())
    return state.hexdigest()[:16]


def update(stamp: Path, key: str, action: Callable[[], object]) -> None:
    """Run `action`, unless it last succeeded with this key. Hold a lock."""
    if stamp.exists() and stamp.read_text() == key:
        return
    stamp.unlink(missing_ok=True)
    action()
    stamp.parent.mkdir(parents=True, exist_ok=True)
    stamp.write_text(key)


def produce(path: Path, what: str, make: Callable[[Path], object]) -> Path:
    """Return `path`, a file or directory that appears whole or not at all."""
    if not path.exists():
        with locked(path):
            if not path.exists():
                say(what)
                partial = Path(f"{path}.partial")
                remove(partial)
                make(partial)
                partial.rename(path)
        Path(f"{path}.lock").unlink(missing_ok=True)
    # The time of last use, for remove_unused().
    os.utime(path)
    return path


def remove_unused(paths: Iterable[Path], seconds: float) -> None:
    for path in paths:
        try:
            if path.stat().st_mtime < time.time() - seconds:
                remove(path)
        except FileNotFoundError:
            continue


def remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def write_if_changed(path: Path, content: bytes) -> None:
    """Leave an equal file alone, so that make and ninja do too."""
    if not path.exists() or path.read_bytes() != content:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)


def copy(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    shutil.copy(source, target)
