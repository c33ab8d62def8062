# SPDX-License-Identifier: GPL-2.0-or-later
"""10,000 random steps, from the seed that --soak-seed gives."""

from soak import soak


def test_long_soak(request):
    soak(seed=request.config.getoption("--soak-seed"), length=10_000)
