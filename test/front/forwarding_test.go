package front

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"golang.org/x/sync/errgroup"
	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/utils/ptr"

	"breakwater.dev/breakwater/test/harness"
)

func testReadsAndWrites(t *testing.T, b bed) {
	ctx := t.Context()
	harness.Must(t, b.cluster.EnsureNamespace(ctx, "objects"))
	configMaps := b.client.CoreV1().ConfigMaps("objects")
	const path = "/api/v1/namespaces/objects/configmaps/large"

	created, err := configMaps.Create(ctx, &corev1.ConfigMap{ObjectMeta: named("large"), Data: map[string]string{"text": strings.Repeat("é", 400_000)}}, metav1.CreateOptions{})
	harness.Must(t, err)
	_, err = configMaps.Patch(ctx, "large", types.MergePatchType, []byte(`{"metadata":{"labels":{"a/b":"c"}}}`), metav1.PatchOptions{})
	harness.Must(t, err)
	if _, err := configMaps.Update(ctx, created, metav1.UpdateOptions{}); !apierrors.IsConflict(err) {
		t.Errorf("a stale update got %v, want a conflict", err)
	}
	if list, err := configMaps.List(ctx, metav1.ListOptions{LabelSelector: "a/b in (c, d)"}); err != nil || len(list.Items) != 1 {
		t.Errorf("a list with an escaped selector failed: %v", err)
	}
	for _, request := range [][]string{
		{path},
		{path, "Accept", "application/vnd.kubernetes.protobuf"},
		{path, "Accept-Encoding", "gzip"},
		{path, "Accept-Encoding", "identity"},
		{path + "%3Fodd%20name"},
		{"/api/v1/namespaces/objects/configmaps?limit=many"},
		{"/apis/apps/v1/nothings"},
		{"/readyz/ping"},
	} {
		upstream, front := get(t, b.direct, request[0], request[1:]...), get(t, b.through, request[0], request[1:]...)
		for _, header := range []http.Header{upstream.Header, front.Header} {
			header.Del("Date")
			header.Del("Audit-Id")
		}
		expectSame(t, fmt.Sprint(request), upstream, front)
	}
	if !strings.Contains(string(getOK(t, b.through, "/metrics").Body), "apiserver_request_total") {
		t.Error("/metrics on the front is not upstream's")
	}

	harness.Must(t, configMaps.Delete(ctx, "large", metav1.DeleteOptions{}))
	harness.Must(t, get(t, b.direct, path).Expect(http.StatusNotFound))
}

func testHeaders(t *testing.T, b bed) {
	reply, err := harness.Do(t.Context(), b.through, http.MethodPost, "/api/v1/namespaces/default/configmaps?dryRun=All",
		[]byte(`{"metadata":{"name":"warned"},"surprise":1}`), "Content-Type", "application/json", "Audit-Id", "chosen-by-caller")
	harness.Must(t, err)
	harness.Must(t, reply.Expect(http.StatusCreated))
	if !strings.Contains(reply.Header.Get("Warning"), "surprise") || reply.Header.Get("Audit-Id") != "chosen-by-caller" || reply.Header.Get("X-Kubernetes-Pf-Flowschema-Uid") == "" {
		t.Errorf("upstream's headers did not arrive: %v", reply.Header)
	}

	impersonating := b.front.Config(b.cluster.Admin)
	impersonating.Impersonate.UserName, impersonating.Impersonate.UID = "guest", "7"
	impersonating.Impersonate.Groups = []string{"one", "two"}
	impersonating.Impersonate.Extra = map[string][]string{"example.com/scope": {"read"}}
	reply, err = harness.Do(t.Context(), impersonating, http.MethodPost, "/apis/authentication.k8s.io/v1/selfsubjectreviews", []byte("{}"), "Content-Type", "application/json")
	harness.Must(t, err)
	expectSame(t, "the impersonated user", authenticationv1.UserInfo{
		Username: "guest", UID: "7", Groups: []string{"one", "two", "system:authenticated"},
		Extra: map[string]authenticationv1.ExtraValue{"example.com/scope": {"read"}},
	}, decode[authenticationv1.SelfSubjectReview](t, reply.Body).Status.UserInfo)

	for _, id := range []string{"first-caller", "second-caller"} {
		if got := getOK(t, b.through, "/apis/apps/v1", "Audit-Id", id).Header.Get("Audit-Id"); got != "" && got != id {
			t.Errorf("a document for %s carries another request's Audit-Id, %s", id, got)
		}
	}
}

// Each event must arrive while its watch is open and idle, so none can be sitting in a buffer.
func testManyWatches(t *testing.T, b bed) {
	ctx := t.Context()
	harness.Must(t, b.cluster.EnsureNamespace(ctx, "watched"))
	watchers := make([]watch.Interface, 2000)
	var opening errgroup.Group
	opening.SetLimit(16)
	for i := range watchers {
		opening.Go(func() (err error) {
			watchers[i], err = b.client.CoreV1().Secrets("watched").Watch(ctx, metav1.ListOptions{ResourceVersion: "0"})
			return err
		})
	}
	harness.Must(t, opening.Wait())

	_, err := b.cluster.Client.CoreV1().Secrets("watched").Create(ctx, &corev1.Secret{ObjectMeta: named("news")}, metav1.CreateOptions{})
	harness.Must(t, err)
	for _, watcher := range watchers {
		if event := next(t, watcher.ResultChan()); event.Type != watch.Added {
			t.Fatalf("got %v, want the new Secret", event)
		}
	}
}

func testStreamingList(t *testing.T, b bed) {
	ctx := t.Context()
	templates := b.client.CoreV1().PodTemplates("default")
	create := func(name string) {
		_, err := templates.Create(ctx, &corev1.PodTemplate{ObjectMeta: named(name), Template: corev1.PodTemplateSpec{Spec: podSpec()}}, metav1.CreateOptions{})
		harness.Must(t, err)
	}
	create("before")
	watcher, err := templates.Watch(ctx, metav1.ListOptions{
		SendInitialEvents: ptr.To(true), ResourceVersionMatch: metav1.ResourceVersionMatchNotOlderThan, AllowWatchBookmarks: true,
	})
	harness.Must(t, err)
	defer watcher.Stop()
	for _, want := range []string{"ADDED before", "BOOKMARK true", "ADDED after"} {
		var got string
		// Upstream may add plain bookmarks at any time.
		for got = "BOOKMARK "; got == "BOOKMARK "; {
			event := next(t, watcher.ResultChan())
			template, ok := event.Object.(*corev1.PodTemplate)
			if !ok {
				t.Fatalf("got %v, want %s", event, want)
			}
			got = fmt.Sprint(event.Type, " ", template.Name+template.Annotations[metav1.InitialEventsAnnotationKey])
		}
		if got != want {
			t.Fatalf("got %q, want %q", got, want)
		}
		if want == "BOOKMARK true" {
			create("after")
		}
	}
}
