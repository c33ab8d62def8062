# SPDX-License-Identifier: GPL-2.0-or-later

# Tests and benchmarks link the first two lists too.
agent_client_sources = files('agent-client.c', 'member.c')
control_sources = [agent_client_sources, files('ask.c', 'sockets.c')]
guests_sources = [
  control_sources,
  files('identity.c', 'processes.c', 'refresh.c', 'reserve.c', 'threads.c'),
]
