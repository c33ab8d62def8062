# SPDX-License-Identifier: GPL-2.0-or-later
"""The disk that holds Debian's user space."""

from __future__ import annotations

import tempfile
from collections.abc import Iterable
from pathlib import Path

from . import debian
from .arch import Arch
from .paths import IMAGES
from .steps import digest, produce, remove, run

TOOLS = """
    base-files bash coreutils dash debianutils diffutils findutils grep gzip kmod libc-bin
    linux-perf mawk mount ncurses-base procps sed strace tar trace-cmd util-linux xz-utils
""".split()

# What our programs and our QEMU link to; see LIBRARIES in toolchain.py.
LIBRARIES = """
    libattr1 libbpf1 libcap-ng0 libelf1t64 libfdt1 libglib2.0-0t64 libjson-glib-1.0-0
    libmicrohttpd12t64 libncursesw6 libpfm4 libseccomp2 libsystemd0 libtraceevent1 libtracefs1
    liburing2 zlib1g
""".split()

# No maintainer script runs, so these stand in for what they would have done.
FILES = {
    "etc/passwd": (
        "root:x:0:0::/root:/bin/bash\n"
        "user:x:1000:1000::/tmp:/bin/bash\n"
        "other:x:1001:1001::/tmp:/bin/bash\n"
        "nobody:x:65534:65534::/nonexistent:/usr/sbin/nologin\n"
    ),
    "etc/group": "root:x:0:\nuser:x:1000:\nother:x:1001:\nnogroup:x:65534:\n",
    "etc/hosts": "127.0.0.1 localhost\n",
}
LINKS = {
    "etc/mtab": "/proc/self/mounts",
    "usr/bin/awk": "mawk",
    "usr/bin/which": "which.debianutils",
    "var/run": "/run",
}
UNUSED = "usr/share/doc usr/share/info usr/share/locale usr/share/man".split()


def make_disk(root: Path, disk: Path) -> None:
    """Not compressed: reading costs less emulation than decompressing."""
    root.chmod(0o755)
    run("mkfs.erofs", "-b4096", "-x-1", "--all-root", disk, root)


def _build(arch: Arch, packages: list[str], disk: Path) -> None:
    suites = "trixie trixie-backports"
    with tempfile.TemporaryDirectory() as scratch, debian.archive(suites, arch) as archive:
        root = Path(scratch)
        archive.unpack_with_dependencies(packages, root)
        for name in (*UNUSED, *LINKS):
            remove(root / name)
        for name, content in FILES.items():
            (root / name).write_text(content)
        for name, target in LINKS.items():
            (root / name).symlink_to(target)
        make_disk(root, disk)


def disk(arch: Arch, extra_packages: Iterable[str] = ()) -> Path:
    """As for apt, NAME/trixie-backports is the newer version of a package."""
    by_name = {name.partition("/")[0]: name for name in (*TOOLS, *LIBRARIES, *extra_packages)}
    packages = sorted(by_name.values())
    return produce(
        IMAGES / f"debian-{arch.name}-{digest(packages, FILES, LINKS, UNUSED)}",
        f"downloading Debian's user space for {arch.name}",
        lambda partial: _build(arch, packages, partial),
    )
