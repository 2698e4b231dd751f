package backend

import (
	"net/http"
	"slices"

	metaopenapi "k8s.io/apiextensions-apiserver/pkg/generated/openapi"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/apiserver/pkg/authentication/authenticator"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/authorization/authorizerfactory"
	"k8s.io/apiserver/pkg/endpoints/openapi"
	"k8s.io/apiserver/pkg/registry/rest"
	genericserver "k8s.io/apiserver/pkg/server"
	"k8s.io/apiserver/pkg/util/compatibility"
	restclient "k8s.io/client-go/rest"
	"k8s.io/kube-openapi/pkg/common"
	"k8s.io/kube-openapi/pkg/validation/spec"
)

// modelName stands for the kind's definition name, which is known only at run time.
const modelName = "backend.model.Object"

// object is every backend's kind. Its spec holds a message and a list of tags.
type object struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`
	Spec              objectSpec `json:"spec"`
}

type objectSpec struct {
	Message string   `json:"message,omitempty"`
	Tags    []string `json:"tags,omitempty"`
}

type objectList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`
	Items           []object `json:"items"`
}

func (object) OpenAPIModelName() string     { return modelName }
func (objectList) OpenAPIModelName() string { return modelName + "List" }

func (o *object) DeepCopyObject() runtime.Object { return o.clone() }

func (o *object) clone() *object {
	return &object{TypeMeta: o.TypeMeta, ObjectMeta: *o.DeepCopy(), Spec: objectSpec{Message: o.Spec.Message, Tags: slices.Clone(o.Spec.Tags)}}
}

func (l *objectList) DeepCopyObject() runtime.Object {
	clone := &objectList{TypeMeta: l.TypeMeta, ListMeta: *l.DeepCopy(), Items: []object{}}
	for _, item := range l.Items {
		clone.Items = append(clone.Items, *item.clone())
	}
	return clone
}

// newAPI builds a generic API server and returns its handler, which outlives any one listener.
func newAPI(gvk schema.GroupVersionKind, resource string, storage rest.Storage) (http.Handler, error) {
	scheme, published := runtime.NewScheme(), runtime.NewScheme()
	addKind := func(to *runtime.Scheme, version schema.GroupVersion) {
		to.AddKnownTypeWithName(version.WithKind(gvk.Kind), &object{})
		to.AddKnownTypeWithName(version.WithKind(gvk.Kind+"List"), &objectList{})
	}
	for _, to := range []*runtime.Scheme{scheme, published} {
		addKind(to, gvk.GroupVersion())
		metav1.AddToGroupVersion(to, gvk.GroupVersion())
		metav1.AddToGroupVersion(to, schema.GroupVersion{Version: "v1"})
	}
	addKind(scheme, schema.GroupVersion{Group: gvk.Group, Version: runtime.APIVersionInternal})
	if err := scheme.SetVersionPriority(gvk.GroupVersion()); err != nil {
		return nil, err
	}
	codecs := serializer.NewCodecFactory(scheme)

	config := genericserver.NewConfig(codecs)
	config.ExternalAddress = "localhost:443"
	config.LoopbackClientConfig = &restclient.Config{}
	config.EffectiveVersion = compatibility.DefaultBuildEffectiveVersion()
	config.EnableProfiling, config.EnableMetrics = false, false
	config.Authentication.Authenticator = authenticator.RequestFunc(func(r *http.Request) (*authenticator.Response, bool, error) {
		return &authenticator.Response{User: &user.DefaultInfo{Name: r.Header.Get("X-Remote-User")}}, true, nil
	})
	config.Authorization.Authorizer = authorizerfactory.NewAlwaysAllowAuthorizer()
	config.OpenAPIConfig = genericserver.DefaultOpenAPIConfig(definitions, openapi.NewDefinitionNamer(published))
	config.OpenAPIV3Config = genericserver.DefaultOpenAPIV3Config(definitions, openapi.NewDefinitionNamer(published))
	server, err := config.Complete(nil).New("backend", genericserver.NewEmptyDelegate())
	if err != nil {
		return nil, err
	}

	group := genericserver.NewDefaultAPIGroupInfo(gvk.Group, scheme, metav1.ParameterCodec, codecs)
	group.NegotiatedSerializer = withoutProtobuf{codecs}
	group.VersionedResourcesStorageMap[gvk.Version] = map[string]rest.Storage{resource: storage}
	if err := server.InstallAPIGroup(&group); err != nil {
		return nil, err
	}
	server.PrepareRun()
	return server.Handler, nil
}

// withoutProtobuf is for types that have no generated protobuf code.
type withoutProtobuf struct{ runtime.NegotiatedSerializer }

func (s withoutProtobuf) SupportedMediaTypes() []runtime.SerializerInfo {
	return slices.DeleteFunc(slices.Clone(s.NegotiatedSerializer.SupportedMediaTypes()), func(info runtime.SerializerInfo) bool {
		return info.MediaType == runtime.ContentTypeProtobuf
	})
}

func definitions(ref common.ReferenceCallback) map[string]common.OpenAPIDefinition {
	refer := func(name string) *spec.Schema { return &spec.Schema{SchemaProps: spec.SchemaProps{Ref: ref(name)}} }
	newObject := func() *spec.Schema { return new(spec.Schema).Typed("object", "") }
	newKind := func(description, metadata string) *spec.Schema {
		return newObject().WithDescription(description).
			SetProperty("apiVersion", *spec.StringProperty()).
			SetProperty("kind", *spec.StringProperty()).
			SetProperty("metadata", *refer(metadata))
	}
	objectMeta, listMeta := metav1.ObjectMeta{}.OpenAPIModelName(), metav1.ListMeta{}.OpenAPIModelName()
	content := newObject().SetProperty("message", *spec.StringProperty()).SetProperty("tags", *spec.ArrayProperty(spec.StringProperty()))

	all := metaopenapi.GetOpenAPIDefinitions(ref)
	all[modelName] = common.OpenAPIDefinition{
		Schema:       *newKind(Description, objectMeta).SetProperty("spec", *content),
		Dependencies: []string{objectMeta},
	}
	all[modelName+"List"] = common.OpenAPIDefinition{
		Schema:       *newKind("A list of the test backend's objects.", listMeta).SetProperty("items", *spec.ArrayProperty(refer(modelName))),
		Dependencies: []string{listMeta, modelName},
	}
	return all
}

// Description describes the backend's kind, and so tells its schema from that of a shadowed CRD.
const Description = "An object served by the test backend."
