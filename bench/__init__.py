# SPDX-License-Identifier: GPL-2.0-or-later
"""What counting and sampling cost, beside the peers. Run it with ./dev bench."""
