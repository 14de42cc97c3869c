# From the top of the checkout:
#
#   docker build -f docker/Dockerfile -t stockctl .
#   docker build -f docker/Dockerfile --target tests -t stockcas-tests .
#   docker run --rm --sysctl net.ipv6.conf.all.disable_ipv6=0 stockcas-tests
#
# One test needs the loopback address ::1, which some engines leave out without that --sysctl.
# `--build-arg BASE=IMAGE` builds on another Debian or Ubuntu image, such as one from stand-ins.sh.

ARG BASE=debian:12-slim

FROM $BASE AS toolchain
WORKDIR /stockcas
SHELL ["/bin/bash", "-c"]
COPY tools/packages.sh tools/
RUN source tools/packages.sh && need_packages "${build_packages[@]}" "${driver_packages[@]}" dpkg-dev file

FROM toolchain AS tests
RUN source tools/packages.sh && need_packages "${server_packages[@]}" "${test_packages[@]}"
COPY . .
ENTRYPOINT ["tests/run.sh"]

FROM toolchain AS package
COPY . .
RUN cmake -B build -G Ninja -DBUILD_SHARED_LIBS=ON -DCMAKE_UNITY_BUILD=ON -DCMAKE_UNITY_BUILD_BATCH_SIZE=0 \
  && cmake --build build --target stockctl && cd build && cpack

FROM $BASE
COPY --from=package /stockcas/build/stockcas_*.deb /tmp/
RUN apt-get update && apt-get install -y --no-install-recommends /tmp/stockcas_*.deb \
  && rm -rf /tmp/stockcas_*.deb /var/lib/apt/lists/* && install -d -o nobody /data
USER nobody
WORKDIR /data
ENTRYPOINT ["stockctl"]
