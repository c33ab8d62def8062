# SPDX-License-Identifier: GPL-2.0-or-later
"""A short soak. slow/long_soak.py has the long one."""

from soak import soak


def test_short_soak(request):
    soak(seed=request.config.getoption("--soak-seed"), length=300)
