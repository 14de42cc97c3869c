#!/usr/bin/env bash
# Runs one throwaway server in the foreground, on loopback, with its files in DIR. The server takes
# over this process's id. A second run with the same DIR finds the first one's data.
#
#   server.sh memcached|redis|postgres|mariadb|mysql DIR PORT [SERVER ARGUMENT...]
#   server.sh standby DIR PORT POSTGRES_PORT [SERVER ARGUMENT...]   a streaming copy of that server
#   server.sh pgbouncer DIR PORT POSTGRES_PORT [SETTING=VALUE...]   in transaction mode, before it
#   server.sh free-port
#
# The databases accept postgresql://postgres@127.0.0.1:PORT/postgres and
# mysql://root@127.0.0.1:PORT/mysql with no password, and sync to disk as they do by default.
# `mysql` is Oracle's, from the folder that `need_mysql` in packages.sh fills.
set -euo pipefail
PATH=$PATH:/usr/sbin:$(printf '%s\n' /usr/lib/postgresql/*/bin | sort -V | tail -n 1)

if [[ ${1-} == free-port ]]; then
  # Below the ephemeral range, so that no outgoing connection takes it during a restart.
  until port=$((10000 + SRANDOM % 20000)) && ! grep -qs ":$(printf %04X "$port") " /proc/net/tcp*; do :; done
  echo "$port"
  exit
fi

mysqld=$(realpath -m "$(dirname "${BASH_SOURCE[0]}")/../build/mysql/bin/mysqld")
kind=$1 dir=$2 port=$3
shift 3
mkdir -p "$dir"
cd "$dir"
dir=$PWD

# PostgreSQL and PgBouncer refuse to run as root, so DIR's parents must let others in.
as_user=()
if [[ $kind =~ ^(postgres|standby|pgbouncer)$ && $EUID == 0 ]]; then
  chown nobody "$dir"
  as_user=(setpriv --reuid=nobody --regid=nogroup --clear-groups --pdeathsig=keep)
fi
postgres=(postgres -D data -h 127.0.0.1 -p "$port" -k '' -N 300)
mysql_options=(--no-defaults --user="$(id -un)" --datadir="$dir/data" --tmpdir="$dir")
mysql_server=(--bind-address=127.0.0.1 --port="$port" --socket="$dir/socket" --max-connections=300)

case $kind in
  memcached) exec memcached --user="$(id -un)" --listen=127.0.0.1 --port="$port" --udp-port=0 "$@" ;;
  redis) exec redis-server --bind 127.0.0.1 --port "$port" --save '' "$@" ;;
  postgres)
    [[ -d data ]] || "${as_user[@]}" initdb -D data -U postgres -A trust -E UTF8 --locale=C --no-sync
    exec "${as_user[@]}" "${postgres[@]}" "$@"
    ;;
  standby)
    [[ -d data ]] || "${as_user[@]}" pg_basebackup -D data -h 127.0.0.1 -p "$1" -U postgres \
      --write-recovery-conf --checkpoint=fast --no-sync
    exec "${as_user[@]}" "${postgres[@]}" "${@:2}"
    ;;
  pgbouncer)
    echo '"postgres" ""' >users
    # Round robin gives a client another server connection each time, as a busy pooler would.
    printf '%s\n' '[databases]' "* = host=127.0.0.1 port=$1" '[pgbouncer]' \
      listen_addr=127.0.0.1 "listen_port=$port" unix_socket_dir= \
      auth_type=trust auth_file=users auth_user=postgres pool_mode=transaction \
      max_client_conn=900 server_round_robin=1 server_login_retry=1 "${@:2}" >pgbouncer.ini
    chmod a+r users pgbouncer.ini
    exec "${as_user[@]}" pgbouncer pgbouncer.ini
    ;;
  mariadb)
    [[ -d data ]] || mariadb-install-db "${mysql_options[@]}" --auth-root-authentication-method=normal --skip-test-db
    exec mariadbd "${mysql_options[@]}" "${mysql_server[@]}" --character-set-server=utf8mb4 "$@"
    ;;
  mysql)
    [[ -d data ]] || "$mysqld" "${mysql_options[@]}" --initialize-insecure
    exec "$mysqld" "${mysql_options[@]}" "${mysql_server[@]}" --mysqlx=OFF "$@"
    ;;
  *) echo "server.sh: unknown server '$kind'" >&2 && exit 2 ;;
esac
