#!/usr/bin/env bash
# Builds stockcas, and runs two small sales on a memcached of its own: one through a Gate, on a
# shop's own table, and one on our tables, from seed to repair.
#
#   tools/demo.sh [STOCK.csv [SEED OPTION...]]
set -euo pipefail
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
stock=${1:-$root/tools/examples/stock.csv}
[[ -f $stock && -r $stock ]] || { echo "demo.sh: cannot read the stock file '$stock'" >&2 && exit 2; }

step() { printf '\n== %s\n' "$*"; }
stockctl() {
  echo "\$ stockctl $*"
  command stockctl "$@"
}

# A large file would flood the screen, so this keeps the first rows and any row with sales.
show_stock() { stockctl show | awk 'NR <= 12 || $NF != 0'; }

start_memcached() {
  "$root/tools/server.sh" memcached "$work" "$port" --memory-limit=1024 &
  memcached=$!
  until (: <>"/dev/tcp/127.0.0.1/$port") 2>/dev/null; do
    kill -0 "$memcached"
    sleep 0.05
  done
}
stop_memcached() {
  [[ -n ${memcached-} ]] || return 0
  kill "$memcached" || true
  wait "$memcached" || true
  memcached=
}

# shellcheck source=tools/packages.sh
source "$root/tools/packages.sh"
need_packages "${build_packages[@]}" memcached

step "Building in build/demo (a few minutes, the first time)"
build=$root/build/demo
# Most of the compile time goes to standard headers, so each target is built as one file.
[[ -f $build/build.ninja ]] || cmake -S "$root" -B "$build" -G Ninja --log-level=WARNING \
  -DCMAKE_UNITY_BUILD=ON -DCMAKE_UNITY_BUILD_BATCH_SIZE=0 >/dev/null
cmake --build "$build" --target stockctl flash_sale own_sql
PATH=$build/bin:$PATH

work=$(mktemp -d)
shop=()
trap 'kill "${shop[@]}" 2>/dev/null || true; stop_memcached; rm -rf "$work"' EXIT
port=$("$root/tools/server.sh" free-port)
unset "${!STOCKCTL_@}" # your own settings must not steer the demo
export STOCKCTL_CACHE=127.0.0.1:$port STOCKCTL_DB=$work/stock.db
start_memcached

step "A Gate: 4 processes sell 1,000 lamps through the shop's own transaction, with no seeding"
for _ in 1 2 3 4; do
  own_sql "$STOCKCTL_CACHE" "$work/shop.db" 1000 >>"$work/shop" &
  shop+=($!)
done
sleep 0.5
echo "Restarting memcached, which forgets everything"
stop_memcached
start_memcached
sleep 1
echo "Killing a process in the middle of a checkout"
kill -KILL "${shop[0]}"
wait "${shop[0]}" 2>/dev/null || true
for process in "${shop[@]:1}"; do wait "$process"; done
shop=()
cat "$work/shop"
grep -q '1000 orders, and 0 left' "$work/shop" || { echo "demo.sh: lamps were left unsold" >&2 && exit 1; }

step "An Inventory, on our own tables: seeding SQL and the cache"
stockctl seed "$stock" "${@:2}"

step "A flash sale from 4 processes: the cache admits, SQL decides"
flash_sale "$STOCKCTL_CACHE" "$STOCKCTL_DB"

step "One SKU is sold out exactly, and the others keep their stock"
show_stock

step "Auditing: the cache agrees with SQL"
stockctl audit

step "Restarting memcached, which forgets everything"
stop_memcached
start_memcached
code=0
stockctl audit >"$work/audit" 2>"$work/advice" || code=$?
sed -n '1,12p; 13,${$p}' "$work/audit"
cat "$work/advice"
((code == 1)) || { echo "demo.sh: the audit should have found the loss" >&2 && exit 1; }

step "Repairing the cache from SQL"
stockctl audit --repair | sed -n '1,12p; 13,${$p}'
show_stock
stockctl audit

step "Done. stockctl is in build/demo/bin; memcached and the database are being removed."
