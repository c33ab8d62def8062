# SPDX-License-Identifier: GPL-2.0-or-later
"""Where things are inside the build root, whatever their place outside it."""

from pathlib import Path

SOURCE = Path("/src")
BUILD = Path("/build")
# The whole logs of each test that has failed.
FAILURES = BUILD / "failures"
# Downloads and images, named after their content and never changed in place.
STORE = Path("/cache")
IMAGES = STORE / "images"
SHARE = Path("/mnt/share")
POLICY = Path("/mnt/policy.conf")
