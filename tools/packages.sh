# shellcheck shell=bash disable=SC2034
# Sourced by the scripts: the Debian and Ubuntu packages that each job needs, and how to get them.

build_packages=(g++ cmake ninja-build libmemcached-dev libsqlite3-dev libboost-program-options-dev
  libcsv-dev libcctz-dev libfmt-dev liburiparser-dev libutf8proc-dev nlohmann-json3-dev)
driver_packages=(libpq-dev libmariadb-dev libhiredis-dev)
server_packages=("${driver_packages[@]}" memcached postgresql mariadb-server redis-server)
test_packages=(doctest-dev librapidcheck-dev nutcracker openssl pgbouncer sqlite3 stunnel4)
# For docker/stand-ins.sh. The keyring lets Ubuntu verify Debian's packages too.
stand_in_packages=(debootstrap debian-archive-keyring)

# Installs those of the named packages that are missing, after saying which.
need_packages() {
  local package missing=() as_root=()
  if ! command -v dpkg-query >/dev/null; then
    echo "This is not Debian or Ubuntu, so nothing is installed. You need the equivalents of: $*" >&2
    return
  fi
  for package; do
    [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) == installed* ]] || missing+=("$package")
  done
  ((${#missing[@]})) || return 0
  if ((EUID != 0)); then
    as_root=(sudo)
    command -v sudo >/dev/null || {
      echo "Packages are missing. As root, run: apt-get install ${missing[*]}" >&2
      return 1
    }
  fi
  echo "Installing with ${as_root[*]:+sudo }apt-get: ${missing[*]}" >&2
  if [[ " ${missing[*]} " =~ \ (memcached|postgresql|mariadb-server|redis-server|nutcracker|pgbouncer)\  ]]; then
    echo "Debian starts the servers that it installs. Nothing here uses those; you can disable them." >&2
  fi
  "${as_root[@]}" apt-get update -qq
  "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${missing[@]}"
}

# Debian has no package of Oracle's MySQL, so this installs conda-forge's in build/mysql of the
# checkout that is named. It fails if that is needed and micromamba is missing.
need_mysql() {
  [[ ! -x $1/build/mysql/bin/mysqld ]] || return 0
  if ! command -v micromamba >/dev/null; then
    echo "Oracle's MySQL is missing. Install micromamba, or link build/mysql to a MySQL installation." >&2
    return 1
  fi
  echo "Installing with micromamba, in build/mysql: mysql-server" >&2
  micromamba create --yes --quiet --prefix "$1/build/mysql" --override-channels --channel conda-forge \
    mysql-server=9.6
}
