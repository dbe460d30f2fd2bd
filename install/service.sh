# shellcheck shell=bash
# These functions install and start the systemd service. install-deps.sh --service loads them.
# $stage is the folder that DESTDIR names, and is empty for a real installation.
: "${checkout:?}" "${venv:?}" "${stage?}" "${SERVICE_VENV:?}" "${wheels?}"

[[ ! -e $stage/usr/lib/systemd/system/nvlinkmon.service ]] ||
    fail "nvlinkmon came from a .deb. Upgrade it with a new one, or first run:" \
        "sudo apt-get remove nvlinkmon"

install_file() { as_owner install -D -m 644 "$checkout/deploy/$1" "$stage$2"; }

install_editable_file() {
    if [[ ! -e $stage$2 ]]; then
        install_file "$1" "$2"
    elif [[ $(<"$stage$2") != "$(<"$checkout/deploy/$1")" ]]; then
        say "$stage$2 differs from deploy/$1, and is kept as it is."
    fi
}

# Slurm may run a script from here at any time, so the new folder is filled before it is moved in.
install_shared_files() {
    local share=$venv/share
    as_owner rm -rf "$share.new" "$share.old"
    as_owner mkdir -p "$share" "$share.new/install"
    as_owner cp -r "$checkout"/{LICENSE,README.md,deploy,docs} "$share.new/"
    as_owner cp "$checkout"/install/{removal,uninstall}.sh "$share.new/install/"
    as_owner chmod -R go=rX "$share.new"
    as_owner mv "$share" "$share.old"
    as_owner mv "$share.new" "$share"
    as_owner rm -r "$share.old"
}

# Scripts and bytecode hold the path that they were installed at, not the one they will run from.
relocate_staged_venv() {
    local file text
    while read -r file; do
        text=$(<"$file")
        printf '%s\n' "${text//"$venv"/$SERVICE_VENV}" >"$file"
    done < <(grep -rlIF "$venv" "$venv/bin" "$venv/pyvenv.cfg")
    "$venv/bin/python" -m compileall -f -qq -s "$stage" -p / "$venv"
}

start_service() {
    as_root systemd-sysusers /etc/sysusers.d/nvlinkmon.conf
    as_root systemctl enable --quiet nvlinkmon.service
    if [[ $(systemctl is-system-running 2>/dev/null) == @(offline|unknown|) ]]; then
        say "systemd is not running here: the service is enabled, and starts at the next boot."
        return
    fi
    as_root systemctl daemon-reload
    as_root systemctl restart nvlinkmon.service ||
        fail "the service did not start. See the cause with: journalctl -u nvlinkmon -n 20"
    say "the service is running. See it with: systemctl status nvlinkmon"
}

install_service() {
    if [[ $wheels && -z $stage ]]; then
        have systemctl || fail "the service needs systemd. Leave out --service."
        have logrotate || say "warning: the log grows without limit until you install logrotate."
    elif [[ -z $stage ]]; then
        require_commands systemctl logrotate
    fi
    install_copy
    install_shared_files
    as_owner mkdir -p "$stage/usr/local/bin"
    as_owner ln -sf "$SERVICE_VENV"/bin/{nvlinkmon,nvlink-bw} "$stage/usr/local/bin/"
    local unit
    for unit in "$checkout"/deploy/systemd/*; do
        [[ $unit == *.@(service|timer) ]] || continue
        install_file "systemd/${unit##*/}" "/usr/local/lib/systemd/system/${unit##*/}"
    done
    install_file systemd/nvlinkmon.sysusers /etc/sysusers.d/nvlinkmon.conf
    install_editable_file nvlinkmon.yaml /etc/nvlinkmon/nvlinkmon.yaml
    install_editable_file nvlinkmon.logrotate /etc/logrotate.d/nvlinkmon
    install_editable_file prometheus/scrape.yaml /etc/nvlinkmon/prometheus-scrape.yaml
    if [[ $stage ]]; then
        relocate_staged_venv
        say "the files are staged in $stage."
    else
        start_service
    fi
}
