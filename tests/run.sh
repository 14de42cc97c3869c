#!/usr/bin/env bash
# Builds and runs the tests, which start their own servers on loopback.
#
#   tests/run.sh [CTEST OPTION...]                  everything
#   tests/run.sh --docker [CTEST OPTION...]         against the containers of docker/compose.yaml
#   tests/run.sh --sanitize thread|address [...]    the library's suites under a sanitizer
set -euo pipefail
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
build=$root/build/tests
# Most of the compile time goes to standard headers, so each target is built as one file.
options=(-DSTOCKCAS_TESTS=ON -DCMAKE_UNITY_BUILD=ON -DCMAKE_UNITY_BUILD_BATCH_SIZE=0)
targets=(all)
ctest=(ctest --output-on-failure --no-tests=error --parallel 3)

case ${1-} in
  --docker)
    docker info &>/dev/null || { echo "run.sh: --docker needs Docker, and no engine answers" >&2 && exit 2; }
    ctest=("$root/docker/with-servers.sh" memcached redis postgres mariadb -- "${ctest[@]}")
    shift
    ;;
  --sanitize)
    case ${2-} in
      thread) flags=-fsanitize=thread ;;
      address) flags='-fsanitize=address,undefined -fno-sanitize-recover=all -D_GLIBCXX_ASSERTIONS' ;;
      *) echo "run.sh: --sanitize takes thread or address" >&2 && exit 2 ;;
    esac
    build=$root/build/$2
    options+=(-DCMAKE_BUILD_TYPE=Debug "-DCMAKE_CXX_FLAGS_DEBUG=-g1 $flags")
    targets=(library_tests)
    ctest+=(--label-regex "$2")
    export TSAN_OPTIONS=halt_on_error=1:die_after_fork=0
    shift 2
    ;;
esac

# shellcheck source=tools/packages.sh
source "$root/tools/packages.sh"
need_packages "${build_packages[@]}" "${server_packages[@]}" "${test_packages[@]}"

# No sanitizer runs the mysql suite. Elsewhere, a machine that cannot get the server is told so last.
left_out=
if [[ ${targets[0]} == all ]] && ! need_mysql "$root"; then
  ctest+=(--label-exclude mysql)
  left_out="NOT RUN: the mysql suite, which needs micromamba to install Oracle's MySQL. Its tests ran on MariaDB."
fi

cmake -S "$root" -B "$build" -G Ninja --log-level=WARNING "${options[@]}"
cmake --build "$build" --target "${targets[@]}"
"${ctest[@]}" --test-dir "$build" "$@"
[[ -z $left_out ]] || echo "$left_out"
