# The test on a cluster with a kubelet. docs/node-test.md describes the settings.
NODE_FLAGS ?=

node_platform = $(firstword $(IMAGE_PLATFORMS))
node_pack = go run ./hack/pack -date $(BUILD_DATE) -out bin/node/images

.PHONY: test-node

test-node: image ## Install the image and the chart on a real node, and follow the manual; needs root
	CGO_ENABLED=0 GOOS=linux GOARCH=$(notdir $(node_platform)) go build -trimpath -ldflags '-s -w' -o bin/node/$(node_platform)/ ./test/node/pause ./test/node/agent
	$(node_pack) -binaries bin/node -program pause -name breakwater-test-pause:v1 image $(node_platform)
	$(node_pack) -binaries bin/node -program agent -name breakwater-test-agent:v1 image $(node_platform)
	$(node_pack) -binaries bin/release -name breakwater:next image $(node_platform)
	go build -o bin/node/ ./test/node ./cmd/breakwater
	bin/node/node -breakwater=bin/node/breakwater $(NODE_FLAGS) dist/breakwater-image.tar bin/node/images/*.tar
