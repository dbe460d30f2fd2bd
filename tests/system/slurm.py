"""A Slurm cluster of one node, set up with the files in deploy/slurm."""

import re

from tests.doubles import wait_until
from tests.e2e.shipped import DEPLOY

_CONFIG = """\
ClusterName=test
SlurmctldHost=node0
SlurmUser=slurm
StateSaveLocation=/var/lib/slurm/slurmctld
SlurmdSpoolDir=/var/lib/slurm/slurmd
SlurmctldPidFile=/run/slurmctld.pid
SlurmdPidFile=/run/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SlurmdParameters=config_overrides
CommunicationParameters=NoInAddrAny,NoCtldInAddrAny
SelectType=select/cons_tres
GresTypes=gpu
NodeName=node0 CPUs=8 Gres=gpu:{gpus}
PartitionName=all Nodes=node0 Default=YES
"""
USER = "someone"


class Slurm:
    """Starts Slurm on a Node. `changes` replace shipped lines of slurm.conf, and None drops one."""

    def __init__(self, node, **changes):
        self.node = node
        gpus = node.machine.gpu_count
        shipped = re.findall(r"(?m)^(\w+)=(.*)", (DEPLOY / "slurm/slurm.conf").read_text())
        lines = [f"{key}={value}\n" for key, value in (dict(shipped) | changes).items() if value]
        node.write("/etc/slurm/slurm.conf", _CONFIG.format(gpus=gpus) + "".join(lines))
        node.write("/etc/slurm/gres.conf", f"Name=gpu File=/dev/gpu[0-{gpus - 1}]\n")
        # No cgroup is used. But the plugin for version 2 would refuse a host that has both.
        node.write("/etc/slurm/cgroup.conf", "CgroupPlugin=cgroup/v1\n")
        # srun listens at the node's address, and is answered at the one that it called from.
        node.write("/etc/hosts", "127.0.0.1 localhost node0\n")
        for name in ("health", "prolog"):
            script = (DEPLOY / f"slurm/{name}.sh").read_text()
            node.write(f"/etc/slurm/nvlink-{name}.sh", script, mode="755")
        node.sh(f"for gpu in $(seq 0 {gpus - 1}); do mknod /dev/gpu$gpu c 1 3; done")
        node.sh(f"useradd --create-home {USER}; systemctl start munge slurmctld slurmd")
        wait_until(lambda: self.state() == "idle", 60)

    def state(self):
        return self.node.run("sinfo", "--noheader", "--format=%T").stdout.strip()

    def reason(self):
        return self.node.sh("sinfo --noheader --list-reasons --format=%E")

    def as_user(self, script):
        return self.node.run("bash", "-c", f"cd && {script}", user=USER)

    def submit(self, arguments):
        """The id of a new batch job."""
        return self.node.sh(f"cd && sbatch --parsable {arguments}", user=USER)

    def job(self, number):
        """What `scontrol show job` says, by key."""
        return dict(re.findall(r"(\w+)=(\S*)", self.node.sh(f"scontrol show job {number}")))

    def outcome(self, number):
        """Wait for the end of a batch job, and return its exit status and its output."""
        wait_until(lambda: self.job(number)["JobState"] in ("COMPLETED", "FAILED"), 180)
        status = int(self.job(number)["ExitCode"].partition(":")[0])
        return status, self.as_user(f"cat slurm-{number}.out").stdout
