package apiserver

import (
	"strings"

	metadefinitions "k8s.io/apiextensions-apiserver/pkg/generated/openapi"
	"k8s.io/apimachinery/pkg/runtime"
	endpointsopenapi "k8s.io/apiserver/pkg/endpoints/openapi"
	genericapiserver "k8s.io/apiserver/pkg/server"
	"k8s.io/kube-openapi/pkg/aggregator"
	"k8s.io/kube-openapi/pkg/common"
	"k8s.io/kube-openapi/pkg/util"
	"k8s.io/kube-openapi/pkg/validation/spec"

	"breakwater.dev/breakwater/apiserver/internal/generated"
	"breakwater.dev/breakwater/apiserver/v1alpha1"
)

func ownPath() string { return "/apis/" + v1alpha1.GroupVersion().String() }

// definitions adds our types to a published set that has ObjectMeta and its
// kin. Only those that a path refers to are served.
func definitions(ref common.ReferenceCallback) map[string]common.OpenAPIDefinition {
	all := metadefinitions.GetOpenAPIDefinitions(ref)
	for name, definition := range generated.GetOpenAPIDefinitions(func(name string) spec.Ref { return ref(modelName(name)) }) {
		for i, dependency := range definition.Dependencies {
			definition.Dependencies[i] = modelName(dependency)
		}
		all[name] = definition
	}
	return all
}

// modelName translates the Go path by which the generator names a type from
// another package. A "/" in a reference would break every client's parser.
func modelName(name string) string {
	if strings.Contains(name, "/") {
		return util.ToRESTFriendlyName(name)
	}
	return name
}

func configureOpenAPI(server *genericapiserver.Config, scheme *runtime.Scheme) {
	namer := endpointsopenapi.NewDefinitionNamer(scheme)
	info := spec.InfoProps{Title: "Breakwater", Version: v1alpha1.GroupVersion().Version}

	server.OpenAPIConfig = genericapiserver.DefaultOpenAPIConfig(definitions, namer)
	server.OpenAPIConfig.Info.InfoProps = info
	server.OpenAPIConfig.PostProcessSpec = func(document *spec.Swagger) (*spec.Swagger, error) {
		document = aggregator.FilterSpecByPathsWithoutSideEffects(document, []string{ownPath()})
		// A cluster of another release keeps our copy of a shared type beside its own,
		// and strict parsers refuse two definitions that claim one kind.
		for name, definition := range document.Definitions {
			if strings.HasPrefix(name, "io.k8s.") {
				delete(definition.Extensions, "x-kubernetes-group-version-kind")
			}
		}
		return document, nil
	}
	server.OpenAPIV3Config = genericapiserver.DefaultOpenAPIV3Config(definitions, namer)
	server.OpenAPIV3Config.Info.InfoProps = info
}

// keepOwnV3 takes /version, /apis and the like out of the v3 index. The cluster
// publishes whatever is listed there, in place of its own documents.
func keepOwnV3(server *genericapiserver.GenericAPIServer) {
	for _, service := range server.Handler.GoRestfulContainer.RegisteredWebServices() {
		if path := service.RootPath(); path != ownPath() {
			server.OpenAPIV3VersionedService.DeleteGroupVersion(strings.TrimPrefix(path, "/"))
		}
	}
}
