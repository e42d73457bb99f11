#!/usr/bin/env bash
# Runs test_remote_programs.py with real adb, adbd, sshd and qemu: remote.sh FOLDER PYTHON [PYTEST ARGUMENTS]
#
# It needs Debian 12 and user namespaces, and no privileges: the packages are only unpacked, in FOLDER.
# adbd listens on every interface and on vsock, with no authentication. So everything runs in a network of its
# own that has only loopback, with vsock denied, as a made-up user, and ends with the tests.
set -euo pipefail
cd "$(dirname "$0")/../.."

folder=$(realpath --canonicalize-missing "$1")
python=$2
shift 2

set_up() {
    local state=$folder/apt package mirror
    local apt=(
        apt-get --quiet --quiet -o Dir::State::Lists="$state/lists" -o Dir::Cache="$state"
        -o Dir::Etc::SourceList="$state/sources.list" -o Dir::Etc::SourceParts=/dev/null -o Debug::NoLocking=1
    )
    mkdir -p "$state/lists/partial" "$state/archives/partial"
    # adbd is in the backports, which the system's own mirror has too.
    mirror=$(apt-get indextargets --no-release-info --format '$(REPO_URI)' 'Release: bookworm' | sed -n 1p)
    printf 'deb %s %s main\n' "$mirror" bookworm "$mirror" bookworm-updates "$mirror" bookworm-backports > "$state/sources.list"
    "${apt[@]}" update
    "${apt[@]}" install --download-only --no-install-recommends --target-release bookworm-backports adb adbd
    "${apt[@]}" install --download-only --no-install-recommends \
        openssh-server openssh-client qemu-user-static libc6-arm64-cross libc6-armhf-cross iproute2 --reinstall
    for package in "$state"/archives/*.deb; do dpkg-deb --extract "$package" "$folder/root"; done
    rm -r "$state"
    touch "$folder/ready"
}

[[ $folder/ready -nt tests/platforms/remote.sh ]] || set_up
mkdir -p "$folder/home"
echo "tester:x:1000:1000::$folder/home:/bin/sh" > "$folder/passwd"
export NNAPI_REMOTE_ROOT=$folder/root HOME=$folder/home PATH=$PATH:$folder/root/bin:$folder/root/usr/bin
exec unshare --map-root-user --net --mount --pid --fork --kill-child --mount-proc \
    sh -c 'ip link set lo up && mount --bind "$0" /etc/passwd && exec unshare --map-user=1000 --map-group=1000 "$@"' \
    "$folder/passwd" "$python" tests/platforms/deny_vsock.py \
    "$python" -m pytest -m optin tests/platforms/test_remote_programs.py "$@"
