# Run "make help" for the targets. Each installs the programs that it needs into .tools.

SHELL := bash
.SHELLFLAGS := -eu -o pipefail -c
.DEFAULT_GOAL := build

# The date is the commit's, so that one commit always builds to the same bytes.
COMMIT := $(shell git rev-parse HEAD 2>/dev/null || echo unknown)
TREE_STATE := $(if $(shell git status --porcelain 2>/dev/null),dirty,clean)
BUILD_DATE := $(shell TZ=UTC git log -1 --format=%cd --date=format-local:%Y-%m-%dT%H:%M:%SZ 2>/dev/null || echo 1970-01-01T00:00:00Z)
CHART_VERSION := $(shell awk '$$1 == "version:" { print $$2 }' manifests/chart/Chart.yaml)
ifndef VERSION
VERSION := $(shell git describe --tags --exact-match --match 'v[0-9]*' 2>/dev/null || printf 'v%s+%.12s' $(CHART_VERSION) $(COMMIT))
endif
VERSION_PARTS := $(subst ., ,$(VERSION:v%=%))
GO_LDFLAGS := $(foreach setting,gitVersion=$(VERSION) gitMajor=$(word 1,$(VERSION_PARTS)) gitMinor=$(word 2,$(VERSION_PARTS)) \
	gitCommit=$(COMMIT) gitTreeState=$(TREE_STATE) buildDate=$(BUILD_DATE),-X k8s.io/component-base/version.$(setting))

MODULES := . $(patsubst %/go.mod,%,$(wildcard test/*/go.mod))
PACKAGES ?= ./...
TESTFLAGS ?=
# How many end-to-end packages run at once.
JOBS ?= 3

# Parsers, encoders and compressors run tens of times slower under the race detector, so these are left out of it.
# Their locks and their use of maps still count. With intrinsics on, the detector would not see their atomic
# operations, and would report races that are none. RACE=-race watches everything.
unwatched := compress/... encoding/... hash/... reflect regexp/... strconv internal/strconv unicode/... \
	github.com/... go.yaml.in/... google.golang.org/... sigs.k8s.io/... k8s.io/kube-openapi/...
RACE ?= -race $(foreach packages,$(unwatched),'-gcflags=$(packages)=-race=false -d=ssa/intrinsics/off')

.PHONY: build test test-unit vet lint demo clean help

build: ## Build bin/breakwater
	go build -ldflags '$(GO_LDFLAGS)' -o bin/breakwater ./cmd/breakwater

# The packages under test/ drive other programs, so the race detector belongs in the program and not in them.
# They mostly wait, so several run at once, and the slowest start first.
slowest := $(addprefix %/test/,applications findings faults differential adopt robustness front fleet guards)
# This asks Go once, and only if a recipe needs it.
chosen = $(eval chosen := $$(shell go list -e $(PACKAGES)))$(chosen)
drivers = $(filter breakwater.dev/breakwater/test/%,$(chosen))
units = $(filter-out $(drivers),$(chosen))
slowest_first = $(foreach pattern,$(slowest),$(filter $(pattern),$(drivers))) $(filter-out $(slowest),$(drivers))
# "make vet" has the vet checks. The tests are short of CPU and not of memory, so all their programs collect garbage less often.
go_test = GOGC=400 GORACE=atexit_sleep_ms=0 go test -vet=off -count=1

test: ## Run the tests with the race detector; narrow them with PACKAGES and TESTFLAGS
	$(if $(chosen),,$(error PACKAGES names no package))
	go build $(RACE) -o bin/test/breakwater-race ./cmd/breakwater
	for client in $(notdir $(filter-out .,$(MODULES))); do go build -C test/$$client -o $(CURDIR)/bin/test/$$client; done
	@# Compiling beside running tests would starve them.
	$(if $(units),go list -export -test $(RACE) $(units) >/dev/null)
	$(if $(drivers),go list -export -test $(drivers) >/dev/null)
	status=0; \
	$(if $(units),$(go_test) $(RACE) $(TESTFLAGS) $(units) || status=1;) \
	$(if $(drivers),BREAKWATER_BINARY=$(CURDIR)/bin/test/breakwater-race $(go_test) -p=$(JOBS) -timeout=45m $(TESTFLAGS) $(slowest_first) || status=1;) \
	exit $$status

test-unit: ## Run the tests that need no control plane
	$(go_test) $(TESTFLAGS) $$(go list ./... | grep -v /test/) ./test/imports ./test/robustness/history

vet: ## Run go vet on every module
	for module in $(MODULES); do go vet -C $$module -tags=argocd ./...; done

# The linter caches findings with their paths, so a cache shared with another checkout reports that one's files.
lint: export GOLANGCI_LINT_CACHE := $(CURDIR)/.tools/lint-cache
lint: ## Run golangci-lint on every module
	linter=$$(go run ./hack/tools golangci-lint); \
	for module in $(MODULES); do (cd $$module; "$$linter" run --allow-serial-runners --config $(CURDIR)/.golangci.yml ./...); done

demo: build ## Break a control plane and show clients working through the front; KEEP=1 leaves it up
	go build -o bin/test/demo ./test/demo
	BREAKWATER_BINARY=$(CURDIR)/bin/breakwater exec bin/test/demo $(if $(filter-out 0,$(KEEP)),-keep)

clean: ## Delete what was built, and keep the installed programs
	rm -rf bin dist

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "%-10s %s\n", $$1, $$2 }' $(MAKEFILE_LIST)

-include hack/*.mk
