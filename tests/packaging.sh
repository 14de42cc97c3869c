#!/usr/bin/env bash
# Builds the project in tests/consumer, outside the checkout, in each way that a user can get
# stockcas, and sells through a gate with each result. FetchContent takes the last commit.
#
# Nothing is optimised, and the whole library is compiled only twice: once static, by Clang, and
# once shared, by the default compiler.
set -euo pipefail
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)

# shellcheck source=tools/packages.sh
source "$root/tools/packages.sh"
need_packages "${build_packages[@]}" "${driver_packages[@]}" memcached clang git pkg-config dpkg-dev file

work=$(mktemp -d)
port=$("$root/tools/server.sh" free-port)
"$root/tools/server.sh" memcached "$work" "$port" &
memcached=$!
trap 'kill "$memcached"; rm -rf "$work"' EXIT
cp -r "$root/tests/consumer" "$work"
cd "$work"

quietly() { "$@" >log 2>&1 || { cat log && return 1; }; }
configure() {
  quietly cmake -G Ninja -S "$1" -B "$2" -DCMAKE_UNITY_BUILD=ON -DCMAKE_UNITY_BUILD_BATCH_SIZE=0 "${@:3}"
}
sale() {
  "$1/admit" "127.0.0.1:$port"
  if [[ $1 == counter-only ]]; then
    if ldd "$1/admit" | grep -E 'sqlite|libpq|mariadb|hiredis'; then return 1; fi
  else
    "$1/sell" "127.0.0.1:$port" "$1/stock.db"
  fi
  echo "ok: $1"
}
consume() {
  configure consumer "$@"
  quietly cmake --build "$1"
  sale "$1"
}
consume_by_pkg_config() {
  mkdir "$1"
  local -x PKG_CONFIG_PATH
  PKG_CONFIG_PATH=$(find "$2" -name pkgconfig)
  local cxx=(c++ -std=c++20 "-Wl,-rpath,${PKG_CONFIG_PATH%/*}")
  pkg-config --cflags --libs stockcas-counter | xargs "${cxx[@]}" consumer/admit.cpp -o "$1/admit"
  pkg-config --cflags --libs stockcas | xargs "${cxx[@]}" consumer/sell.cpp -lsqlite3 -o "$1/sell"
  sale "$1"
}

# The static libraries that FetchContent builds are also the ones that get installed.
consume FetchContent -DGIT_URL="file://$root" -DGIT_TAG="$(git -C "$root" rev-parse HEAD)" \
  -DCMAKE_CXX_COMPILER=clang++ -DCMAKE_CXX_FLAGS='-Wall -Wextra -Werror' -DSTOCKCAS_INSTALL=ON
quietly cmake --install FetchContent --prefix "$work/prefix"
consume find_package-static -DCMAKE_PREFIX_PATH="$work/prefix"
consume_by_pkg_config pkg-config-static "$work/prefix"

# The target `package` would also build the tools that the .deb leaves out.
configure "$root" shared -DCMAKE_BUILD_TYPE=None -DBUILD_SHARED_LIBS=ON
quietly cmake --build shared --target stockctl
quietly cpack --config shared/CPackConfig.cmake
dpkg-deb --extract stockcas_*.deb deb
consume find_package-shared-deb -DCMAKE_PREFIX_PATH="$work/deb/usr"
consume_by_pkg_config pkg-config-shared-deb "$work/deb/usr"
deb/usr/bin/stockctl seed CHAIR=1 --cache "127.0.0.1:$port" --db deb/stock.db >/dev/null
deb/usr/bin/stockctl sell --order 1 CHAIR=1 --cache "127.0.0.1:$port" --db deb/stock.db

consume counter-only -DSOURCES="$root" -DSTOCKCAS_SQL=OFF -DSTOCKCAS_REDIS=OFF -DCMAKE_CXX_COMPILER=clang++
