#!/bin/bash
# Follows the README on a minimal Debian 12 with no compiler and no CUDA, as an ordinary user, on the last commit.
# It needs root, debootstrap and a Debian mirror, and takes most of an hour on two cores.
# Usage: tests/packaging/fresh_debian.sh NEW_FOLDER [MIRROR]
set -euo pipefail

root=$(realpath -m "${1:?name a folder for the system}")
[[ ! -e $root ]] || { echo "$root exists already."; exit 2; }
debootstrap --variant=minbase bookworm "$root" "${2:-http://deb.debian.org/debian}" >/dev/null
printf '#!/bin/sh\nexit 101\n' | install /dev/stdin "$root/usr/sbin/policy-rc.d"  # No package starts a service.
chroot "$root" useradd --create-home user
git -C "$(dirname "$0")/../.." archive --prefix=home/user/weft/ HEAD | tar -x -C "$root"
chroot "$root" chown -R user: /home/user

# inside USER COMMAND. The mounts end with the command.
inside() {
  unshare --mount sh -c 'mount -t proc proc "$0/proc" && mount --rbind /dev "$0/dev" && mount --rbind /sys "$0/sys" &&
    exec chroot "$0" su --login "$1" --command "cd /home/user/weft && $2"' "$root" "$@"
}

echo "== Without sudo, it prints the command for an administrator"
if advice=$(inside user './build.sh run' 2>&1); then exit 1; fi
grep 'apt-get update && apt-get install' <<<"$advice"

echo "== With sudo, it installs, builds, tunes, verifies and exports"
inside root 'apt-get install -qq --no-install-recommends sudo >/dev/null'
echo 'user ALL=(ALL) NOPASSWD: ALL' >"$root/etc/sudoers.d/user"
time inside user './build.sh run'

echo "== The tests pass"
time inside user './build.sh test'
