#!/usr/bin/env bash
# Runs a command while some of the servers of compose.yaml run in containers, on free loopback
# ports. The command finds them in STOCKCAS_TEST_MEMCACHED, _REDIS, _POSTGRES and _MARIADB.
#
#   docker/with-servers.sh memcached|redis|postgres|mariadb... -- COMMAND...
#
# An official image that cannot be pulled is replaced by its stand-in; see stand-ins.sh. To choose
# an image yourself, set MEMCACHED_IMAGE, REDIS_IMAGE, POSTGRES_IMAGE or MARIADB_IMAGE.
set -euo pipefail
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
file=$root/docker/compose.yaml

declare -A address=([memcached]=127.0.0.1:PORT [redis]=redis://127.0.0.1:PORT
  [postgres]=postgresql://postgres@127.0.0.1:PORT/postgres [mariadb]=mysql://root@127.0.0.1:PORT/mysql)
services=()
while [[ ${1-} && ${address[$1]-} ]]; do
  services+=("$1")
  shift
done
if [[ ${#services[@]} == 0 || ${1-} != -- || $# -lt 2 ]]; then
  echo "usage: with-servers.sh memcached|redis|postgres|mariadb... -- COMMAND..." >&2
  exit 2
fi
shift
docker info &>/dev/null || { echo "with-servers.sh: no Docker engine answers" >&2 && exit 2; }

compose=(docker compose)
if ! "${compose[@]}" version &>/dev/null; then
  # shellcheck source=tools/packages.sh
  source "$root/tools/packages.sh"
  command -v docker-compose >/dev/null || need_packages docker-compose
  compose=(docker-compose)
fi
compose+=(--file "$file" --project-name "stockcas-tests-$SRANDOM")

# Prints the official image of a service if it is here or can be pulled, and otherwise its stand-in.
choose_image() {
  local official
  official=$(sed -n "s/.*{${1^^}_IMAGE:-\(.*\)}/\1/p" "$file")
  if docker image inspect "$official" &>/dev/null || timeout 300 docker pull --quiet "$official" >&2; then
    echo "$official"
  else
    echo "Cannot pull $official, so a stand-in made from Debian's packages takes its place." >&2
    "$root/docker/stand-ins.sh" "$1" >&2 && echo "stockcas-stand-in:$1"
  fi
}

wait_until_healthy() {
  local container state
  container=$("${compose[@]}" ps -q "$1")
  # The health check in compose.yaml gives up in the end, so this loop does too.
  while state=$(docker inspect --format '{{.State.Status}}, {{.State.Health.Status}}' "$container") &&
    [[ $state == 'running, starting' ]]; do
    sleep 0.5
  done
  if [[ $state != 'running, healthy' ]]; then
    "${compose[@]}" logs --no-color "$1" >&2
    echo "with-servers.sh: the $1 container did not start" >&2
    return 1
  fi
}

for service in "${services[@]}"; do
  name=${service^^} chosen=${service^^}_IMAGE
  image=${!chosen:-$(choose_image "$service")}
  port=$("$root/tools/server.sh" free-port)
  export "${name}_IMAGE=$image" "${name}_PORT=$port" "STOCKCAS_TEST_$name=${address[$service]/PORT/$port}"
  echo "Running $service in a container of $image, on 127.0.0.1:$port" >&2
done

trap '"${compose[@]}" down --volumes --timeout 1' EXIT
"${compose[@]}" up --detach "${services[@]}"
for service in "${services[@]}"; do wait_until_healthy "$service"; done
"$@"
