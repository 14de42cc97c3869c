#!/usr/bin/env bash
# Builds stand-ins for the official images from Debian's packages, for a machine that cannot reach a
# registry. Each is tagged stockcas-stand-in:NAME, so that none is mistaken for the real thing.
#
#   docker/stand-ins.sh [--mirror URL] [NAME...]
#
#   debian-12, debian-13                  minimal systems, for the Dockerfile's BASE argument
#   memcached, redis, postgres, mariadb   Debian 12's servers, as compose.yaml uses them (the default)
#
# The mirror defaults to the Debian one that this machine's apt uses. An image that exists is kept;
# remove it with `docker rmi` to have it built again.
set -euo pipefail
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
# shellcheck source=tools/packages.sh
source "$root/tools/packages.sh"

refuse() {
  echo "stand-ins.sh: $1" >&2
  exit 2
}

# Runs a command, and shows its output only if it fails.
quietly() {
  local output
  output=$("$@" 2>&1) || { echo "$output" >&2 && return 1; }
}

# import_debian TAG SUITE
import_debian() (
  need_packages "${stand_in_packages[@]}"
  # If apt has no Debian mirror, as on Ubuntu, debootstrap uses its own default.
  # shellcheck disable=SC2016
  : "${mirror:=$(apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' | sed -n 1p)}"
  as_root=()
  ((EUID == 0)) || as_root=(sudo)
  # /tmp is often mounted without device files, which debootstrap needs.
  work=$(mktemp -d -p /var/tmp)
  trap '"${as_root[@]}" rm -rf --one-file-system "$work"' EXIT
  quietly "${as_root[@]}" debootstrap --variant=minbase "$2" "$work/root" ${mirror:+"$mirror"}
  # As in the official images, installing a server does not start it.
  printf '#!/bin/sh\nexit 101\n' >"$work/policy-rc.d"
  "${as_root[@]}" install "$work/policy-rc.d" "$work/root/usr/sbin"
  "${as_root[@]}" tar -C "$work/root" -cf "$work/root.tar" --exclude='./var/cache/apt/*.deb' \
    --exclude='./var/cache/apt/*.bin' --exclude='./var/lib/apt/lists/*_*' .
  quietly docker import --change 'CMD ["bash"]' "$work/root.tar" "$1"
)

# build_server TAG PACKAGES, with the last lines of its Dockerfile on standard input.
build_server() {
  build debian-12 </dev/null
  quietly docker build --force-rm --tag "$1" - <<END
FROM stockcas-stand-in:debian-12
RUN apt-get update && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends $2 \
  && apt-get clean && rm -rf /var/lib/apt/lists/*
$(cat)
END
}

# As in the official images, the databases keep their files in volumes, which are faster than the
# container's own file system.
build() {
  local tag=stockcas-stand-in:$1
  if docker image inspect "$tag" &>/dev/null; then return; fi
  echo "Building $tag from Debian's packages" >&2
  case $1 in
    debian-12) import_debian "$tag" bookworm ;;
    debian-13) import_debian "$tag" trixie ;;
    memcached) build_server "$tag" 'memcached netcat-openbsd' <<<'USER memcache' ;;
    redis) build_server "$tag" redis-server <<<'USER redis' ;;
    postgres)
      build_server "$tag" postgresql-15 <<'END'
ENV PATH=/usr/lib/postgresql/15/bin:/usr/bin:/bin PGDATA=/var/lib/postgresql/data
USER postgres
RUN initdb --auth=trust --encoding=UTF8 --locale=C.UTF-8 --no-sync \
  && echo 'host all all all trust' >>"$PGDATA/pg_hba.conf"
VOLUME $PGDATA
CMD ["postgres", "-h", "*"]
END
      ;;
    mariadb)
      build_server "$tag" mariadb-server <<'END'
RUN printf 'CREATE USER IF NOT EXISTS root;\nGRANT ALL ON *.* TO root WITH GRANT OPTION;\n' >/etc/mysql/root.sql \
  && install -d -o mysql /run/mysqld
USER mysql
VOLUME /var/lib/mysql
CMD ["mariadbd", "--bind-address=0.0.0.0", "--skip-name-resolve", "--init-file=/etc/mysql/root.sql"]
END
      ;;
  esac
}

mirror=
if [[ ${1-} == --mirror ]]; then
  [[ ${2-} ]] || refuse "--mirror needs a URL"
  mirror=$2
  shift 2
fi
(($#)) || set -- memcached redis postgres mariadb
for name; do
  [[ $name =~ ^(debian-1[23]|memcached|redis|postgres|mariadb)$ ]] ||
    refuse "there is no '$name': choose from debian-12, debian-13, memcached, redis, postgres and mariadb"
done
docker info &>/dev/null || refuse "no Docker engine answers"
for name; do build "$name"; done
