# SPDX-License-Identifier: GPL-2.0-or-later
doctor_sources = files('doctor.c', 'event-names.c', 'findings.c', 'guest.c', 'host.c',
                       'verify.c')
