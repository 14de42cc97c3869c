#!/usr/bin/env bash
# Builds stockbench, and runs it against throwaway servers. With no options it runs every load,
# which takes about twelve minutes. Only the results go to standard output.
#
#   tools/stockbench/run.sh [STOCKBENCH OPTION...]
#
# STOCKBENCH names a binary to use instead of building one. The databases live under TMPDIR, which
# must be on a real disk for their commits to cost what they should.
set -euo pipefail
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)

# shellcheck source=tools/packages.sh
source "$root/tools/packages.sh"
need_packages "${build_packages[@]}" "${server_packages[@]}" pgbouncer >&2

if [[ -z ${STOCKBENCH-} ]]; then
  build=$root/build/bench
  echo "Building in build/bench" >&2
  cmake -S "$root" -B "$build" -G Ninja -DCMAKE_BUILD_TYPE=Release --log-level=WARNING \
    -DCMAKE_UNITY_BUILD=ON -DCMAKE_UNITY_BUILD_BATCH_SIZE=0 \
    -DSTOCKCAS_POSTGRES=ON -DSTOCKCAS_MYSQL=ON -DSTOCKCAS_REDIS=ON >/dev/null
  cmake --build "$build" --target stockbench >&2
  STOCKBENCH=$build/bin/stockbench
fi

for option; do
  case $option in -h | --help | --chart | --chart=* | --table | --table=*) exec "$STOCKBENCH" "$@" ;; esac
done

declare -A pid port
stop_servers() {
  ((${#pid[@]})) || return 0
  kill "${pid[@]}" 2>/dev/null || true
  wait "${pid[@]}" || true
}

# Starts a server, and waits until its port is open and its log says READY.
start() {
  local kind=$1 ready=$2 log=$work/$1.log give_up=$((SECONDS + 120))
  port[$kind]=$("$root/tools/server.sh" free-port)
  "$root/tools/server.sh" "$kind" "$work/$kind" "${port[$kind]}" "${@:3}" >"$log" 2>&1 &
  pid[$kind]=$!
  until (: <>"/dev/tcp/127.0.0.1/${port[$kind]}") 2>/dev/null && [[ $(<"$log") == *"$ready"* ]]; do
    if ! kill -0 "${pid[$kind]}" 2>/dev/null || ((SECONDS > give_up)); then
      echo "run.sh: $kind did not start:" >&2
      tail "$log" >&2
      exit 2
    fi
    sleep 0.1
  done
}

work=$(mktemp -d)
trap 'stop_servers; rm -rf "$work"' EXIT
chmod 711 "$work"
if [[ $(stat -f -c %T "$work") == tmpfs ]]; then
  echo "run.sh: $work is in memory, so commits will look free; set TMPDIR to a disk" >&2
fi

echo "Starting memcached, Redis, PostgreSQL, PgBouncer and MariaDB" >&2
start memcached '' --memory-limit=1024
start redis ''
start postgres 'ready to accept connections' -c lc_messages=C
start pgbouncer '' "${port[postgres]}" server_round_robin=0 # PgBouncer's own default
start mariadb 'ready for connections'

"$STOCKBENCH" --memcached "127.0.0.1:${port[memcached]}" \
  --redis "redis://127.0.0.1:${port[redis]}" \
  --postgres "postgresql://postgres@127.0.0.1:${port[postgres]}/postgres" \
  --pgbouncer "postgresql://postgres@127.0.0.1:${port[pgbouncer]}/postgres" \
  --mariadb "mysql://root@127.0.0.1:${port[mariadb]}/mysql" \
  --sqlite "$work/bench.db" "$@"
