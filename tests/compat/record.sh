#!/usr/bin/env bash
# Records the files in 1.0/ or 1.1/ by running that release (commit fbdb179 or ea0a85b) against
# real servers.
#
#   tests/compat/record.sh STOCKCTL_OF_THE_RELEASE
#
#   DATABASE.sql, DATABASE-own-table.sql   dumps of the shop that `run_sale` leaves
#   cells.tsv                              the same shop in four caches: server, key and value
#   stockctl.txt                           1.1 only: its "$ " lines are run, and the answers rewritten
#
# Run it only to add to what is covered. A later release must pass with the files as they are.
# It needs the test servers, their dump programs, and sqlite3.
set -euo pipefail
here=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
server=$here/../../tools/server.sh
stockctl=$(realpath "${1:?usage: record.sh STOCKCTL_OF_THE_RELEASE}")
release=$("$stockctl" --version | grep -oP '1\.[01](?=\.0$)') || { echo "record.sh: $1 is not release 1.0 or 1.1" >&2 && exit 2; }

work=$(mktemp -d)
chmod a+rx "$work"
trap 'jobs -p | xargs -r kill; wait; rm -rf "$work"' EXIT
cd "$work"
unset "${!STOCKCTL_@}"

declare -A port
for name in memcached-{1,2,3} redis postgres mariadb; do
  port[$name]=$("$server" free-port)
  "$server" "${name%-*}" "$work/$name" "${port[$name]}" &>"$name.log" &
  until (: <>"/dev/tcp/127.0.0.1/${port[$name]}") 2>/dev/null; do
    kill -0 $!
    sleep 0.1
  done
done
postgres=(--host=127.0.0.1 --port="${port[postgres]}" --username=postgres)
mariadb=(--no-defaults --host=127.0.0.1 --port="${port[mariadb]}" --user=root)
until pg_isready --quiet "${postgres[@]}"; do sleep 0.1; done

# What only release 1.1 can store.
run_later_sale() {
  "$stockctl" seed --create EXTRA=40
  "$stockctl" sell --order pruned EXTRA=3
  sleep 0.1
  "$stockctl" prune --before now
  "$stockctl" init --events
  "$stockctl" hold --order late --buyer cat --ttl 2 EXTRA=1
  "$stockctl" amend late --id edit-1 EXTRA=4
  sleep 2.1
  "$stockctl" expire
  "$stockctl" confirm late --late
  "$stockctl" refund late --id broken-1 EXTRA=1 --no-restock
  "$stockctl" adjust --id damage-1 --note 'water damage' EXTRA=-2
  "$stockctl" count --id shelf-1 EXTRA=30
}

# recorded.hpp describes the result.
run_sale() {
  local odd=(phone 007 '~tilde' '茶 壶' "O'Brien \"5\\8\" 100%" "$(printf 'é%.0s' {1..64})")
  "$stockctl" init
  if [[ $release == 1.1 ]]; then run_later_sale; fi
  "$stockctl" seed --create PHONE=100 CABLE=50 LAST=1 LIMITED=10 SOON=5 OVER=5 RESEEDED=3 \
    UNTOUCHED=9007199254740993 "${odd[@]/%/=9}"
  "$stockctl" sell --order sold --buyer ann PHONE=2 CABLE=3
  "$stockctl" hold --order confirmed --ttl 600 PHONE=1
  "$stockctl" confirm confirmed
  "$stockctl" hold --order held --buyer bob --ttl 600 PHONE=3
  "$stockctl" extend held --ttl 86400
  "$stockctl" hold --order cancelled --ttl 600 CABLE=4
  "$stockctl" cancel cancelled
  "$stockctl" hold --order expired --ttl 1 CABLE=5
  sleep 1.1
  "$stockctl" expire
  "$stockctl" sell --order refunded PHONE=4
  "$stockctl" refund refunded
  "$stockctl" sell --order part-refunded PHONE=5 CABLE=2
  "$stockctl" refund part-refunded --id return-1 PHONE=2
  "$stockctl" cancel tombstone
  "$stockctl" restock --id delivery-1 PHONE=10 CABLE=20
  "$stockctl" rules LIMITED --per-buyer 2 --opens 2020-01-01T00:00:00Z --closes 2199-01-01T00:00:00Z
  "$stockctl" rules SOON --opens 2199-01-01T00:00:00Z
  "$stockctl" rules OVER --closes 2020-01-01T00:00:00Z
  "$stockctl" sell --order at-limit --buyer ann LIMITED=2
  "$stockctl" sell --order '订单 1' --buyer Zoë "${odd[@]/%/=1}"
  "$stockctl" sell --order before-reseed RESEEDED=1
  "$stockctl" seed --overwrite RESEEDED=8
  "$stockctl" hold --order overdue --ttl 1 LAST=1
}

