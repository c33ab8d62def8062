# SPDX-License-Identifier: GPL-2.0-or-later
"""Create the Debian 13 build root and enter it.

This is the only part of the rig that runs on the user's own system, so it
asks for little: Linux, Python 3.9, root and mmdebstrap.
"""

from __future__ import annotations

import ctypes
import os
import platform
import shutil
import subprocess
import sys
from pathlib import Path

from . import options, paths
from .arch import ARCHES, FOREIGN, NATIVE
from .steps import RigError, produce, run, say

CHECKOUT = Path(__file__).resolve().parent.parent
SUITE = "trixie"
DEFAULT_MIRROR = "http://deb.debian.org/debian"
KEYRING = Path("/usr/share/keyrings/debian-archive-keyring.gpg")
# Whatever lets the system's own apt reach its mirror must hold for ours too.
INHERITED_APT_OPTIONS = (
    "Acquire::http::Proxy",
    "Acquire::https::Proxy",
    "Acquire::Check-Valid-Until",
    "Acquire::Check-Date",
)
INHERITED_VARIABLES = ("TERM", "CI", "NO_COLOR", "http_proxy", "https_proxy", "no_proxy")
OTHER_SYSTEMS = (
    "run ./dev as root in a Debian or Ubuntu virtual machine, or in a privileged container"
)

CLONE_NEWNS = 0x20000
MS_BIND = 0x1000
MS_REC = 0x4000
MS_PRIVATE = 0x40000


def _cache_directory() -> Path:
    base = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    return Path(os.environ.get("VIRTIO_PERF_CACHE_DIR") or Path(base, "virtio-perf")).resolve()


def _inherited_environment() -> dict[str, str]:
    return {
        name: value
        for name, value in os.environ.items()
        if name in INHERITED_VARIABLES or name.startswith("VIRTIO_PERF_")
    }


def _become_root(cache: Path) -> None:
    if os.geteuid() == 0:
        return
    if not shutil.which("sudo"):
        raise RigError("the build root needs root, and there is no sudo; run ./dev as root")
    # Made first, so that ~/.cache does not end up belonging to root.
    cache.mkdir(parents=True, exist_ok=True)
    environment = {**_inherited_environment(), "VIRTIO_PERF_CACHE_DIR": str(cache)}
    settings = [f"{name}={value}" for name, value in environment.items()]
    script = str(CHECKOUT / "dev")
    os.execvp("sudo", ["sudo", "env", *settings, sys.executable, script, *sys.argv[1:]])


def _ask_apt(*command: str) -> list[str]:
    if not shutil.which(command[0]):
        return []
    return subprocess.run(command, capture_output=True, text=True, check=False).stdout.splitlines()


def _mirror() -> str:
    if chosen := os.environ.get("VIRTIO_PERF_MIRROR"):
        return chosen
    sources = _ask_apt("apt-get", "indextargets", "--format", "$(REPO_URI)", "Label: Debian")
    usable = [uri.rstrip("/") for uri in sources if uri.startswith(("http://", "https://"))]
    return usable[0] if usable else DEFAULT_MIRROR


def _install_bootstrap_tools() -> None:
    if shutil.which("mmdebstrap") and KEYRING.exists():
        return
    if not shutil.which("apt-get"):
        raise RigError(f"install mmdebstrap and Debian's archive keyring, or {OTHER_SYSTEMS}")
    say("installing mmdebstrap and Debian's archive keyring on this system")
    run("apt-get", "update")
    run("apt-get", "install", "--yes", "mmdebstrap", "debian-archive-keyring")


def _bootstrap(root: Path) -> None:
    _install_bootstrap_tools()
    mirror = _mirror()
    apt_options = ['APT::Install-Recommends "false";', 'Acquire::Languages "none";']
    apt_options += _ask_apt("apt-config", "dump", "--no-empty", *INHERITED_APT_OPTIONS)
    run(
        # Its mounts die with it, even if it is killed.
        "unshare",
        "--mount",
        "mmdebstrap",
        "--mode=root",
        "--variant=apt",
        f"--architectures={NATIVE.debian},{FOREIGN.debian}",
        f"--keyring={KEYRING}",
        "--skip=check/qemu",
        "--include=python3,ca-certificates",
        *(f"--aptopt={option}" for option in apt_options),
        "--dpkgopt=force-unsafe-io",
        "--dpkgopt=path-exclude=/usr/share/doc/*",
        "--dpkgopt=path-exclude=/usr/share/locale/*",
        SUITE,
        root,
        f"deb {mirror} {SUITE} main",
        f"deb-src {mirror} {SUITE} main",
    )


