# docker build --tag embank:0.2.0 .
# docker build --tag embank-etcd:3.4 --target etcd .

FROM debian:12-slim AS build
RUN apt-get update && apt-get install --yes --no-install-recommends \
      build-essential cmake ninja-build pkg-config \
      libabsl-dev libcivetweb-dev libcli11-dev libcurl4-openssl-dev libfarmhash-dev \
      libgrpc++-dev libhwy-dev libisal-dev libjemalloc-dev libleveldb-dev libprotobuf-dev \
      libpugixml-dev librandom123-dev librocksdb-dev libspdlog-dev libssl-dev \
      libtomlplusplus-dev nlohmann-json3-dev prometheus-cpp-dev protobuf-compiler \
      protobuf-compiler-grpc zlib1g-dev
COPY . /source
WORKDIR /source
RUN cmake -B build -G Ninja -DBUILD_TESTING=OFF \
 && cmake --build build --parallel "$(nproc)" \
 && cmake --install build --prefix /installed --strip

# The chart's own etcd. It has an image apart, so that upgrading Embank does not restart it.
FROM debian:12-slim AS etcd
RUN apt-get update && apt-get install --yes --no-install-recommends etcd-server \
 && rm -rf /var/lib/apt/lists/*
USER 7421:7421
ENTRYPOINT ["etcd"]

# curl is for the chart's stop-servers.sh.
FROM debian:12-slim AS embank
RUN apt-get update && apt-get install --yes --no-install-recommends \
      ca-certificates curl libabsl20220623 libcivetweb1 libcurl4 libfarmhash0 libgrpc++1.51 \
      libgrpc29 libhwy1 libisal2 libjemalloc2 libleveldb1d libprometheus-cpp-core1.0 libprotobuf32 \
      libpugixml1v5 librocksdb7.8 libspdlog1.10 libssl3 zlib1g \
 && rm -rf /var/lib/apt/lists/* \
 && install --directory --owner=7421 --group=7421 /var/lib/embank
COPY --from=build /installed/bin/embank /usr/local/bin/embank
# Fails the build if a library is missing.
RUN embank --version
USER 7421:7421
EXPOSE 7421 9421
ENTRYPOINT ["embank"]
CMD ["--help"]
