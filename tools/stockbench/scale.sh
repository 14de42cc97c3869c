#!/usr/bin/env bash
# Times seed, audit and show on 100,000 and on 1,000,000 SKUs, with SQLite and a throwaway
# memcached. Prints the median of interleaved rounds, and the peak memory.
#
#   tools/stockbench/scale.sh [ROUNDS]
set -euo pipefail
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)

# shellcheck source=tools/packages.sh
source "$root/tools/packages.sh"
need_packages "${build_packages[@]}" "${driver_packages[@]}" memcached time jq datamash >&2
cmake -S "$root" -B "$root/build/bench" -G Ninja --log-level=WARNING \
  -DCMAKE_UNITY_BUILD=ON -DCMAKE_UNITY_BUILD_BATCH_SIZE=0 >/dev/null
cmake --build "$root/build/bench" --target stockctl stockbench >&2
PATH=$root/build/bench/bin:$PATH

work=$(mktemp -d)
port=$("$root/tools/server.sh" free-port)
"$root/tools/server.sh" memcached "$work" "$port" --memory-limit=2048 &
memcached=$!
trap 'kill "$memcached"; rm -rf "$work"' EXIT
cd "$work"
unset "${!STOCKCTL_@}"
export STOCKCTL_CACHE=127.0.0.1:$port

timed() { command time --append --output timings --format "$1 $skus %e %M" stockctl "$@" >/dev/null; }

for ((round = 1; round <= ${1-3}; round++)); do
  for skus in 100000 1000000; do
    { echo sku,quantity && seq --format 'SKU-%08.0f,100' "$skus" | shuf; } >stock.csv
    export STOCKCTL_DB=$round-$skus.db STOCKCTL_KEY_PREFIX=$round-$skus:
    timed seed stock.csv
    stockctl sell --order 1 SKU-00000001=1 >/dev/null # or there would be no movements to look for
    timed audit
    timed show
  done
  # One thread that finds its SKU sold out makes one round trip for each answer.
  stockbench --memcached "$STOCKCTL_CACHE" --schemes cas-loop --threads 1 --stock 0 --rounds 1 --json |
    jq --raw-output '"round-trips 1000000 \(1000000 / .answers_per_second) 0"' >>timings
done
printf 'command\tSKUs\tseconds\tpeak KB\n'
datamash --whitespace --sort --group 1,2 median 3 max 4 <timings
