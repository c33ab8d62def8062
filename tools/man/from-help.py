#!/usr/bin/env python3
# SPDX-License-Identifier: GPL-2.0-or-later
"""Print a man page: TEMPLATE, with PROGRAM's own --help in place of @HELP@."""

from __future__ import annotations

import argparse
import os
import re
import subprocess
from pathlib import Path

COMMAND = re.compile(r"^  ([a-z][a-z-]*(?: [a-z][a-z-]*)*) ", re.MULTILINE)
OPTION = re.compile(r"^  (-\S+(?: -\S+)?) +(.*)", re.MULTILINE)


def escape(text: str) -> str:
    return r"\&" + text.replace("\\", r"\e").replace("-", r"\-").replace("…", "...")


def help_text(*command: str) -> str:
    environment = {**os.environ, "LC_ALL": "C.UTF-8"}
    return subprocess.check_output([*command, "--help"], env=environment, encoding="utf-8")


def describe(text: str) -> list[str]:
    """The summary, options and closing remarks of a help text in GLib's form."""
    lines = []
    for paragraph in text.strip().split("\n\n")[1:]:
        if not paragraph.splitlines()[0].endswith("Options:"):
            lines += [".PP", *map(escape, paragraph.splitlines())]
        elif not paragraph.startswith("Help"):
            for option, meaning in OPTION.findall(paragraph):
                lines += [".TP", rf"\fB{escape(option)}\fR", escape(meaning)]
    return lines


def describe_commands(program: str, listing: str) -> list[str]:
    lines = []
    for name in COMMAND.findall(listing):
        text = help_text(program, *name.split())
        usage = text.splitlines()[1].strip()
        lines += [".SS", escape(usage), *describe(text)[1:]]
    return lines


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("template", "program", "version"):
        parser.add_argument(name)
    arguments = parser.parse_args()
    program = os.path.abspath(arguments.program)

    text = help_text(program)
    has_commands = "COMMAND" in text.splitlines()[0]
    lines = describe_commands(program, text) if has_commands else describe(text)[1:]
    page = Path(arguments.template).read_text().replace("@VERSION@", arguments.version)
    print(page.replace("@HELP@", "\n".join(lines)), end="")


if __name__ == "__main__":
    main()
