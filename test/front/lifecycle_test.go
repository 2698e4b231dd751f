package front

import (
	"bytes"
	"context"
	"io"
	"net"
	"net/http"
	"strings"
	"sync"
	"syscall"
	"testing"

	admissionv1 "k8s.io/api/admission/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"breakwater.dev/breakwater/test/backend"
	"breakwater.dev/breakwater/test/harness"
)

// gateV3 returns a way to the cluster, as Breakwater's account, on which OpenAPI v3 is held up until
// open is called. A front's first build cannot end before then.
func gateV3(t *testing.T, cluster *harness.Cluster) (gated *rest.Config, open func()) {
	opened, open := context.WithCancel(t.Context())
	link := harness.NewLink(t, cluster, func(w http.ResponseWriter, r *http.Request, upstream http.Handler) {
		if strings.HasPrefix(r.URL.Path, "/openapi/v3") {
			<-opened.Done()
		}
		upstream.ServeHTTP(w, r)
	})
	return link.Upstream(t), open
}

// Upstream's v2 is frozen here, so only the front's own has the aggregated API.
func testFirstBuild(t *testing.T, b bed, open func()) {
	defer open()
	patient := make(chan outcome, 1)
	go func() {
		reply, err := harness.Get(t.Context(), b.through, "/openapi/v2?timeout=5m")
		patient <- outcome{reply, err}
	}()

	frozen := getOK(t, b.direct, "/openapi/v2")
	harness.Eventually(t, "an impatient request to be forwarded", func() error {
		reply := get(t, b.through, "/openapi/v2?timeout=4s")
		if err := reply.Expect(http.StatusOK); err != nil {
			return err // On a slow machine, upstream may itself run out of time.
		}
		if !bytes.Equal(reply.Body, frozen.Body) {
			t.Fatal("the front served a document of its own before it had read upstream's v3")
		}
		return nil
	})
	harness.Must(t, get(t, &rest.Config{Host: b.front.MetricsURL}, "/readyz").Expect(http.StatusServiceUnavailable))

	open()
	waited := next(t, patient)
	harness.Must(t, waited.err)
	harness.Must(t, waited.reply.Expect(http.StatusOK))
	for _, text := range []string{"io.k8s.api.apps.v1.Deployment", backend.Description} {
		if !bytes.Contains(waited.reply.Body, []byte(text)) {
			t.Errorf("the patient request's document lacks %q", text)
		}
	}
}

type outcome struct {
	reply harness.Reply
	err   error
}

// holdWrite sends a write through the front, and returns once a webhook is holding it up inside the
// API server. The outcome follows release.
func holdWrite(t *testing.T, b bed, namespace string) (release func(), result <-chan outcome) {
	ctx := t.Context()
	arrived, released := make(chan struct{}, 1), make(chan struct{})
	release = sync.OnceFunc(func() { close(released) })
	t.Cleanup(release)
	webhook := backend.NewWebhook(t, backend.Admission(func(request *admissionv1.AdmissionRequest) *admissionv1.AdmissionResponse {
		if !*request.DryRun {
			arrived <- struct{}{}
			<-released
		}
		return &admissionv1.AdmissionResponse{Allowed: true}
	}))
	harness.Must(t, b.cluster.EnsureNamespace(ctx, namespace))
	configuration := webhook.Validating(namespace, "configmaps")
	configuration.Webhooks[0].NamespaceSelector = &metav1.LabelSelector{MatchLabels: map[string]string{"kubernetes.io/metadata.name": namespace}}
	_, err := b.cluster.Client.AdmissionregistrationV1().ValidatingWebhookConfigurations().Create(ctx, configuration, metav1.CreateOptions{})
	harness.Must(t, err)

	write := func(config *rest.Config, query string) outcome {
		reply, err := harness.Do(ctx, config, http.MethodPost, "/api/v1/namespaces/"+namespace+"/configmaps"+query,
			[]byte(`{"metadata":{"name":"held"}}`), "Content-Type", "application/json")
		return outcome{reply, err}
	}
	harness.Eventually(t, "the webhook to be in force", func() error {
		harness.Must(t, write(b.direct, "?dryRun=All").err)
		return expect(webhook.Calls() > 0)
	})
	done := make(chan outcome, 1)
	go func() { done <- write(b.through, "") }()
	next(t, arrived)
	return release, done
}

// openWatch starts a watch through the front, and reports how its body ends: nil for a clean end.
func openWatch(t *testing.T, b bed) <-chan error {
	stream, err := b.client.CoreV1().RESTClient().Get().Resource("namespaces").Param("watch", "true").Stream(t.Context())
	harness.Must(t, err)
	ended := make(chan error, 1)
	go func() {
		defer stream.Close()
		_, err := io.Copy(io.Discard, stream)
		ended <- err
	}()
	return ended
}

func testDrain(t *testing.T, b bed) {
	watchEnded := openWatch(t, b)
	release, result := holdWrite(t, b, "drained")

	b.front.Signal(syscall.SIGTERM)
	harness.Eventually(t, "the front to stop being ready", func() error {
		reply, err := harness.Get(t.Context(), &rest.Config{Host: b.front.MetricsURL}, "/readyz")
		return expect(err != nil || reply.Status != http.StatusOK)
	})
	harness.Eventually(t, "the front to stop listening", func() error {
		connection, err := net.Dial("tcp", strings.TrimPrefix(b.front.URL, "https://"))
		if err == nil {
			connection.Close()
		}
		return expect(err != nil)
	})
	release()
	write := next(t, result)
	harness.Must(t, write.err)
	harness.Must(t, write.reply.Expect(http.StatusCreated))

	ctx, cancel := context.WithTimeout(t.Context(), harness.Patience)
	defer cancel()
	harness.Must(t, b.front.Wait(ctx))
	if err := next(t, watchEnded); err != nil {
		t.Errorf("the watch ended with %v, want a clean end from which its client resumes", err)
	}
}

func testUpstreamDies(t *testing.T, b bed) {
	watchEnded := openWatch(t, b)
	_, result := holdWrite(t, b, "cut")
	b.cluster.Kill()

	write := next(t, result)
	harness.Must(t, write.err)
	// client-go repeats any request whose 5xx has a Retry-After.
	if write.reply.Status < http.StatusInternalServerError || write.reply.Header.Get("Retry-After") != "" {
		t.Errorf("a write of unknown outcome got %d and headers %v, want a failure that invites no retry", write.reply.Status, write.reply.Header)
	}
	expectOwnRefusal(t, write.reply, "may or may not")
	if next(t, watchEnded) == nil {
		t.Error("a watch that was cut ended cleanly")
	}

	for _, path := range []string{objectPath, objectPath + "/missing", objectPath + "?watch=true"} {
		reply := get(t, b.through, path)
		harness.Must(t, reply.Expect(http.StatusServiceUnavailable))
		expectOwnRefusal(t, reply, "connection refused")
	}
}
