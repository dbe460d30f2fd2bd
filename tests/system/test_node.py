"""What the other system tests take for granted."""

BOOT_ID = "cat /proc/sys/kernel/random/boot_id"


def test_a_node_boots_cleanly_and_cannot_change_the_kernel(boot):
    node = boot()
    assert node.sh("systemctl --failed --no-legend") == ""
    assert node.run("test", "-w", "/proc/sys/kernel/core_pattern").returncode == 1
    assert node.sh("ls /sys/class/net") == "lo"


def test_a_file_outlives_a_reboot_and_reaches_no_other_node(boot):
    node = boot()
    node.write("/etc/mark", "kept")
    before = node.sh(BOOT_ID)
    node.reboot()
    assert node.sh(BOOT_ID) != before
    assert node.sh("cat /etc/mark", user="nobody") == "kept"
    assert boot().run("test", "-e", "/etc/mark").returncode == 1


def test_the_installed_service_sees_the_doubles(boot):
    node = boot(gpu_count=2)
    node.install_service()
    assert node.sh("systemctl is-active nvlinkmon") == "active"
    node.machine.gpus[1].links[7].state = "inactive"
    health = node.run("nvlinkmon", "health")
    assert health.returncode == 1, health.stdout + health.stderr
    assert "link_down" in health.stdout
