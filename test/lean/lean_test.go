package lean

import (
	"bytes"
	"cmp"
	"encoding/pem"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"slices"
	"strings"
	"sync"
	"testing"

	gocmp "github.com/google/go-cmp/cmp"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/rest"

	"breakwater.dev/breakwater/test/crdgen"
	"breakwater.dev/breakwater/test/harness"
)

const argoCD = "argocd-application-controller/v0.0.0"

func TestPromise5TheLeanSchemaMeansTheSame(t *testing.T) {
	cluster := harness.NewCluster(t, harness.ClusterOptions{})
	t.Run("to the libraries", func(t *testing.T) { testEquivalence(t, cluster) })

	crds := crdgen.Features()
	harness.Must(t, cmp.Or(cluster.InstallCRDs(t.Context(), crds...), cluster.WaitServed(t.Context(), crds...)))
	start := func(flags ...string) *rest.Config {
		return harness.NewBreakwater(t, cluster, harness.BreakwaterOptions{Flags: flags}).Config(cluster.Admin)
	}
	byDefault, off, more := start(), start("--lean-schema-for="), start("--lean-schema-for=argocd,my-agent")
	fullTag, leanTag := getV2(t, byDefault, "kubectl/v1").Header.Get("Etag"), getV2(t, byDefault, argoCD).Header.Get("Etag")

	t.Run("who gets which form", func(t *testing.T) {
		for _, c := range []struct {
			front     *rest.Config
			userAgent string
			lean      bool
		}{
			{byDefault, argoCD, true}, {byDefault, "argocd-server/v3", true}, {byDefault, "my-agent/v1", false}, {byDefault, "Helm/3 argocd", false},
			{off, argoCD, false}, {more, argoCD, true}, {more, "my-agent/v1", true}, {more, "kubectl/v1", false},
		} {
			want, other := fullTag, leanTag
			if c.lean {
				want, other = leanTag, fullTag
			}
			reply := getV2(t, c.front, c.userAgent, "If-None-Match", other)
			if reply.Status != http.StatusOK || reply.Header.Get("Etag") != want || bytes.Contains(reply.Body, []byte("Pod is a collection of containers")) == c.lean {
				t.Errorf("%s got %d with %d bytes and the tag %s", c.userAgent, reply.Status, len(reply.Body), reply.Header.Get("Etag"))
			}
			reply = getV2(t, c.front, c.userAgent, "If-None-Match", want)
			if reply.Status != http.StatusNotModified || !strings.Contains(reply.Header.Get("Vary"), "User-Agent") {
				t.Errorf("with its own tag, %s got %d and Vary: %q", c.userAgent, reply.Status, reply.Header.Values("Vary"))
			}
		}
	})

	t.Run("to Argo CD's engine", func(t *testing.T) {
		for _, serverSide := range []bool{false, true} {
			want := syncTwice(t, cluster, requireForm(t, off, fullTag), fmt.Sprint("full-", serverSide), serverSide)
			got := syncTwice(t, cluster, requireForm(t, byDefault, leanTag), fmt.Sprint("lean-", serverSide), serverSide)
			if diff := gocmp.Diff(want, got); diff != "" {
				t.Errorf("server-side %t (-full +lean):\n%s", serverSide, diff)
			}
		}
	})

	t.Run("a new CRD is in the next lean document", func(t *testing.T) {
		crd := crdgen.Simple("later.example.com", "Latecomer")
		harness.Must(t, cmp.Or(cluster.InstallCRDs(t.Context(), crd), cluster.WaitServed(t.Context(), crd)))
		if reply := getV2(t, byDefault, argoCD, "If-None-Match", leanTag); !bytes.Contains(reply.Body, []byte("com.example.later.v1.Latecomer")) {
			t.Errorf("got %d without the kind", reply.Status)
		}
	})
}

func getV2(t *testing.T, front *rest.Config, userAgent string, headers ...string) harness.Reply {
	t.Helper()
	reply, err := harness.Get(t.Context(), front, "/openapi/v2", append(headers, "Accept", harness.AcceptV2Protobuf, "User-Agent", userAgent)...)
	harness.Must(t, err)
	return reply
}

