#!/bin/bash
# This runs as process 1 of new namespaces. It lays a throwaway layer over the Debian root, moves
# into it, and becomes systemd. No mount here is seen outside.
set -euo pipefail
debian=$1 scratch=$2 doubles_state=$3 dropped=$4
root=$scratch/root
export PATH=/usr/sbin:/usr/bin:/sbin:/bin

ip link set lo up
# Slurm resolves names with AI_ADDRCONFIG, for which 127.0.0.1 does not count.
ip address add 127.0.0.2/8 dev lo

mkdir -p "$scratch"/{changes,work,root}
mount -t overlay overlay -o "lowerdir=$debian,upperdir=$scratch/changes,workdir=$scratch/work" "$root"
cd "$root"
mount -t proc proc proc
mount --bind -o ro proc/sys proc/sys
mount -t sysfs -o ro sysfs sys
mount -t cgroup2 cgroup2 sys/fs/cgroup
mount -t tmpfs -o mode=755 tmpfs run
mount -t tmpfs -o mode=755 tmpfs dev

mkdir dev/pts
mount -t devpts -o newinstance,ptmxmode=666 devpts dev/pts
ln -s pts/ptmx dev/ptmx
cp --archive /dev/{null,zero,full,random,urandom,tty} dev/
touch dev/doubles
mount --bind "$doubles_state" dev/doubles
cat /proc/sys/kernel/random/uuid >run/boot_id
mount --bind run/boot_id proc/sys/kernel/random/boot_id

pivot_root . mnt
umount --lazy /mnt
mount --make-rshared /
exec setpriv --bounding-set "$dropped" env --ignore-environment container=other /lib/systemd/systemd
