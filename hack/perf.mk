# The benchmarks, the load jobs and the soak. docs/performance.md describes the settings.
CRDS ?=
SCENARIOS ?=
KUBE_BURNER ?=
BENCH_FLAGS ?=
SOAK ?= 30m
SEED ?= $(shell date +%s)

run_bench = go run ./test/bench -kube-burner='$(KUBE_BURNER)'
load_scenarios = churn,flood,objects

.PHONY: bench load soak

bench: ## Measure direct access, an nginx cache and Breakwater side by side
	$(run_bench) -scenarios='$(SCENARIOS)' $(BENCH_FLAGS) $(CRDS)

load: ## Run the kube-burner jobs, directly and through Breakwater
	$(run_bench) -scenarios='$(or $(SCENARIOS),$(load_scenarios))' -out=dist/load $(BENCH_FLAGS) $(CRDS)

soak: ## Check the promises under 30 minutes of faults
	go test ./test/robustness -v -count=1 -timeout=0 -args -soak=$(SOAK) -seed=$(SEED)
