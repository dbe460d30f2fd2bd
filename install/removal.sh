# shellcheck shell=bash
# These functions take the service off a machine, for uninstall.sh and for the .deb's scripts.
# $stage is the folder that DESTDIR names, and is empty for a real installation.

readonly UNITS=(nvlink-check.timer nvlink-check.service nvlinkmon.service)
readonly SCRIPT_UNITS=/usr/local/lib/systemd/system

systemd_runs() { [[ -z ${stage-} && -d /run/systemd/system ]]; }

# node_exporter would serve a textfile for ever, and reports a dangling link as an error.
remove_textfiles() {
    local textfile
    textfile=$("${stage-}/opt/nvlinkmon/bin/python" -I -c 'import pathlib, sys
from nvlinkmon.config import read_config
print(read_config(pathlib.Path(sys.argv[1])).textfile or "")' \
        "${stage-}/etc/nvlinkmon/nvlinkmon.yaml" 2>/dev/null) ||
        echo "nvlinkmon: the config was not read. If it names a textfile, remove that file." >&2
    [[ ! -f ${stage-}$textfile ]] || rm "${stage-}$textfile"
    rm -rf "${stage-}"/var/{lib,cache}/nvlink-check
    # Each site has its own folder for textfiles. Some of these places may be absent.
    find -H "${stage-}"/{etc,opt,run,srv,usr/local,var,var/lib} -xdev -maxdepth 4 \
        -lname '*/nvlink-check/nvlink_check.prom' -delete 2>/dev/null || true
}

stop_service() {
    local unit
    if systemd_runs; then
        for unit in "${UNITS[@]}"; do
            [[ $(systemctl show --property LoadState --value "$unit") != not-found ]] || continue
            systemctl stop "$unit"
            ! systemctl is-failed --quiet "$unit" || systemctl reset-failed "$unit"
        done
    fi
    remove_textfiles
}

disable_units() {
    local unit
    for unit in "${UNITS[@]}"; do
        rm -f "${stage-}"/etc/systemd/system/*.wants/"$unit"
    done
}

# `install-deps.sh --service` writes these files. They would shadow those of the .deb.
remove_script_units() {
    rm -f "${UNITS[@]/#/"${stage-}$SCRIPT_UNITS/"}" "${stage-}/etc/sysusers.d/nvlinkmon.conf"
}

remove_program() {
    local link
    for link in "${stage-}"/usr/local/bin/{nvlinkmon,nvlink-bw}; do
        [[ $(readlink "$link") != /opt/nvlinkmon/* ]] || rm "$link"
    done
    rm -rf "${stage-}/opt/nvlinkmon"
    ! systemd_runs || systemctl daemon-reload
}

purge_settings_and_data() {
    local unit
    for unit in "${UNITS[@]}"; do
        rm -rf "${stage-}/etc/systemd/system/$unit"{,.d}
    done
    rm -rf "${stage-}"/{etc,etc/logrotate.d,var/lib,var/log}/nvlinkmon
    # A user that comes from a directory service is not ours to delete.
    if [[ -z ${stage-} ]] && grep -q '^nvlinkmon:' /etc/passwd; then
        userdel nvlinkmon || echo "nvlinkmon: the user nvlinkmon stays. Remove it by hand." >&2
    fi
    ! systemd_runs || systemctl daemon-reload
}
