package guards

import (
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/apimachinery/pkg/runtime/serializer/cbor"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
	"k8s.io/utils/ptr"

	"breakwater.dev/breakwater/internal/guard"
	"breakwater.dev/breakwater/test/crdgen"
	"breakwater.dev/breakwater/test/harness"
)

func denying(cluster *harness.Cluster, before func(*http.Request)) *rest.Config {
	return guarded(cluster, guard.NewKeptObjects(guardConfig(), guard.DenyKept).Wrap, before)
}

func itemsOf(t *testing.T, list []byte) []json.RawMessage {
	t.Helper()
	var parsed struct{ Items []json.RawMessage }
	harness.Must(t, json.Unmarshal(list, &parsed))
	return parsed.Items
}

func patchSecret(t *testing.T, cluster *harness.Cluster, namespace, name, patch string) {
	t.Helper()
	_, err := cluster.Client.CoreV1().Secrets(namespace).Patch(t.Context(), name, types.MergePatchType, []byte(patch), metav1.PatchOptions{})
	harness.Must(t, err)
}

func denyCoversEveryForm(t *testing.T, cluster *harness.Cluster) {
	namespace, config := newNamespace(t, cluster), denying(cluster, nil)
	createSecret(t, cluster, namespace, "db", keep())
	codecs := serializer.NewCodecFactory(scheme.Scheme, serializer.WithSerializer(cbor.NewSerializerInfo))
	for _, mediaType := range mediaTypes(cluster) {
		createSecret(t, cluster, namespace, "a", nil)
		info, _ := runtime.SerializerInfoForMediaType(codecs.SupportedMediaTypes(), mediaType)
		send := func(path string, dryRun ...string) harness.Reply {
			body, err := runtime.Encode(info.Serializer, &metav1.DeleteOptions{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "DeleteOptions"}, DryRun: dryRun})
			harness.Must(t, err)
			return do(t, config, "DELETE", secrets(namespace)+path, string(body), "Content-Type", mediaType, "Accept", mediaType)
		}
		for _, reply := range []harness.Reply{send("/db"), send("/db/"), send("/%64b"), send("/db", "All"), send(""), send("", "All"), send("?fieldSelector=metadata.name=db")} {
			var status metav1.Status
			_, _, err := info.Serializer.Decode(reply.Body, nil, &status)
			if err != nil || reply.Status != http.StatusForbidden || status.Reason != metav1.StatusReasonForbidden || !strings.Contains(status.Message, policy) || warningsOf(reply) == "" {
				t.Errorf("%s: got %d %q, %v", mediaType, reply.Status, reply.Body, err)
			}
		}
		harness.Must(t, send("/a", "All").Expect(http.StatusOK))
		harness.Must(t, send("?labelSelector=name=a", "All").Expect(http.StatusOK))
		expectSecrets(t, cluster, namespace, "a", "db")
		harness.Must(t, send("/a").Expect(http.StatusOK))
		expectSecrets(t, cluster, namespace, "db")
	}

	// The remedy for a delete that is meant.
	patchSecret(t, cluster, namespace, "db", `{"metadata":{"annotations":{"`+policy+`":null}}}`)
	harness.Must(t, do(t, config, "DELETE", secrets(namespace)+"/db", "").Expect(http.StatusOK))
	expectSecrets(t, cluster, namespace)
}

func denyLeavesNoGap(t *testing.T, cluster *harness.Cluster) {
	plain := func(namespace string) { createSecret(t, cluster, namespace, "db", nil) }
	kept := func(namespace string) { createSecret(t, cluster, namespace, "db", keep()) }
	for name, test := range map[string]struct {
		setUp, meanwhile func(namespace string)
		code             int
		left             []string
	}{
		"annotated": {plain, func(namespace string) {
			patchSecret(t, cluster, namespace, "db", `{"metadata":{"annotations":{"`+policy+`":"keep"}}}`)
		}, http.StatusForbidden, []string{"db"}},
		"created": {func(string) {}, kept, http.StatusForbidden, []string{"db"}},
		"replaced": {plain, func(namespace string) {
			harness.Must(t, cluster.Client.CoreV1().Secrets(namespace).Delete(t.Context(), "db", metav1.DeleteOptions{}))
			kept(namespace)
		}, http.StatusForbidden, []string{"db"}},
		"merely changed": {plain, func(namespace string) {
			patchSecret(t, cluster, namespace, "db", `{"stringData":{"a":"b"}}`)
		}, http.StatusOK, nil},
		"joined by a kept one": {plain, func(namespace string) {
			createSecret(t, cluster, namespace, "late", keep())
		}, http.StatusOK, []string{"late"}},
	} {
		for _, path := range []string{"/db", ""} {
			namespace, fired := newNamespace(t, cluster), false
			test.setUp(namespace)
			config := denying(cluster, func(req *http.Request) {
				if req.Method == http.MethodDelete && !fired {
					fired = true
					test.meanwhile(namespace)
				}
			})
			if reply := do(t, config, "DELETE", secrets(namespace)+path, ""); !fired || reply.Status != test.code {
				t.Errorf("%s between the check and the delete of %q: got %d %s", name, path, reply.Status, reply.Body)
			}
			expectSecrets(t, cluster, namespace, test.left...)
		}
	}
}

