package differential

import (
	"errors"
	"net/http"
	"strings"
	"testing"
	"time"

	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/client-go/rest"

	"breakwater.dev/breakwater/test/backend"
	"breakwater.dev/breakwater/test/harness"
)

func TestPromise8WhileUpstreamsV2IsDown(t *testing.T) {
	t.Parallel()
	ctx := t.Context()
	b := newBed(t)

	// Upstream's v2 turns 503 only if it has never been built. So the outage also proves that
	// checking these callers' access did not make upstream build it.
	for _, user := range []harness.User{b.cluster.Admin, b.cluster.Nobody} {
		harness.Must(t, b.readOwnV2(t, b.front.Config(user)))
	}
	reports := backend.New(t, b.cluster, backend.Options{Group: "reports.example.com"})
	// Breakwater reads upstream's v2 when it sees the shadowed CRD, which could be too early for an outage.
	b.front.Pause()
	err := errors.Join(reports.Register(ctx), b.cluster.InstallCRDs(ctx, reports.CRD()), reports.WaitOutage(ctx))
	b.front.Resume()
	harness.Must(t, err)

	b.compare(t, "shadowed CRD", func(s *scene) {
		s.group = reports.GVK.Group
		s.awaitKind("Report")
		s.deploy("Report")
		s.broken, s.symptom = ArgoLoads, "error getting openapi resources"
	})
	t.Run("a caller who may read documents and not create reviews", b.testNoReviews)
	for _, sickness := range []backend.Sickness{backend.Dead, backend.Hanging} {
		t.Run("a new replica under a "+string(sickness)+" wildcard webhook", func(t *testing.T) { b.testNewReplica(t, sickness) })
	}
}

// readOwnV2 fails unless the front serves its own v2, in both encodings.
func (b bed) readOwnV2(t *testing.T, config *rest.Config) error {
	forwarded := func() float64 {
		metrics, err := b.front.Metrics(t.Context())
		harness.Must(t, err)
		return metrics.Sum("breakwater_document_requests_total", "result=forwarded")
	}
	before := forwarded()
	for _, accept := range []string{harness.AcceptV2Protobuf, "application/json"} {
		reply, err := harness.Get(t.Context(), config, "/openapi/v2", "Accept", accept)
		if err := errors.Join(err, reply.Expect(http.StatusOK)); err != nil {
			return err
		}
	}
	if forwarded() != before {
		return errors.New("the document was the API server's")
	}
	return nil
}

// Constrained impersonation gives a caller these rights, from Kubernetes 1.35.
func (b bed) testNoReviews(t *testing.T) {
	visitor := harness.User{Name: "visitor"}
	harness.Must(t, b.cluster.Grant(t.Context(), visitor, rbacv1.PolicyRule{NonResourceURLs: []string{"/openapi/v2"}, Verbs: []string{"get"}}))
	direct, through := b.cluster.Config(b.cluster.Admin), b.front.Config(b.cluster.Admin)
	direct.Impersonate = rest.ImpersonationConfig{UserName: visitor.Name, Groups: []string{"system:unauthenticated"}}
	through.Impersonate = direct.Impersonate

	review, err := harness.Do(t.Context(), direct, http.MethodPost, "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews", []byte("{}"))
	harness.Must(t, errors.Join(err, review.Expect(http.StatusForbidden)))
	harness.Must(t, b.readOwnV2(t, through))
}

func (b bed) testNewReplica(t *testing.T, sickness backend.Sickness) {
	ctx := t.Context()
	s := b.newScene(t)
	account, err := b.cluster.BreakwaterAccount(ctx)
	harness.Must(t, err)
	// The dead webhook refuses every create, so the sync updates.
	manifest := func(message string) harness.ArgoSyncOptions {
		return harness.ArgoSyncOptions{
			Namespace: s.workload.Namespace,
			Manifests: "---\n{apiVersion: v1, kind: ConfigMap, metadata: {name: synced}, data: {message: " + message + "}}",
		}
	}
	_, err = harness.ArgoSync(ctx, b.front.Config(b.cluster.Admin), manifest("before"))
	harness.Must(t, err)
	backend.NewSickWebhook(t, b.cluster, sickness)
	s.await("/openapi/v2", http.StatusServiceUnavailable, "")

	started := time.Now()
	replica := harness.NewBreakwater(t, b.cluster, harness.BreakwaterOptions{Upstream: b.cluster.Config(account)})
	t.Logf("the replica was ready after %s", time.Since(started).Round(time.Millisecond))

	_, err = harness.ArgoSync(ctx, replica.Config(s.agent), manifest("after"))
	harness.Must(t, err)
	s.await("/api/v1/namespaces/"+s.workload.Namespace+"/configmaps/synced", http.StatusOK, `"message":"after"`)

	for _, stranger := range []harness.User{{}, {Token: "wrong"}} {
		for _, path := range []string{"/apis", "/api/v1", "/openapi/v2", "/openapi/v3"} {
			direct, directErr := harness.Get(ctx, b.cluster.Config(stranger), path)
			through, throughErr := harness.Get(ctx, replica.Config(stranger), path)
			harness.Must(t, errors.Join(directErr, throughErr))
			if direct.Status/100 != 4 || through.Status != direct.Status || strings.TrimSpace(string(through.Body)) != strings.TrimSpace(string(direct.Body)) {
				t.Errorf("%s with the token %q: got %d %.300s, and upstream gives %d %.300s", path, stranger.Token, through.Status, through.Body, direct.Status, direct.Body)
			}
		}
	}
}
