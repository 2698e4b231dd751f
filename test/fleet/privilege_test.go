package fleet

import (
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"testing"

	authenticationv1 "k8s.io/api/authentication/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"breakwater.dev/breakwater/internal/fleetstatus"
	"breakwater.dev/breakwater/test/harness"
)

// guarded are a document, which the front holds, and objects, which it forwards.
func guarded() []string { return []string{"/openapi/v2", "/apis", "/api/v1/secrets"} }

func whoAmI(t *testing.T, config *rest.Config) string {
	t.Helper()
	reply, err := harness.Do(t.Context(), config, http.MethodPost, "/apis/authentication.k8s.io/v1/selfsubjectreviews",
		[]byte(`{"apiVersion": "authentication.k8s.io/v1", "kind": "SelfSubjectReview"}`), "Content-Type", "application/json")
	harness.Must(t, err)
	harness.Must(t, reply.Expect(http.StatusCreated))
	var review authenticationv1.SelfSubjectReview
	harness.Must(t, json.Unmarshal(reply.Body, &review))
	return review.Status.UserInfo.Username
}

func (f *fleet) testCertificates(t *testing.T) {
	p := f.healthy
	holder, neighbour := f.newCertificateUser(t, p, "holder"), f.newCertificateUser(t, p, "neighbour")
	direct := newRelay(t, p.URL).Route(p.Config(holder))
	routed := f.add(t, "holder", direct)
	// This Secret's certificate is good for the same control plane, under another address.
	other := f.add(t, "neighbour", newRelay(t, p.URL).Route(p.Config(neighbour)))
	harness.Must(t, f.front.Wake(t.Context(), "holder", routed))
	harness.Must(t, f.front.Wake(t.Context(), "neighbour", other))
	if name := whoAmI(t, routed); name != holder.Name {
		t.Errorf("the holder arrives as %s", name)
	}

	sameName := f.newCertificateUser(t, p, holder.Name)
	for _, path := range guarded() {
		expectStatus(t, routed, path, http.StatusOK)
		for _, user := range []harness.User{sameName, neighbour} {
			expectStatus(t, as(direct, user), path, http.StatusOK)
			expectStatus(t, as(routed, user), path, http.StatusUnauthorized)
		}
		expectStatus(t, as(routed, harness.User{}), path, http.StatusForbidden)
		expectStatus(t, as(routed, f.broken.argo), path, http.StatusUnauthorized)
		// Nor does it count outside a tunnel to its cluster.
		expectStatus(t, f.front.Config(holder), path, http.StatusUnauthorized)
	}
	if name := whoAmI(t, as(routed, harness.User{Token: p.Nobody.Token, Certificate: sameName.Certificate})); name != p.Nobody.Name {
		t.Errorf("a token beside another certificate arrives as %s", name)
	}
}

func (f *fleet) testPathsAndTokens(t *testing.T) {
	g := newGateway(t, map[string]plane{"/a": f.healthy, "/b": f.broken, "/unlisted": f.hub})
	a, b := f.add(t, "a", g.config("/a", f.healthy.argo)), f.add(t, "b", g.config("/b", f.broken.argo))
	harness.Must(t, f.front.Wake(t.Context(), "a", a))
	harness.Must(t, f.front.Wake(t.Context(), "b", b))
	for _, path := range guarded() {
		expectStatus(t, a, path, http.StatusOK)
		expectStatus(t, b, path, http.StatusOK)
	}
	for _, r := range g.seen(seenRequest.isOwnRead) {
		if own := map[string]string{"/a/": f.healthy.argo.Token, "/b/": f.broken.argo.Token}; r.token != own[r.path[:3]] {
			t.Errorf("Breakwater read %s with another cluster's token", r.path)
		}
	}

	unlisted := f.front.Route(g.config("/unlisted", f.hub.argo))
	expectStatus(t, g.config("/unlisted", f.hub.argo), "/version", http.StatusOK)
	for _, path := range guarded() {
		expectStatus(t, as(b, f.healthy.argo), path, http.StatusUnauthorized)
		expectStatus(t, as(b, harness.User{}), path, http.StatusForbidden)
		expectStatus(t, unlisted, path, http.StatusForbidden)
		expectStatus(t, a, "/../b"+path, http.StatusForbidden)
		expectStatus(t, a, "/%2e%2e/b"+path, http.StatusForbidden)
	}
	strays := g.seen(func(r seenRequest) bool {
		return strings.Contains(r.path, "..") || strings.HasPrefix(r.path, "/unlisted") && r.path != "/unlisted/version"
	})
	if len(strays) > 0 {
		t.Errorf("the gateway was asked for %s", strays[0].path)
	}
}

