package faults

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	apidiscoveryv2 "k8s.io/api/apidiscovery/v2"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/managedfields"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/rest"
	"k8s.io/kube-openapi/pkg/util/proto"

	"breakwater.dev/breakwater/test/harness"
)

// bed is a control plane with a front before it.
type bed struct {
	cluster         *harness.Cluster
	front           *harness.Breakwater
	direct, through *rest.Config
}

func newBed(t *testing.T, flags ...string) *bed {
	cluster := harness.NewCluster(t, harness.ClusterOptions{})
	return withFront(t, cluster, harness.BreakwaterOptions{Flags: flags})
}

func withFront(t *testing.T, cluster *harness.Cluster, options harness.BreakwaterOptions) *bed {
	front := harness.NewBreakwater(t, cluster, options)
	return &bed{cluster: cluster, front: front, direct: cluster.Config(cluster.Admin), through: front.Config(cluster.Admin)}
}

// get waits for a 200 that upstream has confirmed, which a loaded machine may not give at once.
func get(t *testing.T, config *rest.Config, path string, headers ...string) (reply harness.Reply) {
	t.Helper()
	harness.Eventually(t, "a current "+path, func() (err error) {
		if reply, err = harness.Get(t.Context(), config, path, headers...); err != nil {
			return err
		}
		if warns(reply, "may be stale") {
			return errors.New("the reply is stale")
		}
		return reply.Expect(http.StatusOK)
	})
	return reply
}

func warns(reply harness.Reply, text string) bool {
	return strings.Contains(strings.Join(reply.Header.Values("Warning"), "\n"), text)
}

// schemaOf parses /openapi/v2 as Argo CD and kubectl do.
func schemaOf(config *rest.Config) (proto.Models, *managedfields.GvkParser, error) {
	document, err := discovery.NewDiscoveryClientForConfigOrDie(quiet(config)).OpenAPISchema()
	if err != nil {
		return nil, nil, err
	}
	models, err := proto.NewOpenAPIData(document)
	if err != nil {
		return nil, nil, err
	}
	kinds, err := managedfields.NewGVKParser(models, false)
	return models, kinds, err
}

func quiet(config *rest.Config) *rest.Config {
	config = rest.CopyConfig(config)
	config.WarningHandler, config.QPS = rest.NoWarnings{}, -1
	return config
}

// asArgo returns config with the user agent of Argo CD's controller, so that the front sees the engine's caller.
func asArgo(config *rest.Config) *rest.Config {
	config = rest.CopyConfig(config)
	config.UserAgent = harness.ArgoUserAgent
	return config
}

// advertised is what discovery says of one resource.
type advertised struct {
	Preferred string
	Verbs     []string
}

// aggregatedEntry returns a resource's entry in aggregated discovery, which must be Current.
func aggregatedEntry(t *testing.T, config *rest.Config, resource schema.GroupVersionResource) (advertised, error) {
	var list apidiscoveryv2.APIGroupDiscoveryList
	if err := getJSON(t, config, rootOf(resource), harness.AcceptAggregatedDiscovery, &list); err != nil {
		return advertised{}, err
	}
	for _, group := range list.Items {
		for _, version := range group.Versions {
			if group.Name != resource.Group || version.Version != resource.Version {
				continue
			}
			if version.Freshness != apidiscoveryv2.DiscoveryFreshnessCurrent {
				return advertised{}, errStale
			}
			for _, r := range version.Resources {
				if r.Resource == resource.Resource {
					return advertised{Preferred: group.Versions[0].Version, Verbs: r.Verbs}, nil
				}
			}
		}
	}
	return advertised{}, errUnlisted
}

func rootOf(resource schema.GroupVersionResource) string {
	if resource.Group == "" {
		return "/api"
	}
	return "/apis"
}

var (
	errStale    = errors.New("the group/version is Stale")
	errUnlisted = errors.New("the resource is not in discovery")
)

func legacyEntry(t *testing.T, config *rest.Config, resource schema.GroupVersionResource) (advertised, error) {
	var root metav1.APIGroupList
	var group metav1.APIGroup
	var list metav1.APIResourceList
	if err := getJSON(t, config, rootOf(resource)+"/"+resource.GroupVersion().String(), "application/json", &list); err != nil {
		return advertised{}, err
	}
	// The core group has one version, and no document of its own.
	if resource.Group == "" {
		group.PreferredVersion.Version = resource.Version
	} else if err := errors.Join(
		getJSON(t, config, "/apis", "application/json", &root),
		getJSON(t, config, "/apis/"+resource.Group, "application/json", &group),
	); err != nil {
		return advertised{}, err
	} else if !slices.ContainsFunc(root.Groups, func(g metav1.APIGroup) bool { return g.PreferredVersion == group.PreferredVersion }) {
		return advertised{}, errors.New("/apis and the group's own document prefer different versions")
	}
	for _, r := range list.APIResources {
		if r.Name == resource.Resource {
			return advertised{Preferred: group.PreferredVersion.Version, Verbs: r.Verbs}, nil
		}
	}
	return advertised{}, errUnlisted
}

