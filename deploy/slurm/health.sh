#!/bin/bash
# Slurm's HealthCheckProgram. It drains a node on which a failure stands. See docs/guides/drain.md.
#
# Slurm acts on no exit status, and kills this after 60 s. It sets only SLURMD_NODENAME.
set -u
cd / || exit 0

export PATH=$PATH:/usr/local/bin:/usr/bin:/bin
set -a
# shellcheck source=/dev/null
[[ ! -r /etc/default/nvlink-slurm ]] || source /etc/default/nvlink-slurm
set +a
readonly node=${SLURMD_NODENAME:-${HOSTNAME%%.*}} mark='[nvlinkmon status]'

log() { logger --tag nvlink-health --priority "daemon.$1" -- "$2"; }

# This sets $service to `in`, `out`, or `waiting` if this script drained for want of a verdict.
ask_slurm() {
    local record
    if ! record=$(scontrol show node "$node" 2>&1); then
        log err "Slurm does not tell the state of $node: $record"
        exit 0
    fi
    service=in
    grep --quiet -E '^ *State=(\S*\+)?(DOWN|DRAIN|FAIL)' <<<"$record" || return 0
    service=out
    [[ $record != *" Reason=unknown: "*" $mark "* ]] || service=waiting
}

update() {
    local answer
    if answer=$(scontrol update "NodeName=$node" "$@" 2>&1); then
        log warning "$node now has $*"
    else
        log err "Slurm refused $*: $answer"
    fi
}

report=$(timeout --kill-after=2 10 nvlinkmon status 2>&1)
status=$?

# A broken Python exits with 1 too, so there has to be a finding.
if ((status == 1)) && failure=$(grep --max-count=1 ': FAIL ' <<<"$report"); then
    ask_slurm
    [[ $service == out ]] || update State=DRAIN "Reason=$failure $mark"
elif ((status != 0)); then
    log warning "no verdict (exit $status): $report"
    [[ ${STRICT_HEALTH:-} == yes ]] || exit 0
    unknown=$(grep --max-count=1 '^unknown: ' <<<"$report") || unknown="unknown: exit $status"
    ask_slurm
    [[ $service != in ]] || update State=DRAIN "Reason=$unknown $mark"
elif [[ ${STRICT_HEALTH:-} == yes ]]; then
    ask_slurm
    [[ $service != waiting ]] || update State=UNDRAIN
fi
exit 0
