# shellcheck shell=bash
# These functions install system packages with apt-get or dnf. install-deps.sh loads them.

# The package that brings a command, where its name differs. dnf can find one by a file's path.
declare -rA APT_PACKAGE=(
    [ar]=binutils [cc]=gcc [mpirun]=openmpi-bin [systemctl]=systemd [systemd-analyze]=systemd
)
declare -rA DNF_PACKAGE=(
    [cc]=gcc [git]=git-core [mpirun]=openmpi [shellcheck]=ShellCheck
    [systemctl]=systemd [systemd-analyze]=systemd
    [prometheus]=/usr/bin/prometheus [promtool]=/usr/bin/promtool
)
manager=

as_root() {
    if [[ $(id -u) == 0 ]]; then
        "$@"
    elif have sudo; then
        sudo "$@"
    else
        fail "this command needs root, and there is no sudo: $*"
    fi
}

# This sets $manager and updates its lists, the first time that something is missing.
prepare_manager() {
    local needed=$*
    [[ -z ${stage-} ]] || fail "this machine lacks $needed." \
        "With DESTDIR set, no system package is installed, so install it first."
    [[ -z $manager ]] || return 0
    if have apt-get; then
        manager=apt
        # One broken third-party repository fails the update, but not the install after it.
        as_root apt-get update -qq || say "warning: apt-get update failed. Its old lists are used."
    elif have dnf; then
        manager=dnf
    else
        fail "this machine lacks $needed, and has neither apt-get nor dnf." \
            "Follow the manual steps in docs/reference/install.md."
    fi
}

# This prints the first of these packages that the repositories have, or else the last.
first_available() {
    local package
    for package; do
        case $manager in
            apt) [[ $(apt-cache show "$package" 2>/dev/null) ]] && break ;;
            dnf) dnf -q info "$package" &>/dev/null && break ;;
        esac
    done
    echo "$package"
}

install_packages() {
    say "installing $*"
    case $manager in
        apt)
            # Without NEEDRESTART_SUSPEND, Ubuntu would restart other services afterwards.
            as_root env DEBIAN_FRONTEND=noninteractive NEEDRESTART_SUSPEND=1 \
                apt-get install -y -qq --no-install-recommends "$@"
            ;;
        dnf) as_root dnf install -y -q --setopt=install_weak_deps=False "$@" ;;
    esac || fail "could not install $*. Fix the cause shown above, then run this again."
}

# This sets $missing to those of the commands that are not on PATH, and fails if there is none.
find_missing() {
    local command
    missing=()
    for command; do
        have "$command" || missing+=("$command")
    done
    ((${#missing[@]}))
}

require_commands() {
    local command missing packages=()
    find_missing "$@" || return 0
    prepare_manager "${missing[@]}"
    for command in "${missing[@]}"; do
        case $manager in
            apt) packages+=("${APT_PACKAGE[$command]:-$command}") ;;
            dnf) packages+=("${DNF_PACKAGE[$command]:-$command}") ;;
        esac
    done
    install_packages "${packages[@]}"
}
