# SPDX-License-Identifier: GPL-2.0-or-later
"""./dev package: the Debian packages and the patch series."""

from __future__ import annotations

import argparse
import os
import shutil

from .. import packages
from ..paths import SHARE
from ..steps import RigError, files_under


def main(arguments: argparse.Namespace) -> int:
    built = packages.build()
    names = [file.relative_to(built) for file in files_under(built)]
    for patch in SHARE.glob("*/*.patch"):
        name = patch.relative_to(SHARE)
        if (built / name.parent).exists() and name not in names:
            raise RigError(
                f"{arguments.share / name} is not of this series, and git am would apply it "
                "too; delete it, or name another directory"
            )

    # We are root, and the directory is the user's.
    owner = SHARE.stat()
    for name in names:
        target = SHARE / name
        target.parent.mkdir(exist_ok=True)
        shutil.copyfile(built / name, target)
        for path in (target, target.parent):
            os.chown(path, owner.st_uid, owner.st_gid)
        print(arguments.share / name)
    return 0
