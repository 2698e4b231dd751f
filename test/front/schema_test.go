package front

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	openapiv2 "github.com/google/gnostic-models/openapiv2"
	"google.golang.org/protobuf/proto"
	"k8s.io/client-go/rest"
	"k8s.io/kube-openapi/pkg/handler3"

	"breakwater.dev/breakwater/test/harness"
)

// swagger is the part of /openapi/v2 that clients read.
type swagger struct {
	Definitions map[string]json.RawMessage `json:"definitions"`
	Paths       map[string]struct {
		Patch *struct {
			Kind       struct{ Group, Version, Kind string } `json:"x-kubernetes-group-version-kind"`
			Consumes   []string                              `json:"consumes"`
			Parameters []parameter                           `json:"parameters"`
		} `json:"patch"`
	} `json:"paths"`
}

type parameter struct{ Name, In, Type string }

func getV2(t *testing.T, config *rest.Config) swagger {
	t.Helper()
	return decode[swagger](t, getOK(t, config, "/openapi/v2", "Accept", "application/json").Body)
}

func getV2Protobuf(t *testing.T, config *rest.Config) *openapiv2.Document {
	t.Helper()
	document := &openapiv2.Document{}
	harness.Must(t, proto.Unmarshal(getOK(t, config, "/openapi/v2", "Accept", harness.AcceptV2Protobuf).Body, document))
	return document
}

// v2Holds searches the protobuf form, which is far cheaper than parsing it.
func v2Holds(t *testing.T, config *rest.Config, text string) bool {
	t.Helper()
	return bytes.Contains(getOK(t, config, "/openapi/v2", "Accept", harness.AcceptV2Protobuf).Body, []byte(text))
}

func v3Index(t *testing.T, config *rest.Config) map[string]handler3.OpenAPIV3DiscoveryGroupVersion {
	t.Helper()
	return decode[handler3.OpenAPIV3Discovery](t, getOK(t, config, "/openapi/v3").Body).Paths
}

// getV3 fetches a group/version's document as client-go does, by the URL in the index.
func getV3(t *testing.T, config *rest.Config, groupVersion string) ([]byte, error) {
	t.Helper()
	entry, listed := v3Index(t, config)["apis/"+groupVersion]
	if !listed {
		return nil, fmt.Errorf("the v3 index lacks %s", groupVersion)
	}
	reply := get(t, config, entry.ServerRelativeURL, "Accept", "application/json")
	return reply.Body, reply.Expect(http.StatusOK)
}

func waitV3Holds(t *testing.T, config *rest.Config, groupVersion, text string) {
	t.Helper()
	harness.Eventually(t, "v3 to hold "+text, func() error {
		document, err := getV3(t, config, groupVersion)
		if err != nil {
			return err
		}
		return expect(bytes.Contains(document, []byte(text)))
	})
}

func definitionName(crd *harness.CRD, version string) string {
	labels := strings.Split(crd.Spec.Group, ".")
	slices.Reverse(labels)
	return strings.Join(append(labels, version, crd.Spec.Names.Kind), ".")
}

// expect turns a condition into what Eventually takes.
func expect(condition bool) error {
	if !condition {
		return errors.New("not yet")
	}
	return nil
}
