"""The .deb, the archive and `--service`: installed, upgraded and removed under real systemd."""

import pytest

from nvlinkmon import __version__
from tests.doubles import wait_until
from tests.e2e.shipped import DEPLOY, DOCS

RELEASED = "6404012"
CONFIG = "/etc/nvlinkmon/nvlinkmon.yaml"
EDITED = 'listen: "127.0.0.1:9900"\n'
VERDICT = "/var/lib/nvlink-check/nvlink_check.prom"
UNITS = "nvlinkmon.service nvlink-check.timer"
UNINSTALL = "/opt/nvlinkmon/share/install/uninstall.sh"


def build(booted, option):
    """A package's bytes, built without root on a node that is then thrown away."""
    with booted(gpu_count=2) as builder:
        builder.copy_checkout("/src")
        builder.sh("chown -R nobody /src; apt-get install --yes binutils", network=True)
        path = builder.sh(f"/src/install-deps.sh {option}", user="nobody", network=True)
        return builder.run("cat", path, text=False, check=True).stdout


@pytest.fixture(scope="module")
def deb(booted):
    return build(booted, "--deb")


@pytest.fixture(scope="module")
def archive(booted):
    return build(booted, "--archive")


@pytest.fixture
def node(boot):
    return boot("h100_switch", gpu_count=2, traffic=None, cuda={"latency_seconds": 0})


def install_deb(node, deb, edit=None):
    """`edit` is a sed script for the control file. A question about a conffile would fail here."""
    node.write("/tmp/package.deb", deb)
    if edit:
        node.sh(f"""cd /tmp; dpkg-deb -R package.deb tree; sed -i '{edit}' tree/DEBIAN/control
            dpkg-deb -Znone --build tree package.deb; rm -r tree""")
    return node.run("dpkg", "--install", "/tmp/package.deb")


def succeeds(done):
    assert (done.returncode, done.stderr.count("nvlinkmon: ")) == (0, 0), done.stdout + done.stderr


def unpack(node, archive):
    node.run("tar", "-xzC", "/tmp", input=archive, text=False, check=True)
    return f"/tmp/nvlinkmon-{__version__}"


def assert_it_serves(node, port=9846):
    def metrics():
        return node.run("curl", "-s", f"127.0.0.1:{port}/metrics").stdout

    wait_until(lambda: "\nnvlinkmon_up 1" in metrics())
    assert f'version="{__version__}"' in metrics()
    assert 'id="nvlinkdown"' in node.sh(f"curl -s 127.0.0.1:{port}/docs/alerts.md")


def assert_it_is_whole(node):
    assert __version__ in node.sh("nvlink-bw --version", user="nobody")
    assert "verdict: pass" in node.sh("nvlink-bw check -b 1", user="nobody")
    node.sh("MPI4PY_RC_INITIALIZE=0 /opt/nvlinkmon/bin/python -c 'from mpi4py import MPI'")
    for folder in (DEPLOY, DOCS):
        listing = f"find -L /opt/nvlinkmon/share/{folder.name} -type f -readable -printf '%P\\n'"
        shipped = {str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file()}
        assert set(node.sh(listing, user="nobody").splitlines()) == shipped


def use(node):
    """Do what a site does: edit the config, and export both textfiles and an hourly verdict."""
    node.write(CONFIG, f"{EDITED}textfile: /var/lib/exporter/monitor.prom\n")
    drop_in = "[Service]\nReadWritePaths=/var/lib/exporter\n"
    node.write("/etc/systemd/system/nvlinkmon.service.d/site.conf", drop_in)
    node.sh(f"""mkdir -m 1777 /var/lib/exporter; ln -s {VERDICT} /var/lib/exporter/
        systemctl daemon-reload; systemctl restart nvlinkmon
        systemctl enable --now nvlink-check.timer; systemctl start nvlink-check.service""")
    wait_until(lambda: node.run("cat", "/var/lib/exporter/monitor.prom", VERDICT).returncode == 0)


def assert_the_site_is_kept(node):
    assert node.sh(f"head -1 {CONFIG}") == EDITED.strip()
    assert_it_serves(node, 9900)
    assert node.sh(f"systemctl is-enabled {UNITS}").split() == ["enabled"] * 2
    assert node.sh(f"systemctl is-active {UNITS}").split() == ["active"] * 2


def everything(node):
    """The machine's files, users and units, but for what dpkg, systemd and userdel keep."""
    files = node.sh("find /etc /opt /srv /usr /var -xdev").splitlines()
    own = ("/var/lib/dpkg", "/var/log/journal", "/var/log/dpkg.log", "/var/tmp", "/var/lib/systemd")
    found = {file for file in files if not file.startswith(own) and not file.endswith("-")}
    found |= set(node.sh("getent passwd; getent group").splitlines())
    found |= set(node.sh("systemctl list-units --all --no-legend 'nvlink*'").splitlines())
    return {name for name in found if "__pycache__" not in name or "nvlink" in name}