// Several kinds delete in a way of their own, and each must take a precondition.
func denyLeavesOtherDeletes(t *testing.T, cluster *harness.Cluster) {
	namespace, config := newNamespace(t, cluster), denying(cluster, nil)
	client, ctx := clientFor(t, config).CoreV1(), t.Context()

	if got, want := do(t, config, "DELETE", secrets(namespace)+"/missing", ""), do(t, cluster.Config(cluster.Admin), "DELETE", secrets(namespace)+"/missing", ""); got.Status != http.StatusNotFound || string(got.Body) != string(want.Body) {
		t.Errorf("a missing object got %s, and %s directly", got.Body, want.Body)
	}

	secret := createSecret(t, cluster, namespace, "a", nil)
	for _, stale := range []metav1.Preconditions{{UID: ptr.To(types.UID("other"))}, {ResourceVersion: ptr.To("1")}} {
		if err := client.Secrets(namespace).Delete(ctx, "a", metav1.DeleteOptions{Preconditions: &stale}); !apierrors.IsConflict(err) {
			t.Errorf("the caller's own precondition gave %v", err)
		}
	}
	harness.Must(t, do(t, config, "DELETE", secrets(namespace)+"/a?dryRun=All", "").Expect(http.StatusOK))
	harness.Must(t, do(t, config, "DELETE", secrets(namespace)+"/a?propagationPolicy=Foreground", "").Expect(http.StatusOK))
	secret, err := client.Secrets(namespace).Get(ctx, secret.Name, metav1.GetOptions{})
	if err != nil || !slices.Contains(secret.Finalizers, metav1.FinalizerDeleteDependents) {
		t.Errorf("options in the query were lost: %+v, %v", secret, err)
	}

	pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: "p"}, Spec: corev1.PodSpec{NodeName: "n", Containers: []corev1.Container{{Name: "c", Image: "i"}}}}
	_, err = client.Pods(namespace).Create(ctx, pod, metav1.CreateOptions{})
	harness.Must(t, err)
	harness.Must(t, client.Pods(namespace).Delete(ctx, "p", *metav1.NewDeleteOptions(77)))
	if pod, err = client.Pods(namespace).Get(ctx, "p", metav1.GetOptions{}); err != nil || ptr.Deref(pod.DeletionGracePeriodSeconds, 0) != 77 {
		t.Errorf("the grace period was lost: %+v, %v", pod, err)
	}
	harness.Must(t, client.Pods(namespace).Delete(ctx, "p", *metav1.NewDeleteOptions(0)))
	if _, err := client.Pods(namespace).Get(ctx, "p", metav1.GetOptions{}); !apierrors.IsNotFound(err) {
		t.Errorf("a forced delete left %v", err)
	}

	crd := crdgen.Simple(namespace+".example.com", "Widget")
	harness.Must(t, cluster.InstallCRDs(ctx, crd))
	widgets := fmt.Sprintf("/apis/%s/v1/namespaces/%s/widgets", crd.Spec.Group, namespace)
	for _, value := range []string{"keep", "delete"} {
		widget := fmt.Sprintf(`{"apiVersion":"%s/v1","kind":"Widget","metadata":{"name":%q,"annotations":{%q:%[2]q}}}`, crd.Spec.Group, value, policy)
		harness.Must(t, do(t, config, "POST", widgets, widget, "Content-Type", "application/json").Expect(http.StatusCreated))
	}
	harness.Must(t, do(t, config, "DELETE", widgets+"/keep", "").Expect(http.StatusForbidden))
	harness.Must(t, do(t, config, "DELETE", widgets, "").Expect(http.StatusForbidden))
	harness.Must(t, do(t, config, "DELETE", widgets+"/delete", "").Expect(http.StatusOK))
	harness.Must(t, do(t, config, "DELETE", "/apis/apiextensions.k8s.io/v1/customresourcedefinitions/"+crd.Name+"?dryRun=All", "").Expect(http.StatusOK))

	// Deleting a namespace is not covered, whatever it holds.
	createSecret(t, cluster, namespace, "db", keep())
	harness.Must(t, client.Namespaces().Delete(ctx, namespace, metav1.DeleteOptions{}))
}

func denyDeletesCollections(t *testing.T, cluster *harness.Cluster) {
	namespace, config := newNamespace(t, cluster), denying(cluster, nil)
	// The kept object sorts onto the second page.
	const many = 251
	for i := range many {
		createSecret(t, cluster, namespace, fmt.Sprintf("s%03d", i), nil)
	}
	createSecret(t, cluster, namespace, "z", keep())
	harness.Must(t, do(t, config, "DELETE", secrets(namespace), "").Expect(http.StatusForbidden))

	deleted := func(query string) int {
		t.Helper()
		reply := do(t, config, "DELETE", secrets(namespace)+query, "")
		if reply.Status != http.StatusOK || !strings.Contains(string(reply.Body), `"kind":"SecretList"`) {
			t.Fatalf("%s: got %d %s", query, reply.Status, reply.Body)
		}
		return len(itemsOf(t, reply.Body))
	}
	if got := fmt.Sprint(deleted("?limit=2"), deleted("?labelSelector=name=none"), deleted("?fieldSelector=metadata.name!=z")); got != fmt.Sprint(2, 0, many-2) {
		t.Errorf("the replies list %s objects", got)
	}
	expectSecrets(t, cluster, namespace, "z")
}
