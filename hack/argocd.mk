# The differential test with a real Argo CD. docs/testing.md describes it.
ARGOCD ?=

# The test runs in its own folder, so a path must be absolute. A bare name is looked for on PATH.
argocd_program = $(if $(findstring /,$(ARGOCD)),$(abspath $(ARGOCD)),$(or $(ARGOCD),argocd))

.PHONY: test-argocd

test-argocd: ## Play Applications' lives with a real Argo CD, directly and through Breakwater
	rm -rf dist/argocd && mkdir -p dist/argocd
	go test -tags=argocd ./test/applications -v -count=1 -parallel=4 -timeout=45m -artifacts -outputdir=$(CURDIR)/dist/argocd \
		-argocd='$(argocd_program)' $(TESTFLAGS)
