package robustness

import (
	"crypto/sha256"
	"encoding/json"
	"errors"
	"slices"
	"strings"
	"sync"

	openapiv2 "github.com/google/gnostic-models/openapiv2"
	"google.golang.org/protobuf/proto"
	apidiscoveryv2 "k8s.io/api/apidiscovery/v2"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/managedfields"
	"k8s.io/client-go/discovery"
	"k8s.io/kube-openapi/pkg/spec3"
	models "k8s.io/kube-openapi/pkg/util/proto"
	"sigs.k8s.io/yaml"

	"breakwater.dev/breakwater/test/robustness/history"
)

const kindExtension = "x-kubernetes-group-version-kind"

type parseFunc func(body []byte, into *history.Document) error

// A parser parses each distinct body once, which keeps the readers cheap.
type parser struct {
	mu   sync.Mutex
	seen map[[sha256.Size]byte]func() *history.Document
}

func (p *parser) document(body []byte, parse parseFunc) *history.Document {
	sum := sha256.Sum256(body)
	p.mu.Lock()
	result, known := p.seen[sum]
	if !known {
		result = sync.OnceValue(func() *history.Document {
			document := &history.Document{}
			if err := parse(body, document); err != nil {
				document.ParseError = err.Error()
			}
			slices.Sort(document.Kinds)
			return document
		})
		p.seen[sum] = result
	}
	p.mu.Unlock()
	return result()
}

// parseV2 does what Argo CD and kubectl do with the document.
func parseV2(body []byte, into *history.Document) error {
	var document openapiv2.Document
	if err := proto.Unmarshal(body, &document); err != nil {
		return err
	}
	parsed, err := models.NewOpenAPIData(&document)
	if err != nil {
		return err
	}
	if _, err := managedfields.NewGVKParser(parsed, false); err != nil {
		return err
	}
	for _, definition := range document.GetDefinitions().GetAdditionalProperties() {
		for _, extension := range definition.GetValue().GetVendorExtension() {
			if extension.Name != kindExtension {
				continue
			}
			var kinds []metav1.GroupVersionKind
			if err := yaml.Unmarshal([]byte(extension.GetValue().GetYaml()), &kinds); err != nil {
				return err
			}
			addKinds(into, kinds)
		}
	}
	return nil
}

// parseV3 does what client-go's server-side apply helpers do with the document.
func parseV3(body []byte, into *history.Document) error {
	var document spec3.OpenAPI
	if err := json.Unmarshal(body, &document); err != nil {
		return err
	}
	if document.Components == nil {
		return errors.New("the document has no schemas")
	}
	for _, definition := range document.Components.Schemas {
		var kinds []metav1.GroupVersionKind
		if err := definition.Extensions.GetObject(kindExtension, &kinds); err != nil {
			return err
		}
		addKinds(into, kinds)
	}
	_, err := managedfields.NewTypeConverter(document.Components.Schemas, false)
	return err
}

func addKinds(into *history.Document, kinds []metav1.GroupVersionKind) {
	for _, kind := range kinds {
		into.Kinds = append(into.Kinds, kind.Group+"/"+kind.Kind)
	}
}

// parseAggregated drops a Stale group/version, as client-go does, so its kinds show as missing.
func parseAggregated(body []byte, into *history.Document) error {
	var document apidiscoveryv2.APIGroupDiscoveryList
	if err := json.Unmarshal(body, &document); err != nil {
		return err
	}
	_, lists, _ := discovery.SplitGroupsAndResources(document)
	for version, list := range lists {
		addResources(into, version.Group, list.APIResources)
	}
	return nil
}

func parseLegacy(body []byte, into *history.Document) error {
	var list metav1.APIResourceList
	if err := json.Unmarshal(body, &list); err != nil {
		return err
	}
	version, err := schema.ParseGroupVersion(list.GroupVersion)
	addResources(into, version.Group, list.APIResources)
	return err
}

func addResources(into *history.Document, group string, resources []metav1.APIResource) {
	for _, resource := range resources {
		if strings.Contains(resource.Name, "/") {
			continue
		}
		kind := group + "/" + resource.Kind
		into.Kinds = append(into.Kinds, kind)
		if strings.HasSuffix(group, domain) && !slices.Contains(resource.Verbs, "watch") {
			into.Withheld = append(into.Withheld, kind)
		}
	}
}