def assert_nothing_is_left(node, before):
    node.sh("rmdir /var/lib/exporter")
    # Any package would leave such a folder, but none may take one away.
    shared = ("/etc/sysusers.d", "/usr/local/lib/systemd", "/usr/local/lib/systemd/system")
    after = everything(node)
    assert (after - before - set(shared), before - after) == (set(), set())
    assert node.run("pgrep", "-f", "bin/nvlink").stdout == ""


def test_the_deb_installs_and_purges_clean(node, deb):
    node.sh("mv /opt /srv/; ln -s /srv/opt /opt")  # Sites do that, and dpkg must not undo it.
    before = everything(node)
    succeeds(install_deb(node, deb))
    assert_it_serves(node)
    assert_it_is_whole(node)
    assert node.run("systemctl", "is-enabled", "nvlink-check.timer").stdout == "disabled\n"
    use(node)
    assert node.sh("dpkg --verify nvlinkmon") == ""
    succeeds(node.run("dpkg", "--purge", "nvlinkmon"))
    assert_nothing_is_left(node, before)


def test_the_deb_upgrades_itself_and_comes_back_after_a_removal(node, deb):
    succeeds(install_deb(node, deb, edit="s/^Version: .*/Version: 0.1.9/"))
    use(node)
    main_pid = "systemctl show --property MainPID nvlinkmon"
    old = node.sh(main_pid)
    succeeds(install_deb(node, deb))
    assert node.sh(main_pid) != old
    assert_the_site_is_kept(node)

    succeeds(node.run("dpkg", "--remove", "nvlinkmon"))
    assert node.sh("find /var/lib/exporter /opt -mindepth 1") == ""
    succeeds(install_deb(node, deb))
    assert_the_site_is_kept(node)

    node.sh("systemctl disable --now nvlinkmon")
    succeeds(install_deb(node, deb))
    assert node.run("systemctl", "is-active", "nvlinkmon").stdout == "inactive\n"


def test_the_deb_takes_over_from_the_released_service(node, deb):
    before = everything(node)
    node.install_service(RELEASED)
    use(node)
    refused = install_deb(node, deb, edit="s/^Pre-Depends: .*/Pre-Depends: python3.99/")
    assert "python3.99" in refused.stderr
    assert "0.1.0" in node.sh("nvlinkmon --version")

    succeeds(install_deb(node, deb))
    assert_the_site_is_kept(node)
    assert_it_is_whole(node)
    assert __version__ in node.sh("/usr/local/bin/nvlinkmon --version")
    for unit in UNITS.split():
        assert "/usr/local" not in node.sh(f"systemctl show --property FragmentPath {unit}")
    assert node.sh("find /etc/systemd/system -name 'nvlink*' -xtype l") == ""
    owned = set(node.sh("dpkg --listfiles nvlinkmon").splitlines())
    assert set(node.sh("find /opt/nvlinkmon").splitlines()) <= owned
    assert node.sh("ls /opt") == "nvlinkmon"
    node.reboot()
    assert_the_site_is_kept(node)

    succeeds(node.run("dpkg", "--purge", "nvlinkmon"))
    assert_nothing_is_left(node, before)


def test_a_deb_that_fails_to_unpack_puts_the_released_service_back(node, deb):
    node.install_service(RELEASED)
    assert install_deb(node, deb[: len(deb) // 2]).returncode == 1
    node.sh("systemctl restart nvlinkmon")
    assert "0.1.0" in node.sh("nvlinkmon --version")
    assert node.sh("ls /opt") == "nvlinkmon"


def test_the_archive_installs_with_no_network_and_uninstalls_clean(node, archive):
    before = everything(node)
    folder = unpack(node, archive)
    node.sh(f"{folder}/install-deps.sh --service; rm -r {folder}")
    assert_it_serves(node)
    assert_it_is_whole(node)
    use(node)
    node.sh(f"{UNINSTALL} --purge")
    assert_nothing_is_left(node, before)


def test_the_archive_upgrades_the_released_service(node, archive):
    node.install_service(RELEASED)
    use(node)
    node.sh(f"{unpack(node, archive)}/install-deps.sh --service")
    assert_the_site_is_kept(node)
    assert_it_is_whole(node)


def test_a_checkout_installs_and_updates_with_no_network_and_no_hatchling(node, archive):
    wheels = f"{unpack(node, archive)}/wheels"
    assert "hatchling" not in node.sh(f"ls {wheels}")
    node.copy_checkout("/src")
    node.sh(f"PIP_NO_INDEX=1 PIP_FIND_LINKS={wheels} /src/install-deps.sh --service")
    assert_it_serves(node)
    node.sh("echo 'CHANGED = 7' >>/src/nvlinkmon/__init__.py; /src/install-deps.sh --service")
    assert node.sh("/opt/nvlinkmon/bin/python -c 'import nvlinkmon as n; print(n.CHANGED)'") == "7"
