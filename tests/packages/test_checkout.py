# SPDX-License-Identifier: GPL-2.0-or-later
"""A fresh clone of the last commit, in a path with a space."""

import re
from pathlib import Path

import pytest
import reader
import roots

from rig import images
from rig.arch import ARM64, NATIVE
from rig.options import DEFAULT_KERNEL
from rig.paths import BUILD, SOURCE, STORE
from rig.steps import RigError, run
from tests.system.manual import printed_count

pytestmark = pytest.mark.skipif(not (SOURCE / ".git").is_dir(), reason="this is no git clone")

CHECKOUT = "my projects/virtio perf"
TIMEOUT = 3600


def _clone(target):
    # We are root, and the checkout may be a user's.
    server = "--upload-pack=git -c 'safe.directory=*' upload-pack"
    run("git", "clone", server, f"file://{SOURCE}", target)


def test_readme_as_an_ordinary_user_with_sudo(debs):
    """The user's cache starts as a copy of ours, so this does not cover a first build."""
    images.for_host(ARM64, DEFAULT_KERNEL, [])
    images.for_guest(ARM64, DEFAULT_KERNEL, [], with_module=True)

    with roots.Root(reader.add_to(roots.minimal(), "passwd", "python3")) as root:
        home = root.path / reader.HOME[1:]
        _clone(home / CHECKOUT)
        (home / ".cache/virtio-perf").mkdir(parents=True)
        root.run(["chown", "-R", f"{reader.USER}:", reader.HOME])
        seeds = {f"root-trixie-{NATIVE.debian}": Path("/"), "store": STORE, "build": BUILD}
        for name, seed in seeds.items():
            roots.overlay(root.stack, home / ".cache/virtio-perf" / name, [seed])
        run("mount", "--rbind", "/dev", root.path / "dev")

        # The root has no /sys, so the demo sees no PMU and takes the emulated host.
        demo, tests = reader.README.commands("virtio-perf")[0].splitlines()
        assert tests.startswith("./dev test ")
        options = {"directory": CHECKOUT, "timeout": TIMEOUT}
        output = reader.type_in(root, demo, **options)
        tried = reader.follow(root, reader.README, "Using it", **options)
        built = reader.follow(root, reader.OPERATOR_GUIDE, "Build the packages", **options)
        print(output, tried, built)
        assert root.run(f"find {reader.HOME}/my* ! -user {reader.USER}").stdout == ""
        assert {deb.name for deb in home.glob(f"{CHECKOUT}/out/*.deb")} == {
            deb.name for deb in debs.values()
        }
    assert printed_count(tried, "instructions") > 1_000_000_000
    assert re.search(r"guest1 +ready", tried)
    assert re.search(r"guest0.* sched_switch", tried)
    assert int(re.search(r"(\d+) +instructions:u", output)[1]) > 1_000_000_000
    assert re.search(r"9\d\.\d\d% +xz +liblzma", output)


def test_meson_install_gives_working_tools(tmp_path):
    checkout, prefix = tmp_path / "virtio perf", tmp_path / "my prefix"
    _clone(checkout)
    options = [f"--prefix={prefix}", "--buildtype=plain", "-Dtests=false", "-Dolder_gcc=true"]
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
