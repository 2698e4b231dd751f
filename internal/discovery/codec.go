package discovery

import (
	"fmt"
	"mime"
	"strings"
	"sync"

	apidiscoveryv2 "k8s.io/api/apidiscovery/v2"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer"
)

var codecs = sync.OnceValue(func() serializer.CodecFactory {
	scheme := runtime.NewScheme()
	metav1.AddToGroupVersion(scheme, metav1.Unversioned)
	// The two versions are the same on the wire.
	for _, version := range []string{"v2", "v2beta1"} {
		scheme.AddKnownTypes(schema.GroupVersion{Group: aggregatedGroup, Version: version}, &apidiscoveryv2.APIGroupDiscoveryList{})
	}
	return serializer.NewCodecFactory(scheme)
})

func serializerFor(contentType string) (runtime.Serializer, error) {
	mediaType, _, err := mime.ParseMediaType(contentType)
	if err != nil {
		return nil, fmt.Errorf("content type %q: %w", contentType, err)
	}
	info, found := runtime.SerializerInfoForMediaType(codecs().SupportedMediaTypes(), mediaType)
	if !found {
		return nil, fmt.Errorf("unexpected content type %q", contentType)
	}
	return info.Serializer, nil
}

// decode reads a document as clients do, choosing its type by the content type.
// The result is nil for /version and the legacy /api, which list no APIs.
func decode(key Key, contentType string, body []byte) (runtime.Object, error) {
	var into runtime.Object
	switch {
	case strings.Contains(contentType, "as="+aggregatedKind):
		into = &apidiscoveryv2.APIGroupDiscoveryList{}
	case key.ListsAllGroups():
		into = &metav1.APIGroupList{}
	case key.level == groupLevel:
		into = &metav1.APIGroup{}
	case key.level == versionLevel:
		into = &metav1.APIResourceList{}
	default:
		return nil, nil
	}
	s, err := serializerFor(contentType)
	if err != nil {
		return nil, fmt.Errorf("decoding %s: %w", key.Path, err)
	}
	object, kind, err := s.Decode(body, nil, into)
	if err != nil {
		return nil, fmt.Errorf("decoding %s: %w", key.Path, err)
	}
	if object != into {
		return nil, fmt.Errorf("decoding %s: unexpected kind %q", key.Path, kind.Kind)
	}
	object.GetObjectKind().SetGroupVersionKind(*kind) // Protobuf keeps it outside the object.
	return object, nil
}

func encode(contentType string, object runtime.Object) ([]byte, error) {
	s, err := serializerFor(contentType)
	if err != nil {
		return nil, err
	}
	return runtime.Encode(s, object)
}
