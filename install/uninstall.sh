#!/usr/bin/env bash
# This script undoes `install-deps.sh --service`. See docs/reference/service.md.
set -euo pipefail
PATH=$PATH:/usr/sbin

usage() {
    cat <<'END'
Usage: uninstall.sh [--purge]

This script stops the service and the hourly check, and removes the commands, the units
and the textfiles. With DESTDIR set, it only removes files in that folder.

  --purge     Also remove the config, the logs, the memory and the user nvlinkmon.
  -h, --help  Show this text.
END
}

say() { printf 'uninstall: %s\n' "$*" >&2; }
fail() { say "error: $*"; exit 3; }

case $* in
    '' | --purge) ;;
    -h | --help) usage; exit ;;
    *) say "error: $* is not understood. The only option is --purge."; exit 2 ;;
esac
stage=$(realpath -m "${DESTDIR:-/}")
stage=${stage%/}
# shellcheck source=install/removal.sh
source "$(dirname "$(realpath "${BASH_SOURCE[0]}")")/removal.sh"

[[ ! -e $stage/usr/lib/systemd/system/nvlinkmon.service ]] ||
    fail "nvlinkmon came from a .deb. Remove it with: sudo apt-get purge nvlinkmon"
[[ $stage || $(id -u) == 0 ]] || fail "this needs root. Run it with sudo."

[[ ! -e $stage/opt/nvlinkmon ]] || stop_service
disable_units
remove_script_units
remove_program
if (($#)); then
    purge_settings_and_data
    say "nvlinkmon is removed, with its config, logs and memory."
else
    say "nvlinkmon is removed. /etc/nvlinkmon, /var/log/nvlinkmon and /var/lib/nvlinkmon stay."
fi
