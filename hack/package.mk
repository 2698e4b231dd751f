# Release builds. Narrow them with DIST_PLATFORMS, or widen the image with IMAGE_PLATFORMS.

DIST_PLATFORMS ?= linux/amd64 linux/arm64 darwin/amd64 darwin/arm64 windows/amd64
IMAGE_PLATFORMS ?= linux/$(shell go env GOARCH)
# The name that the chart looks for by default.
IMAGE ?= breakwater:v$(CHART_VERSION)

PACK = go run ./hack/pack -version '$(VERSION)' -commit $(COMMIT) -date $(BUILD_DATE) -binaries bin/release

.PHONY: dist image vulncheck update-generated always

dist: $(DIST_PLATFORMS:%=bin/release/%/breakwater) ## Build archives and their checksums into dist
	$(PACK) -out dist archives $(DIST_PLATFORMS)

image: $(IMAGE_PLATFORMS:%=bin/release/%/breakwater) ## Build dist/breakwater-image.tar, an OCI image, with no Docker daemon
	$(PACK) -out dist -name '$(IMAGE)' image $(IMAGE_PLATFORMS)

vulncheck: ## Look for known vulnerabilities in what the binary calls, Go's own library included
	go run golang.org/x/vuln/cmd/govulncheck@v1.11.0 ./cmd/breakwater

# Go knows better than make what is out of date.
bin/release/%/breakwater: always
	CGO_ENABLED=0 GOOS=$(*D) GOARCH=$(*F) go build -trimpath -ldflags '-s -w $(GO_LDFLAGS)' -o $@ ./cmd/breakwater

generate: update-generated

update-generated: ## Rewrite the chart's appVersion and manifests/plain, and docs/flags.md from the commands
	go test ./manifests ./cmd/breakwater -run 'IsCurrent$$' -update
