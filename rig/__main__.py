# SPDX-License-Identifier: GPL-2.0-or-later
"""Carry out a ./dev command, inside the build root."""

from __future__ import annotations

import argparse
import importlib
import os
import signal
import sys

from . import options, toolchain
from .steps import RigError


def _dispatch(arguments: argparse.Namespace) -> int:
    toolchain.install_build_tools()
    if arguments.command == "shell":
        command = arguments.words or ["bash"]
        if compiler := toolchain.gcc_16():
            os.environ["CC"] = str(compiler)
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)
        try:
            os.execvp(command[0], command)
        except OSError as error:
            raise RigError(f"{command[0]}: {error.strerror}") from None
    module = importlib.import_module(f"rig.commands.{arguments.command}")
    status: int = module.main(arguments)
    return status


def main() -> int:
    # Unwind, so that VMs stop and temporary files go.
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda received, _frame: sys.exit(128 + received))
    try:
        return _dispatch(options.parse())
    except RigError as error:
        print(f"dev: {error}", *getattr(error, "__notes__", []), sep="\n", file=sys.stderr)
        return 125
    except KeyboardInterrupt:
        return 130


sys.exit(main())
