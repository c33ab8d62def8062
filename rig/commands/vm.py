# SPDX-License-Identifier: GPL-2.0-or-later
"""./dev vm: run a command in a guest."""

from __future__ import annotations

import argparse

from .host import host_with_guests


def main(arguments: argparse.Namespace) -> int:
    with host_with_guests(arguments, 1) as host:
        return host.guests[0].attach(arguments.words or ["bash"], arguments.timeout)
