# Release builds. Narrow them with DIST_PLATFORMS, or widen the image with IMAGE_PLATFORMS.

DIST_PLATFORMS ?= linux/amd64 linux/arm64 darwin/amd64 darwin/arm64 windows/amd64
IMAGE_PLATFORMS ?= linux/$(shell go env GOARCH)
# The name that the chart looks for by default.
IMAGE ?= breakwater:$(shell awk '$$1 == "appVersion:" { print $$2 }' manifests/chart/Chart.yaml)

PACK = go run ./hack/pack -version '$(VERSION)' -commit $(COMMIT) -date $(BUILD_DATE) -binaries bin/release

.PHONY: dist image update-generated always

dist: $(DIST_PLATFORMS:%=bin/release/%/breakwater) ## Build archives and their checksums into dist
	$(PACK) -out dist archives $(DIST_PLATFORMS)

image: $(IMAGE_PLATFORMS:%=bin/release/%/breakwater) ## Build dist/breakwater-image.tar, an OCI image, with no Docker daemon
	$(PACK) -out dist -name '$(IMAGE)' image $(IMAGE_PLATFORMS)

# Go knows better than make what is out of date.
bin/release/%/breakwater: always
	CGO_ENABLED=0 GOOS=$(*D) GOARCH=$(*F) go build -trimpath -ldflags '-s -w $(GO_LDFLAGS)' -o $@ ./cmd/breakwater

generate: update-generated

update-generated: ## Rewrite manifests/plain from the chart, and docs/flags.md from the commands
	go test ./manifests ./cmd/breakwater -run 'IsCurrent$$' -update
