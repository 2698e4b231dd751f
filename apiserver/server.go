// Package apiserver serves the breakwater.dev API as a Kubernetes extension API
// server. It stores nothing: every reply is read from a [Source].
//
// Its resources offer get and list but not watch. Argo CD caches only kinds with
// both list and watch, so it never comes to depend on this server.
package apiserver

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/apiserver/pkg/authentication/request/headerrequest"
	"k8s.io/apiserver/pkg/registry/rest"
	genericapiserver "k8s.io/apiserver/pkg/server"
	"k8s.io/apiserver/pkg/server/dynamiccertificates"
	"k8s.io/apiserver/pkg/util/compatibility"
	clientrest "k8s.io/client-go/rest"

	"breakwater.dev/breakwater/apiserver/v1alpha1"
)

// Source supplies the objects. It is called for each request, from many
// goroutines, and the caller owns what it returns. An error becomes a 503.
type Source interface {
	Findings() ([]v1alpha1.Finding, error)
	APISources() ([]v1alpha1.APISource, error)
}

// Config describes a server. Every field is required.
type Config struct {
	// Listener is closed when [Server.Run] returns.
	Listener    net.Listener
	Certificate dynamiccertificates.CertKeyContentProvider
	// Authentication reaches the cluster that reviews tokens, and whose
	// extension-apiserver-authentication ConfigMap names the trusted proxy.
	Authentication *clientrest.Config
	// Authorization reaches the cluster that answers SubjectAccessReviews.
	Authorization *clientrest.Config
	Source        Source
}

// Server is an extension API server.
type Server struct {
	generic  *genericapiserver.GenericAPIServer
	proxy    *headerrequest.RequestHeaderAuthRequestController
	listener net.Listener
}

// New builds a server. It does not contact the cluster.
func New(config Config) (*Server, error) {
	if config.Listener == nil || config.Certificate == nil || config.Authentication == nil || config.Authorization == nil || config.Source == nil {
		return nil, errors.New("apiserver: every field of Config is required")
	}
	scheme, err := newScheme()
	if err != nil {
		return nil, err
	}
	codecs := serializer.NewCodecFactory(scheme)

	listener := &patientListener{Listener: config.Listener, closed: make(chan struct{})}
	generic := genericapiserver.NewConfig(codecs)
	generic.EffectiveVersion = compatibility.DefaultBuildEffectiveVersion()
	generic.SecureServing = &genericapiserver.SecureServingInfo{Listener: listener, Cert: config.Certificate}
	generic.ExternalAddress = config.Listener.Addr().String()
	// The library insists on a loopback client. With no token it has no privilege.
	generic.LoopbackClientConfig = &clientrest.Config{}
	generic.EnableIndex, generic.EnableProfiling, generic.EnableMetrics = false, false, false
	configureOpenAPI(generic, scheme)

	proxy, err := delegateAuthentication(generic, config.Authentication)
	if err != nil {
		return nil, fmt.Errorf("delegating authentication: %w", err)
	}
	if err := delegateAuthorization(generic, config.Authorization); err != nil {
		return nil, fmt.Errorf("delegating authorization: %w", err)
	}
	server, err := generic.Complete(nil).New("breakwater", genericapiserver.NewEmptyDelegate())
	if err != nil {
		return nil, err
	}

	group := genericapiserver.NewDefaultAPIGroupInfo(v1alpha1.GroupName, scheme, metav1.ParameterCodec, codecs)
	group.NegotiatedSerializer = withoutProtobuf{codecs}
	group.VersionedResourcesStorageMap[v1alpha1.GroupVersion().Version] = map[string]rest.Storage{
		"findings":   findingStorage(config.Source),
		"apisources": apiSourceStorage(config.Source),
	}
	if err := server.InstallAPIGroup(&group); err != nil {
		return nil, err
	}
	return &Server{generic: server, proxy: proxy, listener: listener}, nil
}

// Run serves until ctx ends, and then drains. It first waits, logging why, until
// it can read which proxy the cluster trusts.
func (s *Server) Run(ctx context.Context) error {
	if !s.followProxy(ctx) {
		return s.listener.Close()
	}
	prepared := s.generic.PrepareRun()
	keepOwnV3(s.generic)
	return prepared.RunWithContext(ctx)
}

func newScheme() (*runtime.Scheme, error) {
	scheme := runtime.NewScheme()
	if err := v1alpha1.AddToScheme(scheme); err != nil {
		return nil, err
	}
	// The handlers look for their options and for discovery's types in "v1".
	core := schema.GroupVersion{Version: "v1"}
	metav1.AddToGroupVersion(scheme, core)
	scheme.AddUnversionedTypes(core, &metav1.Status{}, &metav1.APIVersions{}, &metav1.APIGroupList{}, &metav1.APIGroup{}, &metav1.APIResourceList{})
	return scheme, nil
}

// withoutProtobuf lets a client that prefers protobuf fall back to JSON, since
// these types have no protobuf form.
type withoutProtobuf struct{ runtime.NegotiatedSerializer }

func (s withoutProtobuf) SupportedMediaTypes() []runtime.SerializerInfo {
	all := slices.Clone(s.NegotiatedSerializer.SupportedMediaTypes())
	return slices.DeleteFunc(all, func(info runtime.SerializerInfo) bool { return info.MediaType == runtime.ContentTypeProtobuf })
}
