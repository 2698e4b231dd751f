# The generators come at the versions of the libraries that their output is for.
generate_module_version = $(shell go list -m -f '{{.Version}}' $(1))
API_TYPES := breakwater.dev/breakwater/apiserver/v1alpha1

.PHONY: generate
generate: ## Regenerate the extension API's deep copies and OpenAPI
	go run k8s.io/code-generator/cmd/deepcopy-gen@$(call generate_module_version,k8s.io/apimachinery) \
		--go-header-file=/dev/null --output-file=zz_generated.deepcopy.go $(API_TYPES)
	go run k8s.io/kube-openapi/cmd/openapi-gen@$(call generate_module_version,k8s.io/kube-openapi) \
		--go-header-file=/dev/null --output-dir=apiserver/internal/generated \
		--output-pkg=breakwater.dev/breakwater/apiserver/internal/generated --output-file=zz_generated.openapi.go \
		--output-model-name-file=zz_generated.model_name.go $(API_TYPES)
