# The test on a cluster with a kubelet. docs/node-test.md describes the settings.
NODE_FLAGS ?=

node_platform = $(firstword $(IMAGE_PLATFORMS))
node_pack = go run ./hack/pack -date $(BUILD_DATE) -binaries bin/node -out bin/node/images
node_released = bin/node/released

.PHONY: test-node node-images

test-node: node-images ## Upgrade from the last release on a real node, and follow the manual there; needs root
	bin/node/node -released=$(node_released) $(NODE_FLAGS) dist/breakwater-image.tar $(node_released)/dist/breakwater-image.tar bin/node/images/*.tar

# The last release comes from this repository's history, and is built by its own Makefile.
node-images: build image
	rm -rf $(node_released) bin/node/images
	mkdir -p $(node_released)
	git archive $(RELEASED_COMMIT) | tar -x -C $(node_released)
	$(MAKE) -C $(node_released) build image VERSION=v$(RELEASED_VERSION) COMMIT=$(RELEASED_COMMIT) IMAGE=breakwater:v$(RELEASED_VERSION) IMAGE_PLATFORMS=$(node_platform)
	CGO_ENABLED=0 GOOS=linux GOARCH=$(notdir $(node_platform)) go build -trimpath -ldflags '-s -w' -o bin/node/$(node_platform)/ ./test/node/pause ./test/node/agent
	$(node_pack) -program pause -name breakwater-test-pause:v1 image $(node_platform)
	$(node_pack) -program agent -name breakwater-test-agent:v1 image $(node_platform)
	go build -o bin/node/ ./test/node
