#!/usr/bin/env bash
# Fuzzes each parser with libFuzzer, under the address and undefined-behaviour sanitizers.
#
#   tests/fuzz.sh [SECONDS EACH]
#
# The corpus, and any input that crashes, stay in build/fuzz.
set -euo pipefail
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
build=$root/build/fuzz

# shellcheck source=tools/packages.sh
source "$root/tools/packages.sh"
need_packages "${build_packages[@]}" "${driver_packages[@]}" "${test_packages[@]}" clang libclang-rt-dev

cmake -S "$root" -B "$build" -G Ninja --log-level=WARNING -DSTOCKCAS_TESTS=ON \
  -DCMAKE_UNITY_BUILD=ON -DCMAKE_UNITY_BUILD_BATCH_SIZE=0 \
  -DCMAKE_CXX_COMPILER=clang++ -DCMAKE_BUILD_TYPE=Debug \
  -DCMAKE_CXX_FLAGS_DEBUG='-g1 -O1 -fsanitize=address,undefined,fuzzer-no-link -fno-sanitize-recover=all'
cd "$build"
for parser in cell address stock_file; do
  cmake --build . --target "${parser}_fuzzer"
  mkdir -p "corpus/$parser"
  "bin/${parser}_fuzzer" -max_total_time="${1-60}" -max_len=2048 -dict="$root/tests/fuzz/words.dict" "corpus/$parser"
done
