# SPDX-License-Identifier: GPL-2.0-or-later
"""virtio-perf libvirt, with Debian's own libvirt."""

import checks
import pytest
from libvirt_host import PACKAGED_QEMU, POLICY, SYSTEM_QEMU, Domain, running_libvirt, virsh

ADMINS_OWN = """
    <description>R&amp;D's café
      second line</description>
    <metadata><app:owner xmlns:app='urn:app' team='a&amp;b'>web</app:owner></metadata>
    <commandline xmlns='http://libvirt.org/schemas/domain/qemu/1.0'>
      <arg value='-d'/><arg value='guest_errors'/><env name='LANG' value='C'/>
    </commandline>
"""
# libvirt hands out a secret only on request. Our QEMU for the tests has no VNC, but a URL will do.
SECRET = """
    <disk type='network'>
      <source protocol='https' name='/cd.iso'>
        <host name='localhost'/><cookies><cookie name='session'>hunter2</cookie></cookies>
      </source>
      <target dev='vdc'/><readonly/>
    </disk>
"""


@pytest.fixture(scope="module")
def host():
    with running_libvirt(patched=False) as host:
        yield host


@pytest.fixture
def web(host):
    with Domain(host, "web") as domain:
        yield domain


def edit(domain, action, *options, **more):
    return domain.host.run(["virtio-perf", "libvirt", action, domain.name, *options], **more)


def test_an_enabled_domain_counts(host, web):
    web.define(more=ADMINS_OWN, pmu="")
    before = web.definition()
    assert POLICY in edit(web, "enable", "--policy", POLICY).stdout
    host.run(["virt-xml-validate", web.file_with(web.definition())])

    web.boot()
    checks.assert_counts(web)
    checks.assert_unprivileged_qemu_uses_the_broker(web)
    checks.assert_policy_is_enforced_and_reloads(web)

    assert "is running; shut it down" in edit(web, "disable").stdout
    assert web.definition() == before


def test_disable_gives_back_the_xml(host, web):
    web.define()
    before = web.definition()
    assert "does not have" in edit(web, "disable").stdout
    edit(web, "enable", "--policy", POLICY)
    uuid = web.virsh("domuuid").stdout.strip()
    host.run(["virtio-perf", "libvirt", "enable", uuid])
    assert web.definition().count("virtio-perf-pci") == 1
    assert POLICY not in web.definition()
    edit(web, "disable")
    assert web.definition() == before


@pytest.mark.parametrize("pmu", ["", "<pmu state='on'/>"])
def test_kvms_pmu_is_off_unless_it_is_kept(web, pmu):
    web.define(pmu=pmu)
    before = web.definition()
    edit(web, "enable")
    assert "<pmu state='off'/>" in web.definition()
    edit(web, "enable", "--keep-pmu")
    assert "<pmu state='on'/>" in web.definition()
    edit(web, "disable")
    assert web.definition() == before


def test_secrets_stay_and_are_not_printed(web):
    web.define(SECRET, more=ADMINS_OWN)
    assert "hunter2" not in web.virsh("dumpxml").stdout
    for action in ("enable", "disable"):
        shown = edit(web, action, "--dry-run").stdout
        assert "/cd.iso" in shown and "hunter2" not in shown
        edit(web, action)
        assert "hunter2" in web.definition()


def test_a_dry_run_shows_what_would_be_defined(host, web):
    web.define()
    before = web.definition()
    shown = edit(web, "enable", "--dry-run").stdout
    assert PACKAGED_QEMU in shown
    assert web.definition() == before

    edit(web, "enable")
    enabled = web.definition()
    assert "virtio-perf" not in edit(web, "disable", "--dry-run").stdout.replace(web.directory, "")
    virsh(host, "define", web.file_with(shown))
    assert web.definition() == enabled


def test_refusals_name_the_cause_and_change_nothing(host, web):
    assert "no such domain in qemu:///system" in edit(web, "enable", check=False).stderr
    web.define()
    before = web.definition()
    host.write("/tmp/bad.conf", "[events]\nalow = cycles\n")
    for option, cause in {
        "--policy=/tmp/missing.conf": "No such file",
        "--policy=/tmp/bad.conf": "bad.conf:2:",
        "--emulator=/missing": "install virtio-perf-qemu",
        f"--emulator={SYSTEM_QEMU}": "has no virtio-perf-pci",
        "--connect=qemu:///system?socket=/missing": "cannot connect to libvirt",
    }.items():
        refusal = edit(web, "enable", option, check=False)
        assert refusal.status == 1
        assert cause in refusal.stderr
    assert web.definition() == before
