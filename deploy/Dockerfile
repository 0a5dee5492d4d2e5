# From the repository's root: docker build -f deploy/Dockerfile -t qfs .
# Not run: the project's tests have no container engine.
FROM golang:1.26 AS build
WORKDIR /src
COPY . .
RUN CGO_ENABLED=0 go build -trimpath -o /qfs ./cmd/qfs

FROM debian:stable-slim
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates fuse3 \
    && rm -rf /var/lib/apt/lists/*
COPY --from=build /qfs /usr/local/bin/qfs
ENTRYPOINT ["qfs"]
