# Throwaway servers for development and for `tests/run.sh --docker`. They have no passwords, so
# each is published on loopback only. Without a registry, set the variables to the images that
# stand-ins.sh builds.
services:
  memcached:
    image: ${MEMCACHED_IMAGE:-memcached:1.6-alpine}
    command: [memcached, --memory-limit=256]
    ports: ["127.0.0.1:${MEMCACHED_PORT:-11211}:11211"]
    healthcheck:
      test: [CMD-SHELL, "printf 'version\\r\\nquit\\r\\n' | nc 127.0.0.1 11211 | grep -q VERSION"]
      interval: 1s
      retries: 60

  redis:
    image: ${REDIS_IMAGE:-redis:7-alpine}
    command: [redis-server, --save, "", --protected-mode, "no"]
    ports: ["127.0.0.1:${REDIS_PORT:-6379}:6379"]
    healthcheck:
      test: [CMD, redis-cli, ping]
      interval: 1s
      retries: 60

  # Both databases are checked over TCP, which stays closed while they initialise.
  postgres:
    image: ${POSTGRES_IMAGE:-postgres:15}
    environment:
      POSTGRES_HOST_AUTH_METHOD: trust
    ports: ["127.0.0.1:${POSTGRES_PORT:-5432}:5432"]
    healthcheck:
      test: [CMD, pg_isready, --host=127.0.0.1]
      interval: 1s
      retries: 60

  mariadb:
    image: ${MARIADB_IMAGE:-mariadb:10.11}
    environment:
      MARIADB_ALLOW_EMPTY_ROOT_PASSWORD: "1"
    ports: ["127.0.0.1:${MARIADB_PORT:-3306}:3306"]
    healthcheck:
      test: [CMD, mariadb-admin, --host=127.0.0.1, ping]
      interval: 1s
      retries: 60
