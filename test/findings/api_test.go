package findings

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/managedfields"
	"k8s.io/client-go/rest"
	"k8s.io/kube-openapi/pkg/handler3"
	"k8s.io/kube-openapi/pkg/util/proto"

	"breakwater.dev/breakwater/apiserver/v1alpha1"
	"breakwater.dev/breakwater/test/harness"
)

// models parses the API server's own v2, as Argo CD does.
func (b *bed) models() (proto.Models, error) {
	document, err := b.Client.Discovery().OpenAPISchema()
	if err != nil {
		return nil, err
	}
	return proto.NewOpenAPIData(document)
}

// kubectlShows waits until kubectl succeeds and prints each text.
func (b *bed) kubectlShows(t *testing.T, command string, wanted ...string) (stdout string) {
	t.Helper()
	harness.Eventually(t, "kubectl "+command, func() error {
		output, err := harness.Kubectl(t.Context(), b.admin, strings.Fields(command)...)
		stdout = output.Stdout
		return errors.Join(err, holds(stdout, wanted...))
	})
	return stdout
}

// direct reaches the extension API without passing the API server.
func (b *bed) direct(user harness.User) *rest.Config {
	config := b.Config(user)
	config.Host = "https://" + b.api.Address()
	return config
}

func (b *bed) testExtensionAPI(t *testing.T) {
	ctx := t.Context()
	b.kubectlShows(t, "get apisources", "ORIGIN", "STATE", "SIZE", "AGE", "v1.apps ", "builtin", "current", "v1alpha1.breakwater.dev")
	aggregated := b.kubectlShows(t, "get apisources -l breakwater.dev/origin=aggregated -o name", "v1alpha1.breakwater.dev")
	if strings.Contains(aggregated, "v1.apps") {
		t.Errorf("the label selector let a built-in API through:\n%s", aggregated)
	}
	b.kubectlShows(t, "explain findings", "GitOps agents", "remedy", "evidence")
	b.kubectlShows(t, "explain apisources.state --output=plaintext-openapiv2", "remembered")

	harness.Eventually(t, "the API server's own v2 to hold Finding and to parse", func() error {
		models, err := b.models()
		if err != nil {
			return err
		}
		parser, err := managedfields.NewGVKParser(models, false)
		if err == nil && parser.Type(v1alpha1.GroupVersion().WithKind("Finding")) == nil {
			return errors.New("it has no Finding")
		}
		return err
	})

	harness.Must(t, created(harness.ArgoSyncCluster(ctx, b.admin, 3)))

	resources, err := b.Client.Discovery().ServerResourcesForGroupVersion("breakwater.dev/v1alpha1")
	harness.Must(t, err)
	if len(resources.APIResources) != 2 {
		t.Errorf("discovery has %v", resources.APIResources)
	}
	for _, resource := range resources.APIResources {
		if resource.Namespaced || !slices.Equal(resource.Verbs, metav1.Verbs{"get", "list"}) {
			t.Errorf("%s must be cluster-scoped with only get and list: %+v", resource.Name, resource)
		}
	}

	reply, err := harness.Get(ctx, b.direct(b.Admin), "/openapi/v3")
	harness.Must(t, err)
	var index handler3.OpenAPIV3Discovery
	harness.Must(t, json.Unmarshal(reply.Body, &index))
	if paths := slices.Collect(maps.Keys(index.Paths)); !slices.Equal(paths, []string{"apis/breakwater.dev/v1alpha1"}) {
		t.Errorf("the v3 index must list only our own group/version, and has %v", paths)
	}

	// On an older release, each of these would be a kind with two definitions.
	reply, err = harness.Get(ctx, b.direct(b.Admin), "/openapi/v2")
	harness.Must(t, errors.Join(err, reply.Expect(http.StatusOK)))
	if own := string(reply.Body); strings.Contains(own, `"group":""`) || strings.Contains(own, "APIGroupList") {
		t.Error("our v2 claims a kind of the core group, or has a definition that it does not use")
	}

	const base = "/apis/breakwater.dev/v1alpha1/"
	var apps v1alpha1.APISource
	reply, err = harness.Get(ctx, b.admin, base+"apisources/v1.apps", "Accept", "application/vnd.kubernetes.protobuf,application/json")
	harness.Must(t, errors.Join(err, reply.Expect(http.StatusOK), json.Unmarshal(reply.Body, &apps)))
	if apps.Kind != "APISource" || apps.Group != "apps" || apps.SizeBytes == 0 || apps.Updated.IsZero() {
		t.Errorf("v1.apps is %+v", apps)
	}
	var named v1alpha1.APISourceList
	reply, err = harness.Get(ctx, b.admin, base+"apisources?fieldSelector=metadata.name=v1")
	harness.Must(t, errors.Join(err, json.Unmarshal(reply.Body, &named)))
	if len(named.Items) != 1 || named.Items[0].Group != "" {
		t.Errorf("selecting the core API by name gave %+v", named.Items)
	}
	for request, status := range map[string]int{
		"GET findings/none":                 http.StatusNotFound,
		"GET findings?watch=true":           http.StatusMethodNotAllowed,
		"GET findings?fieldSelector=rule=x": http.StatusBadRequest,
		"DELETE apisources/v1.apps":         http.StatusMethodNotAllowed,
	} {
		method, path, _ := strings.Cut(request, " ")
		reply, err := harness.Do(ctx, b.admin, method, base+path, nil)
		if err := errors.Join(err, reply.Expect(status)); err != nil {
			t.Errorf("%s: %v", request, err)
		}
	}
}

func (b *bed) testAPIAccess(t *testing.T) {
	ctx := t.Context()
	reader, err := b.NewUser(ctx, "findings-reader", harness.Rule("breakwater.dev", "findings", "list"))
	harness.Must(t, err)
	for route, config := range map[string]func(harness.User) *rest.Config{"aggregated": b.Config, "direct": b.direct} {
		for _, c := range []struct {
			user     harness.User
			resource string
			status   int
		}{
			{reader, "findings", http.StatusOK},
			{reader, "apisources", http.StatusForbidden},
			{b.Nobody, "findings", http.StatusForbidden},
			{harness.User{}, "findings", http.StatusForbidden},
			{harness.User{Name: "wrong token", Token: "wrong"}, "findings", http.StatusUnauthorized},
		} {
			// Only the API server's proxy certificate may vouch for these headers.
			reply, err := harness.Get(ctx, config(c.user), "/apis/breakwater.dev/v1alpha1/"+c.resource,
				"X-Remote-User", b.Admin.Name, "X-Remote-Group", "system:masters")
			if err := errors.Join(err, reply.Expect(c.status)); err != nil {
				t.Errorf("%s, %q listing %s: %v", route, c.user.Name, c.resource, err)
			}
		}
	}
	harness.Eventually(t, "each review to come from the right account", func() error {
		events, err := b.AuditEvents()
		var reviews strings.Builder
		for _, event := range events {
			if ref := event.ObjectRef; ref != nil && strings.HasSuffix(ref.Resource, "reviews") {
				fmt.Fprintf(&reviews, "[%s by %s]", ref.Resource, event.User.Username)
			}
		}
		return errors.Join(err, holds(reviews.String(),
			"[tokenreviews by system:serviceaccount:breakwater:breakwater]", "[subjectaccessreviews by "+b.authorizer.Name+"]"))
	})
}
