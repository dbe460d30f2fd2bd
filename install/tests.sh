# shellcheck shell=bash
# These functions install the tests' tools and run the tests. install-deps.sh --test loads them.
: "${checkout:?}" "${venv:?}" "${scratch:?}" "${manager?}"

# dnf puts Open MPI here, where nothing finds it until `module load mpi`.
readonly DNF_MPI=/usr/lib64/openmpi

enable_epel() {
    [[ $(rpm -E '%{?rhel}') ]] || return 0 # Fedora's own repositories have everything.
    rpm -q --quiet epel-release || (install_packages epel-release) ||
        fail "Prometheus and ShellCheck come from EPEL. Enable it, then run this again."
}

# Debian's package starts a server on every interface, and would adopt the unit and the config of
# one installed by hand. The tests need two programs from it, so it is unpacked, not installed.
unpack_from_apt() {
    local command=$1 package
    package=$(first_available "$command" prometheus)
    say "unpacking $command from the $package package into $venv/bin"
    (
        cd "$(mktemp -d -p "$scratch")" && apt-get download -qq "$package" &&
            dpkg-deb -x ./*.deb . && install "usr/bin/$command" "$venv/bin/"
    ) || fail "could not get $command. Fix the cause shown above, then run this again."
}

require_c_headers() {
    cc -E - <<<'#include <stdio.h>' &>/dev/null && return
    prepare_manager "the C library's headers"
    case $manager in
        apt) install_packages libc6-dev ;;
        dnf) install_packages glibc-devel ;;
    esac
}

require_test_tools() {
    local command missing PATH=$PATH:$venv/bin:$DNF_MPI/bin
    local tools=(cc git logrotate mpirun openssl shellcheck systemd-analyze tmux)
    if find_missing "${tools[@]}" prometheus promtool; then
        prepare_manager "${missing[@]}"
        for command in "${missing[@]}"; do
            case $manager:$command in
                apt:prometheus | apt:promtool) unpack_from_apt "$command" ;;
                dnf:prometheus | dnf:promtool) tools+=("$command") ;&
                dnf:shellcheck) enable_epel ;;
            esac
        done
        require_commands "${tools[@]}"
    fi
    require_c_headers
}

run_tests() {
    cd "$checkout" || exit
    if ! have mpirun; then
        PATH=$PATH:$DNF_MPI/bin
        export LD_LIBRARY_PATH=$DNF_MPI/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
    fi
    PATH=$venv/bin:$PATH exec pytest -n auto --maxprocesses 8 --dist worksteal "$@"
}
