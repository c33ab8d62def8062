# SPDX-License-Identifier: GPL-2.0-or-later
"""One module for each ./dev command, with a main() that returns its exit status."""