// requireForm returns a way to the front, and fails the test unless v2 is read through it, always with the given tag.
func requireForm(t *testing.T, front *rest.Config, tag string) *rest.Config {
	target, err := url.Parse(front.Host)
	harness.Must(t, err)
	relay := httputil.NewSingleHostReverseProxy(target)
	relay.Transport, err = rest.TransportFor(rest.AnonymousClientConfig(front))
	harness.Must(t, err)
	var seen sync.Map
	relay.ModifyResponse = func(reply *http.Response) error {
		if reply.Request.URL.Path == "/openapi/v2" {
			seen.Store(reply.Header.Get("Etag"), true)
		}
		return nil
	}
	server := httptest.NewUnstartedServer(relay)
	server.EnableHTTP2 = true
	server.StartTLS()
	t.Cleanup(func() {
		server.CloseClientConnections()
		server.Close()
		if _, found := seen.LoadAndDelete(tag); !found {
			t.Errorf("the engine never read the document %s", tag)
		}
		for other := range seen.Range {
			t.Errorf("the engine read the document %s, not %s", other, tag)
		}
	})
	ca := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})
	return &rest.Config{Host: server.URL, BearerToken: front.BearerToken, TLSClientConfig: rest.TLSClientConfig{CAData: ca}}
}

func application(env, ports string) string {
	return `
apiVersion: apps/v1
kind: Deployment
metadata: {name: app}
spec:
  selector: {matchLabels: {app: a}}
  template:
    metadata: {labels: {app: a}}
    spec: {containers: [{name: main, image: main, env: ` + env + `}]}
---
apiVersion: features.example.com/v1
kind: Collection
metadata: {name: app}
spec: {set: [a, b], keyed: ` + ports + `}
`
}

// syncTwice installs an application, lets someone else add to it, and changes it. It returns all that a user would see.
func syncTwice(t *testing.T, cluster *harness.Cluster, config *rest.Config, namespace string, serverSide bool) (seen []string) {
	ctx := t.Context()
	harness.Must(t, cluster.EnsureNamespace(ctx, namespace))
	sync := func(manifests string) error {
		result, err := harness.ArgoSync(ctx, config, harness.ArgoSyncOptions{Manifests: manifests, Namespace: namespace, ServerSide: serverSide})
		if err == nil {
			for _, resource := range result.Sync.Resources {
				seen = append(seen, resource.Message)
			}
		}
		return err
	}
	harness.Must(t, sync(application(`[{name: KEPT, value: old}, {name: DROPPED, value: old}]`, `[{port: 1}, {port: 2}]`)))
	_, err := cluster.Client.AppsV1().Deployments(namespace).Patch(ctx, "app", "application/strategic-merge-patch+json",
		[]byte(`{"spec":{"template":{"spec":{"containers":[{"name":"main","env":[{"name":"INJECTED","value":"other"}]}]}}}}`), metav1.PatchOptions{})
	harness.Must(t, err)
	harness.Must(t, sync(application(`[{name: KEPT, value: new}]`, `[{port: 2}, {port: 3}]`)))

	for _, resource := range []schema.GroupVersionResource{
		{Group: "apps", Version: "v1", Resource: "deployments"}, {Group: crdgen.FeatureGroup, Version: "v1", Resource: "collections"},
	} {
		live, err := cluster.Dynamic.Resource(resource).Namespace(namespace).Get(ctx, "app", metav1.GetOptions{})
		harness.Must(t, err)
		seen = append(seen, string(encode(live.Object["spec"])))
		for _, entry := range live.GetManagedFields() {
			seen = append(seen, fmt.Sprint(entry.Manager, entry.Operation, entry.FieldsV1))
		}
	}
	// Only a merge by the list's key keeps the other writer's variable and drops the application's.
	if all := strings.Join(seen, "\n"); !strings.Contains(all, `"name":"INJECTED"`) || strings.Contains(all, "DROPPED") {
		t.Errorf("the lists were not merged by key:\n%s", all)
	}
	// In client-side apply the engine leaves unknown fields to the API server, which only warns.
	err = sync(application(`[{name: KEPT, valeu: new}]`, `[]`))
	named := err != nil && strings.Contains(err.Error(), "valeu")
	if serverSide && !named {
		t.Errorf("a misspelt field gave: %v", err)
	}
	seen = append(seen, fmt.Sprint("refused: ", err != nil, ", named: ", named))
	slices.Sort(seen)
	return seen
}