func (f *fleet) testLentToken(t *testing.T) {
	p, g := f.broken, newGateway(t, map[string]plane{"": f.broken})
	first, second := f.newUser(t, p, "first-lender"), f.newUser(t, p, "second-lender")
	direct, _ := withPlugin(t, g.config("", first), "plugin")
	routed := as(f.add(t, "lent", direct), first)

	strangers := []harness.User{{}, f.healthy.argo}
	ask := func(user harness.User, path string) int {
		config := as(routed, user)
		config.UserAgent = "other-caller"
		reply, err := harness.Get(t.Context(), config, path)
		harness.Must(t, err)
		return reply.Status
	}
	for _, user := range strangers {
		ask(user, "/version")
		ask(user, "/api")
	}
	if row, reads := f.await(t, "lent", fleetstatus.Idle), g.seen(seenRequest.isOwnRead); len(reads) > 0 {
		t.Errorf("callers that the cluster does not know have started it: %+v", row)
	}

	harness.Must(t, f.front.Wake(t.Context(), "lent", routed))
	expectStatus(t, routed, "/openapi/v2", http.StatusOK)
	for _, user := range strangers {
		for _, path := range guarded() {
			if status := ask(user, path); status != http.StatusUnauthorized && status != http.StatusForbidden {
				t.Errorf("a stranger gets %d for %s", status, path)
			}
		}
	}
	if status := ask(p.Nobody, "/api/v1/secrets"); status != http.StatusForbidden {
		t.Errorf("a caller with no rights gets %d for Secrets", status)
	}
	if len(g.seen(func(r seenRequest) bool { return r.isOwnRead() && r.token == first.Token })) == 0 {
		t.Error("the token was not lent")
	}
	for _, r := range g.seen(func(r seenRequest) bool { return r.token == first.Token }) {
		if r.agent == "other-caller" || strings.Contains(r.path, "secrets") {
			t.Errorf("the lent token was sent for %s, for %s", r.agent, r.path)
		}
	}

	// The token expires, and the plugin's next one takes over.
	harness.Must(t, p.Client.CoreV1().ServiceAccounts("default").Delete(t.Context(), "first-lender", metav1.DeleteOptions{}))
	awaitStatus(t, as(p.Config(first), first), "/api", http.StatusUnauthorized)
	harness.Eventually(t, "the next token to be lent", func() error {
		status := ask(second, "/openapi/v2")
		if len(g.seen(func(r seenRequest) bool { return r.isOwnRead() && r.token == second.Token })) == 0 || status != http.StatusOK {
			return fmt.Errorf("it is not in use, and v2 is %d", status)
		}
		return nil
	})
}

func (f *fleet) testUnknownTarget(t *testing.T) {
	g := newGateway(t, map[string]plane{"": f.healthy})
	direct := g.config("", f.healthy.argo)
	if _, err := harness.Get(t.Context(), f.front.Route(direct), "/api"); err == nil || !strings.Contains(err.Error(), "Forbidden") {
		t.Errorf("a tunnel to an address that is in no Secret gives %v", err)
	}
	if seen := g.seen(func(seenRequest) bool { return true }); len(seen) > 0 {
		t.Errorf("the address was asked for %s", seen[0].path)
	}
	expectStatus(t, direct, "/api", http.StatusOK)
}
