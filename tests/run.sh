#!/usr/bin/env bash
# Builds and runs the tests, which start their own servers on loopback.
#
#   tests/run.sh [CTEST OPTION...]                  the suites whose servers Debian packages
#   tests/run.sh --mysql [CTEST OPTION...]          those, and the ones on Oracle's MySQL
#   tests/run.sh --docker [CTEST OPTION...]         against the containers of docker/compose.yaml
#   tests/run.sh --sanitize thread|address [...]    the library's suites under a sanitizer
set -euo pipefail
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
build=$root/build/tests
# Most of the compile time goes to standard headers, so each target is built as one file.
options=(-DSTOCKCAS_TESTS=ON -DCMAKE_UNITY_BUILD=ON -DCMAKE_UNITY_BUILD_BATCH_SIZE=0)
targets=(all)
ctest=(ctest --output-on-failure --no-tests=error --parallel 3)
suites=(--label-exclude mysql)

# shellcheck source=tools/packages.sh
source "$root/tools/packages.sh"

case ${1-} in
  --mysql)
    need_mysql "$root"
    suites=()
    shift
    ;;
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
    suites=(--label-regex "$2")
    export TSAN_OPTIONS=halt_on_error=1:die_after_fork=0
    shift 2
    ;;
esac

need_packages "${build_packages[@]}" "${server_packages[@]}" "${test_packages[@]}"
cmake -S "$root" -B "$build" -G Ninja --log-level=WARNING "${options[@]}"
cmake --build "$build" --target "${targets[@]}"
"${ctest[@]}" "${suites[@]}" --test-dir "$build" "$@"