def _fetch_from_conda_forge(prefix: Path, *words: str) -> None:
    """For the two tools that Debian 13 lacks. The rig says what it does without each."""
    if not shutil.which("micromamba"):
        return
    command = [*"micromamba create --yes --always-copy --channel conda-forge".split(), *words]
    try:
        produce(prefix, f"fetching {prefix.name}", lambda new: run(*command, "--prefix", new))
    except RigError as error:
        say(str(error))


def _call_libc(function: str, *arguments: object) -> None:
    if getattr(ctypes.CDLL(None, use_errno=True), function)(*arguments):
        cause = os.strerror(ctypes.get_errno())
        raise RigError(f"cannot enter the build root ({function}: {cause}); {OTHER_SYSTEMS}")


def _mount(source: Path, target: Path, flags: int = 0, kind: bytes | None = None) -> None:
    _call_libc("mount", bytes(source), bytes(target), kind, ctypes.c_ulong(flags), None)


def _bind(source: Path, root: Path, inside: Path) -> None:
    target = root / inside.relative_to("/")
    if source.is_dir():
        target.mkdir(parents=True, exist_ok=True)
    elif not target.exists():
        target.touch()
    _mount(source, target, MS_BIND | MS_REC)


def _make_output_directory(directory: Path) -> None:
    """Before sudo, so that it is the user's."""
    try:
        directory.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise RigError(f"cannot create the directory {directory}: {error.strerror}") from None


def _enter() -> None:
    arguments = options.parse()
    if sys.platform != "linux" or platform.machine() not in (a.gnu for a in ARCHES.values()):
        raise RigError(f"needs Linux on x86-64 or arm64; {OTHER_SYSTEMS}")
    if arguments.command == "package":
        _make_output_directory(arguments.share)
    if arguments.share and not arguments.share.is_dir():
        raise RigError(f"--share: {arguments.share} is not a directory")
    if arguments.policy and not arguments.policy.is_file():
        raise RigError(f"--policy: {arguments.policy} is not a file")

    cache = _cache_directory()
    _become_root(cache)
    os.umask(0o022)
    _call_libc("unshare", CLONE_NEWNS)
    _mount(Path("none"), Path("/"), MS_REC | MS_PRIVATE)

    root = produce(
        cache / f"root-{SUITE}-{NATIVE.debian}",
        f"creating a Debian 13 build root in {cache}",
        _bootstrap,
    )
    build = Path(os.environ.get("VIRTIO_PERF_BUILD_DIR") or cache / "build")
    for directory, inside in ((build, paths.BUILD), (cache / "store", paths.STORE)):
        directory.mkdir(parents=True, exist_ok=True)
        _bind(directory, root, inside)
    if arguments.command == "test" and arguments.suite in (None, "lint"):
        _fetch_from_conda_forge(cache / "store/ruff", "--no-deps", "ruff")
    _fetch_from_conda_forge(cache / "store/gcc-16", f"gcc_impl_{NATIVE.conda}=16")
    _bind(CHECKOUT, root, paths.SOURCE)
    for system_path in map(Path, ("/dev", "/proc", "/sys", "/etc/resolv.conf", "/etc/hosts")):
        if system_path.exists():
            _bind(system_path, root, system_path)
    # Sockets are private to this run, and vanish with it.
    _mount(Path("none"), root / "run", kind=b"tmpfs")
    if arguments.share:
        _bind(arguments.share, root, paths.SHARE)
    if arguments.policy:
        _bind(arguments.policy, root, paths.POLICY)

    os.chroot(root)
    os.chdir(paths.SOURCE)
    environment = {
        **_inherited_environment(),
        "PATH": "/usr/local/bin:/usr/sbin:/usr/bin",
        "HOME": "/root",
        "LANG": "C.UTF-8",
        "DEBIAN_FRONTEND": "noninteractive",
        "PYTHONPYCACHEPREFIX": str(paths.BUILD / "pycache"),
    }
    os.execve("/usr/bin/python3", ["python3", "-m", "rig", *sys.argv[1:]], environment)


def main() -> None:
    try:
        _enter()
    except RigError as error:
        sys.exit(f"dev: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