# sql KIND DATABASE STATEMENTS
sql() {
  case $1 in
    sqlite) sqlite3 "$2" "$3" ;;
    postgres) psql --quiet "${postgres[@]}" --dbname="$2" --command="$3" ;;
    mariadb) mariadb "${mariadb[@]}" --database="$2" --execute="$3" ;;
  esac
}

# dump KIND DATABASE, without the comments and session settings that only the dump's own client
# understands.
dump() {
  case $1 in
    sqlite) sqlite3 "$2" .dump ;;
    postgres) pg_dump "${postgres[@]}" --inserts --no-owner "$2" ;;
    mariadb) mariadb-dump "${mariadb[@]}" --compact --hex-blob --skip-extended-insert "$2" ;;
  esac | grep -Ev '^(--|/\*|\\|SET |SELECT pg_catalog.set_config|$)'
}

record_database() (
  kind=$1 name=$1$2 database=shop${2//-/_} collation=
  export STOCKCTL_KEY_PREFIX=$name:
  case $kind in
    sqlite) export STOCKCTL_DB=$database ;;
    postgres)
      sql postgres postgres "CREATE DATABASE $database"
      export STOCKCTL_DB=postgresql://postgres@127.0.0.1:${port[postgres]}/$database
      ;;
    mariadb)
      sql mariadb mysql "CREATE DATABASE $database"
      collation='COLLATE utf8mb4_bin'
      export STOCKCTL_DB=mysql://root@127.0.0.1:${port[mariadb]}/$database
      ;;
  esac
  if [[ $2 ]]; then
    sql "$kind" "$database" "CREATE TABLE goods (code VARCHAR(128) $collation PRIMARY KEY,
      units BIGINT, revision BIGINT NOT NULL DEFAULT 0, title VARCHAR(40) DEFAULT 'untitled')"
    export STOCKCTL_TABLE=goods STOCKCTL_SKU_COLUMN=code STOCKCTL_QUANTITY_COLUMN=units
    export STOCKCTL_VERSION_COLUMN=revision
  fi
  run_sale >/dev/null
  dump "$kind" "$database" >"$here/$release/$name.sql"
)

ask_memcached() {
  local socket
  exec {socket}<>"/dev/tcp/$1/$2"
  printf '%s\r\n' "$3" >&"$socket"
  sed -n 's/\r$//; /^END$/q; p' <&"$socket"
  exec {socket}>&-
}

record_cells() {
  local cache key
  for cache in "${caches[@]:0:3}"; do
    for key in $(ask_memcached 127.0.0.1 "${cache#*:}" 'lru_crawler metadump hash' | grep -oP '^key=\Ksqlite%3A\S+'); do
      printf -v key %b "${key//%/\\x}"
      printf '%s\t%s\t%s\n' "$cache" "$key" "$(ask_memcached 127.0.0.1 "${cache#*:}" "get $key" | tail -n 1)"
    done
  done
  redis-cli -p "${port[redis]}" keys 'sqlite:*' | while read -r key; do
    printf '%s\t%s\t%s\n' "${caches[3]}" "$key" "$(redis-cli -p "${port[redis]}" get "$key")"
  done
}

# programs_test.cpp replays the session with the same files and settings.
record_stockctl() {
  local line words code
  cp -r "$here/files" session
  cd session
  grep -E '^(\$ |#|$)' "$here/$release/stockctl.txt" | while read -r line; do
    echo "$line"
    [[ $line == \$* ]] || continue
    read -ra words <<<"${line#\$ }"
    code=0
    STOCKCTL_CACHE=${caches[0]} "$stockctl" "${words[@]}" <stock.csv >answer 2>/dev/null || code=$?
    grep -E '^(\{|stockcas_)' answer || true
    echo "exit $code"
  done
}

caches=("127.0.0.1:${port[memcached-1]}" "127.0.0.1:${port[memcached-2]}"
  "LocalHost:${port[memcached-3]}" "redis://127.0.0.1:${port[redis]}")
STOCKCTL_CACHE=$(IFS=, && echo "${caches[*]}")
export STOCKCTL_CACHE
for kind in sqlite postgres mariadb; do
  record_database "$kind" ''
  record_database "$kind" -own-table
done
record_cells | sort >"$here/$release/cells.tsv"
[[ $release == 1.1 ]] || exit 0
(record_stockctl) >session.txt
cp session.txt "$here/$release/stockctl.txt"
