# The same image as "make image", for those who build with Docker or Podman.
FROM --platform=$BUILDPLATFORM golang:1.26 AS build
ARG TARGETARCH
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
RUN make bin/release/linux/$TARGETARCH/breakwater

FROM scratch
ARG TARGETARCH
COPY --from=build /src/bin/release/linux/$TARGETARCH/breakwater /breakwater
USER 65532:65532
ENTRYPOINT ["/breakwater"]