func getJSON[T any](t *testing.T, config *rest.Config, path, accept string, into *T) error {
	reply, err := harness.Get(t.Context(), config, path, "Accept", accept)
	if err == nil {
		err = reply.Expect(http.StatusOK)
	}
	if err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	return json.Unmarshal(reply.Body, into)
}

// awaitAdvertised waits until both forms of discovery agree on a resource, and say what is wanted of it.
func awaitAdvertised(t *testing.T, config *rest.Config, resource schema.GroupVersionResource, preferred string, listable bool) {
	t.Helper()
	harness.Eventually(t, fmt.Sprintf("%s to be advertised with %s preferred and listable=%t", resource, preferred, listable), func() error {
		aggregated, err := aggregatedEntry(t, config, resource)
		if err != nil {
			return err
		}
		legacy, err := legacyEntry(t, config, resource)
		if err != nil {
			return err
		}
		if diff := cmp.Diff(aggregated, legacy, cmpopts.SortSlices(strings.Compare)); diff != "" {
			return fmt.Errorf("the forms differ (-aggregated +legacy):\n%s", diff)
		}
		has := func(verb string) bool { return slices.Contains(legacy.Verbs, verb) }
		if legacy.Preferred != preferred || has("list") != listable || has("watch") != listable || !has("get") {
			return fmt.Errorf("got %+v", legacy)
		}
		return nil
	})
}

// awaitUpstreamsDiscovery waits until the front gives upstream's very bytes again.
func (b *bed) awaitUpstreamsDiscovery(t *testing.T) {
	t.Helper()
	harness.Eventually(t, "discovery to be upstream's", func() error {
		direct, through := get(t, b.direct, "/apis", "Accept", harness.AcceptAggregatedDiscovery), get(t, b.through, "/apis", "Accept", harness.AcceptAggregatedDiscovery)
		if string(direct.Body) != string(through.Body) || warns(through, "Breakwater") {
			return fmt.Errorf("it differs, with the warnings %q", through.Header.Values("Warning"))
		}
		return nil
	})
}

// awaitSaid holds promise 6 but for the finding: a state shows in a Warning on path, a metric and a log line.
func (b *bed) awaitSaid(t *testing.T, path string, gv schema.GroupVersion, state string) {
	t.Helper()
	words := " is " + state
	if state == "repaired" {
		words = "a fault that Breakwater works around"
	}
	harness.Eventually(t, gv.String()+" to be reported as "+state, func() error {
		reply := get(t, b.through, path)
		if !slices.ContainsFunc(reply.Header.Values("Warning"), func(w string) bool {
			return strings.Contains(w, gv.String()) && strings.Contains(w, words)
		}) {
			return fmt.Errorf("the warnings are %q", reply.Header.Values("Warning"))
		}
		if b.metric(t, "breakwater_sources", "state="+state) == 0 {
			return errors.New("no metric shows it")
		}
		for line := range strings.Lines(b.front.Log()) {
			if strings.Contains(line, `groupVersion="`+gv.String()+`"`) && strings.Contains(line, `state="`+state+`"`) {
				return nil
			}
		}
		return errors.New("no log line shows it")
	})
}

func (b *bed) metric(t *testing.T, name string, labels ...string) float64 {
	t.Helper()
	metrics, err := b.front.Metrics(t.Context())
	harness.Must(t, err)
	return metrics.Sum(name, labels...)
}

// awaitArgoFailure proves that a fault has fired: Argo CD's engine loses the cluster directly, for the given reason.
func (b *bed) awaitArgoFailure(t *testing.T, reason string) {
	t.Helper()
	harness.Eventually(t, "Argo CD's engine to fail directly", func() error {
		if _, err := harness.ArgoSyncCluster(t.Context(), b.direct, 1); err == nil || !strings.Contains(err.Error(), reason) {
			return fmt.Errorf("want an error with %q, got: %w", reason, err)
		}
		return nil
	})
}

// syncThrough has Argo CD's engine load the cluster, within tries, and apply a manifest.
func (b *bed) syncThrough(t *testing.T, tries int) harness.ArgoResult {
	t.Helper()
	manifest := fmt.Sprintf("{apiVersion: v1, kind: ConfigMap, metadata: {name: synced}, data: {by: %q}}", t.Name())
	result, err := harness.ArgoSync(t.Context(), b.through, harness.ArgoSyncOptions{Manifests: "---\n" + manifest, Tries: tries})
	harness.Must(t, err)
	synced, err := b.cluster.Client.CoreV1().ConfigMaps("default").Get(t.Context(), "synced", metav1.GetOptions{})
	harness.Must(t, err)
	if synced.Data["by"] != t.Name() {
		t.Fatalf("the sync left the data %v", synced.Data)
	}
	return result
}
