#!/bin/bash
# This fills a folder with Debian, systemd and Slurm. After any change here, root.py makes a new one.
set -euo pipefail
root=$1 release=$2 mirror=$3
export DEBIAN_FRONTEND=noninteractive LC_ALL=C.UTF-8 PATH=/usr/sbin:/usr/bin:/sbin:/bin

debootstrap --variant=minbase --include=ca-certificates "$release" "$root" "$mirror"
# apt inside reaches the mirror as this computer does.
apt-config dump Acquire >"$root/etc/apt/apt.conf.d/50mirror"
cp /etc/ssl/certs/ca-certificates.crt "$root/etc/ssl/certs/"
mount -t proc -o ro proc "$root/proc"

# While this file exists, no package starts its service.
install /dev/stdin "$root/usr/sbin/policy-rc.d" <<<$'#!/bin/sh\nexit 101'
chroot "$root" apt-get update
chroot "$root" apt-get install --yes --no-install-recommends -o Dpkg::Options::=--force-unsafe-io \
    -o Dpkg::Use-Pty=0 systemd dbus curl logrotate procps python3-venv \
    slurmctld slurmd slurm-client munge libpmix-dev openmpi-bin
chroot "$root" apt-get clean
rm "$root/usr/sbin/policy-rc.d"

chroot "$root" systemctl disable munge slurmctld slurmd
# The kernel is this computer's, so no unit may set it up. Debian's timers would disturb a test.
chroot "$root" systemctl mask \
    systemd-{sysctl,modules-load,binfmt,random-seed,pstore}.service console-getty.service \
    sys-kernel-{debug,tracing,config}.mount dev-hugepages.mount sys-fs-fuse-connections.mount \
    proc-sys-fs-binfmt_misc.{automount,mount} systemd-journald-audit.socket \
    {apt-daily,apt-daily-upgrade,dpkg-db-backup,e2scrub_all,fstrim,logrotate}.timer
echo node0 >"$root/etc/hostname"
printf '127.0.0.1 localhost\n127.0.0.2 node0\n' >"$root/etc/hosts"
