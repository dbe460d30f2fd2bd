#!/bin/bash
# Slurm's Prolog. It checks a job's GPUs before the job starts. See docs/guides/drain.md.
#
# Slurm drains a node whose prolog fails, and requeues the job. So this fails only when the
# hardware did. Whatever else goes wrong is logged, and the job starts, unless STRICT_PROLOG=yes.
set -u
cd / || exit 0

[[ ${SLURM_JOB_GPUS:-} ]] || exit 0

# Slurm gives a prolog no PATH.
export PATH=$PATH:/usr/local/bin:/usr/bin:/bin
# Slurm's numbers are nvidia-smi's. CUDA may count in another order, and would hide the wrong GPUs.
unset CUDA_VISIBLE_DEVICES
config=/etc/nvlinkmon/nvlinkmon.yaml
[[ -r $config ]] && export NVLINKMON_CONFIG=$config
set -a
# shellcheck source=/dev/null
[[ ! -r /etc/default/nvlink-slurm ]] || source /etc/default/nvlink-slurm
set +a

log() {
    logger --tag nvlink-check --priority "daemon.$1" -- "job ${SLURM_JOB_ID:-?}: $2"
}

# Slurm's own reason would be "Prolog error". A node that is out of service keeps the one it has.
refuse_job() {
    local node=${SLURMD_NODENAME:-${HOSTNAME%%.*}} record
    if record=$(scontrol show node "$node"); then
        grep --quiet -E '^ *State=(\S*\+)?(DOWN|DRAIN|FAIL)' <<<"$record" && exit 1
        scontrol update "NodeName=$node" State=DRAIN "Reason=$1 [nvlink-bw check]" && exit 1
    fi
    log err "scontrol could not set the reason"
    exit 1
}

report=$(nvlink-bw check --headline --gpus "$SLURM_JOB_GPUS" --timeout 60 2>&1)
status=$?

# A broken Python exits with 1 too, so there has to be a finding.
if ((status == 1)) && failure=$(grep --max-count=1 ': FAIL ' <<<"$report"); then
    log err "$report"
    refuse_job "$failure"
elif ((status != 0)); then
    log warning "not checked (exit $status): $report"
    unknown=$(grep --max-count=1 '^unknown: ' <<<"$report") || unknown="unknown: exit $status"
    [[ ${STRICT_PROLOG:-} != yes ]] || refuse_job "$unknown"
elif grep --quiet '^WARN ' <<<"$report"; then
    log warning "$report"
fi
exit 0
