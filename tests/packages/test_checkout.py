# SPDX-License-Identifier: GPL-2.0-or-later
"""A fresh clone of the last commit, in a path with a space."""

import re
from pathlib import Path

import pytest
import roots

from rig import images
from rig.arch import ARM64, NATIVE
from rig.options import DEFAULT_KERNEL
from rig.paths import BUILD, SOURCE, STORE
from rig.steps import RigError, run

pytestmark = pytest.mark.skipif(not (SOURCE / ".git").is_dir(), reason="this is no git clone")

DEMO_TIMEOUT = 3600


def _clone(target):
    # We are root, and the checkout may be a user's.
    server = "--upload-pack=git -c 'safe.directory=*' upload-pack"
    run("git", "clone", server, f"file://{SOURCE}", target)


def test_demo_as_an_ordinary_user_with_sudo():
    """The user's cache starts as a copy of ours, so this does not cover a first build."""
    images.for_host(ARM64, DEFAULT_KERNEL, [])
    images.for_guest(ARM64, DEFAULT_KERNEL, [], with_module=True)

    with roots.Root(roots.with_packages(roots.minimal(), ["sudo", "passwd", "python3"])) as root:
        home = root.path / "home/tester"
        root.run("useradd --create-home tester")
        root.write("/etc/sudoers.d/tester", "tester ALL=(ALL) NOPASSWD: ALL\n", mode=0o440)
        _clone(home / "my projects/virtio perf")
        (home / ".cache/virtio-perf").mkdir(parents=True)
        root.run("chown -R tester: /home/tester")
        seeds = {f"root-trixie-{NATIVE.debian}": Path("/"), "store": STORE, "build": BUILD}
        for name, seed in seeds.items():
            roots.overlay(root.stack, home / ".cache/virtio-perf" / name, [seed])
        run("mount", "--rbind", "/dev", root.path / "dev")

        script = "cd 'my projects/virtio perf' && ./dev demo --host emulated"
        output = root.run(["su", "--login", "tester", "-c", script], timeout=DEMO_TIMEOUT).stdout
        print(output)
        assert root.run("find /home/tester/my* ! -user tester").stdout == ""
    assert int(re.search(r"(\d+) +instructions:u", output)[1]) > 1_000_000_000
    assert re.search(r"9\d\.\d\d% +xz +liblzma", output)


def test_meson_install_gives_working_tools(tmp_path):
    checkout, prefix = tmp_path / "virtio perf", tmp_path / "my prefix"
    _clone(checkout)
    options = [f"--prefix={prefix}", "--buildtype=plain", "-Dtests=false"]
    run("meson", "setup", *options, "build", cwd=checkout)
    run("meson", "install", "-C", "build", cwd=checkout)
    run("rm", "-r", checkout)

    cli, broker = prefix / "bin/virtio-perf", prefix / "sbin/virtio-perf-broker"
    policy = prefix / "share/virtio-perf/policies/cache-studies.conf"
    assert "LLC-loads" in run(cli, "policy", "check", policy)
    with pytest.raises(RigError, match="no such domain"):
        run(cli, "libvirt", "disable", "--connect=test:///default", "absent")
    assert run(broker, "--version").startswith("virtio-perf-broker ")
    unit = prefix / "lib/systemd/system/virtio-perf-broker.service"
    assert f'ExecStart="{broker}"' in unit.read_text()
    assert (prefix / "share/man/man1/virtio-perf.1").exists()
