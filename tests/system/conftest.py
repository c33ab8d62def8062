# SPDX-License-Identifier: GPL-2.0-or-later
"""Fixtures that let tests share one boot. See CONTRIBUTING.md."""

import traceback
from contextlib import ExitStack

import pytest
from platforms import PLATFORMS

from rig.hosts import Host, start_host
from rig.options import DEFAULT_KERNEL, KERNELS
from rig.outcome import keep_log
from rig.steps import RigError
from rig.vm import Vm

pytest.register_assert_rewrite("host_events", "lifecycle", "perf_tool", "soak")


class SharedMachines:
    """Boots each machine on first use, and again if a test has broken it."""

    def __init__(self, pmu):
        self._pmu = pmu
        self._hosts = {}
        self._guests = {}

    def host(self, platform):
        """An emulated host, or for None the tcg host."""
        if platform not in self._hosts or self._hosts[platform].has_crashed():
            self._stop_host(platform)
            self._hosts[platform] = platform.start_host() if platform else start_host("tcg")
        return self._hosts[platform]

    def guest(self, host):
        if host not in self._guests or self._guests[host].has_crashed():
            self._guests[host] = host.start_guest(pmu=self._pmu)
        return self._guests[host]

    def stop_unresponsive(self):
        for key, host in list(self._hosts.items()):
            guest = self._guests.get(host)
            if not _responds(host) or (guest and not _responds(guest)):
                self._stop_host(key)

    def stop(self):
        for key in list(self._hosts):
            self._stop_host(key)

    def _stop_host(self, key):
        if host := self._hosts.pop(key, None):
            self._guests.pop(host, None)
            host.stop()


def _responds(machine):
    try:
        machine.run(["true"], timeout=30)
    except RigError:
        return False
    return True


def pytest_addoption(parser):
    parser.addoption(
        "--guest-pmu",
        default="virtio",
        choices=("virtio", "vpmu"),
        help="the PMU of the shared guests; vpmu shows whether a test asks more than KVM gives",
    )
    parser.addoption(
        "--guest-kernel", default=DEFAULT_KERNEL, choices=KERNELS, help="the Linux of all guests"
    )
    parser.addoption(
        "--platform", choices=PLATFORMS, help="the emulated host of every test, whatever its marks"
    )
    parser.addoption(
        "--other-platforms", action="store_true", help="run tests only where CI does not"
    )
    parser.addoption("--soak-seed", default=1, type=int, help="chooses the soak's steps")


def pytest_configure(config):
    Host.guest_kernel = config.getoption("--guest-kernel")
    config.addinivalue_line("markers", "platforms(*names, also): the emulated hosts to run on")


def pytest_generate_tests(metafunc):
    if "platform" in metafunc.fixturenames:
        mark = metafunc.definition.get_closest_marker("platforms")
        chosen = metafunc.config.getoption("--platform")
        marked = [*mark.args, *mark.kwargs.get("also", [])] if mark else ["arm64"]
        names = [chosen] if chosen else marked
        metafunc.parametrize("platform", names, indirect=True, scope="module")


def _is_left_out_of_ci(item):
    mark = item.get_closest_marker("platforms")
    parameters = item.callspec.params if hasattr(item, "callspec") else {}
    return bool(mark) and parameters.get("platform") in mark.kwargs.get("also", [])


def pytest_collection_modifyitems(config, items):
    if not config.getoption("--platform"):
        wanted = config.getoption("--other-platforms")
        items[:] = [item for item in items if _is_left_out_of_ci(item) == wanted]


@pytest.fixture(scope="module")
def platform(request):
    return PLATFORMS[request.param]


@pytest.fixture(scope="session")
def shared_machines(request):
    machines = SharedMachines(request.config.getoption("--guest-pmu"))
    yield machines
    machines.stop()


@pytest.fixture
def tcg_host(shared_machines):
    return shared_machines.host(None)


@pytest.fixture
def emulated_host(shared_machines, platform):
    return shared_machines.host(platform)


@pytest.fixture
def tcg_guest(shared_machines, tcg_host):
    return shared_machines.guest(tcg_host)


@pytest.fixture
def emulated_guest(shared_machines, emulated_host):
    return shared_machines.guest(emulated_host)


@pytest.fixture
def cleanup():
    """cleanup(x) returns x, a host, guest or process, and stops it after the test."""
    with ExitStack() as stack:
        yield stack.enter_context


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    """Fail a test during which any kernel complained; show the logs of a failed one."""
    try:
        yield
        for vm in Vm.unchecked:
            if complaints := vm.take_kernel_complaints():
                pytest.fail(f"the kernel of {vm.name} complained:\n{complaints}", pytrace=False)
    except (Exception, pytest.fail.Exception):
        keep_log(item.nodeid, traceback.format_exc())
        for vm in Vm.unchecked:
            vm.take_kernel_complaints()
            keep_log(item.nodeid, f"--- {vm.name} ---\n{vm.console}\n{vm.qemu_log}\n")
            item.add_report_section("call", f"logs of {vm.name}", vm.own_logs())
        if machines := item.funcargs.get("shared_machines"):
            machines.stop_unresponsive()
        raise
    finally:
        Vm.unchecked[:] = [vm for vm in Vm.unchecked if vm.qemu.running]
