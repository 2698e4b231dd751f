package guard

import (
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus/testutil"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/utils/ptr"

	"breakwater.dev/breakwater/internal/status"
)

// These tests cover what a real API server cannot be made to do on demand; test/guards covers the rest.

const secret = "/api/v1/namespaces/a/secrets/db"

func objectReply(t testing.TB, req *http.Request, resourceVersion, policy string) (*http.Response, error) {
	object := &metav1.PartialObjectMetadata{ObjectMeta: metav1.ObjectMeta{
		Name: "db", UID: "uid", ResourceVersion: resourceVersion, Annotations: map[string]string{policyAnnotation: policy},
	}}
	return status.ReplyWithBody(req, http.StatusOK, runtime.ContentTypeJSON, encode(t, runtime.ContentTypeJSON, object)), nil
}

func TestAnUnreadableObject(t *testing.T) {
	failWith := func(err *apierrors.StatusError) roundTripFunc {
		return func(req *http.Request) (*http.Response, error) { return statusReply(req, err.Status()) }
	}
	for name, test := range map[string]struct {
		read       roundTripFunc
		code       int
		retryAfter string
	}{
		"an expired token": {failWith(apierrors.NewUnauthorized("Unauthorized")), 401, ""},
		"throttling":       {failWith(apierrors.NewTooManyRequests("busy", 7)), 429, "7"},
		"a server error":   {failWith(apierrors.NewInternalError(errors.New("conversion webhook failed"))), 503, ""},
		"no connection":    {func(*http.Request) (*http.Response, error) { return nil, errors.New("connection refused") }, 503, ""},
		"no object":        {okReply, 503, ""},
		"a login page": {func(req *http.Request) (*http.Response, error) {
			return status.ReplyWithBody(req, http.StatusOK, "text/html", []byte("<html>")), nil
		}, 503, ""},
	} {
		t.Run(name, func(t *testing.T) {
			deletes := 0
			upstream := roundTripFunc(func(req *http.Request) (*http.Response, error) {
				if req.Method == http.MethodGet {
					return test.read(req)
				}
				deletes++
				return okReply(req)
			})
			got := send(t, NewKeptObjects(testConfig(), DenyKept).Wrap(upstream), newRequest(t, "DELETE", secret, ""))
			if deletes != 0 || got.code != test.code || got.header.Get("Retry-After") != test.retryAfter {
				t.Errorf("deny made %d deletes and gave %+v", deletes, got)
			}
			got = send(t, NewKeptObjects(testConfig(), WarnKept).Wrap(upstream), newRequest(t, "DELETE", secret, ""))
			if deletes != 1 || got.code != http.StatusOK {
				t.Errorf("warn made %d deletes and gave %+v", deletes, got)
			}
		})
	}
}

func TestDenyDataRefusesOnlyArgoCDsDeletesOfData(t *testing.T) {
	const (
		controller = "argocd-application-controller/v0.0.0 (linux/amd64)"
		helmPolicy = "helm.sh/hook-delete-policy"
		argoPolicy = "argocd.argoproj.io/hook-delete-policy"
	)
	hook := func(key, value string) map[string]string {
		return map[string]string{policyAnnotation: "keep", "helm.sh/hook": "pre-install", key: value}
	}
	kept := map[string]string{policyAnnotation: "keep"}
	for name, test := range map[string]struct {
		agent, path string
		annotations map[string]string
		want        string
	}{
		"a Secret":                     {controller, secret, kept, "denied"},
		"Secrets":                      {controller, "/api/v1/namespaces/a/secrets", kept, "denied"},
		"a claim":                      {controller, "/api/v1/namespaces/a/persistentvolumeclaims/db", kept, "denied"},
		"a volume":                     {"argocd-server/v0.0.0", "/api/v1/persistentvolumes/db", kept, "denied"},
		"a hook":                       {controller, secret, hook("a", "b"), "denied"},
		"an unknown policy":            {controller, secret, hook(helmPolicy, "never"), "denied"},
		"Helm's word under Argo's key": {controller, secret, hook(argoPolicy, "hook-succeeded"), "denied"},
		"a policy, but no hook":        {controller, secret, map[string]string{policyAnnotation: "keep", helmPolicy: "hook-succeeded"}, "denied"},
		"Helm's policy":                {controller, secret, hook(helmPolicy, "never, before-hook-creation"), "warned"},
		"Argo CD's policy":             {controller, secret, hook(argoPolicy, "HookFailed"), "warned"},
		"another caller":               {"kubectl/v1.34.3", secret, kept, "warned"},
		"another kind":                 {controller, "/api/v1/namespaces/a/configmaps/db", kept, "warned"},
		"another group's secrets":      {controller, "/apis/example.com/v1/namespaces/a/secrets/db", kept, "warned"},
		"a Secret that is not kept":    {controller, secret, nil, ""},
	} {
		t.Run(name, func(t *testing.T) {
			deletes := 0
			g := NewKeptObjects(testConfig(), DenyKeptData)
			got := send(t, g.Wrap(roundTripFunc(func(req *http.Request) (*http.Response, error) {
				if req.Method == http.MethodDelete {
					deletes++
					return okReply(req)
				}
				object := metav1.PartialObjectMetadata{ObjectMeta: metav1.ObjectMeta{Name: "db", Annotations: test.annotations}}
				body := encode(t, runtime.ContentTypeJSON, &object)
				if strings.HasSuffix(req.URL.Path, "/secrets") {
					body = encode(t, runtime.ContentTypeJSON, &metav1.PartialObjectMetadataList{Items: []metav1.PartialObjectMetadata{object}})
				}
				return status.ReplyWithBody(req, http.StatusOK, runtime.ContentTypeJSON, body), nil
			})), newRequest(t, "DELETE", test.path, "", "User-Agent", test.agent))

			denied := test.want == "denied"
			if (deletes == 0) != denied || (got.code == http.StatusForbidden) != denied || strings.Contains(got.body, "--protect-kept=deny-data") != denied {
				t.Errorf("%d deletes gave %+v", deletes, got)
			}
			if test.want == "" {
				if got.warnings() != "" || len(g.Deletes()) > 0 {
					t.Errorf("got %s and %+v", got.warnings(), g.Deletes())
				}
			} else if records := g.Deletes(); got.warnings() == "" || len(records) != 1 || records[0].Denied != denied || testutil.ToFloat64(g.deletes.WithLabelValues(test.want)) != 1 {
				t.Errorf("it was not reported as %s: %s, %+v", test.want, got.warnings(), records)
			}
		})
	}
}

func TestDenyDataAfterAFailedRead(t *testing.T) {
	const body = `{"propagationPolicy": "Foreground"}`
	for name, test := range map[string]struct {
		failure               *apierrors.StatusError
		code                  int
		retryAfter, forwarded string
	}{
		"one that may pass asks for a retry": {apierrors.NewInternalError(errors.New("etcdserver: leader changed")), 503, "1", ""},
		"a lack of rights forwards":          {apierrors.NewForbidden(schema.GroupResource{Resource: "secrets"}, "db", errors.New("RBAC")), 200, "", body},
	} {
		forwarded := ""
		got := send(t, NewKeptObjects(testConfig(), DenyKeptData).Wrap(roundTripFunc(func(req *http.Request) (*http.Response, error) {
			if req.Method == http.MethodGet {
				return statusReply(req, test.failure.Status())
			}
			forwarded = readAll(t, req.Body)
			return okReply(req)
		})), newRequest(t, "DELETE", secret, body, "User-Agent", "argocd-application-controller/v0.0.0"))
		if got.code != test.code || got.header.Get("Retry-After") != test.retryAfter || forwarded != test.forwarded {
			t.Errorf("%s: got %+v, and upstream got %q", name, got, forwarded)
		}
	}
}

func TestOnlyARealDeleteOfAKeptHookIsReported(t *testing.T) {
	upstream := roundTripFunc(func(req *http.Request) (*http.Response, error) {
		hook := &metav1.PartialObjectMetadata{ObjectMeta: metav1.ObjectMeta{
			Name: "db", Annotations: map[string]string{policyAnnotation: "keep", "argocd.argoproj.io/hook": "PreSync"},
		}}
		return status.ReplyWithBody(req, http.StatusOK, runtime.ContentTypeJSON, encode(t, runtime.ContentTypeJSON, hook)), nil
	})
	guard := NewKeptObjects(testConfig(), WarnKept)
	for reported, query := range []string{"?dryRun=All", ""} {
		got := send(t, guard.Wrap(upstream), newRequest(t, "DELETE", secret+query, ""))
		counted := testutil.ToFloat64(guard.deletes.WithLabelValues("warned"))
		if !strings.Contains(got.warnings(), "sync-wave") || len(guard.Deletes()) != reported || counted != float64(reported) {
			t.Errorf("after a delete with %q: %v counted, %+v, and the warnings %s", query, counted, guard.Deletes(), got.warnings())
		}
	}
}

func TestWarnForwardsTheDeleteUnchangedAfterAHungRead(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const body = `{"orphanDependents": true}`
		upstream := roundTripFunc(func(req *http.Request) (*http.Response, error) {
			if req.Method == http.MethodGet {
				<-req.Context().Done()
				return nil, req.Context().Err()
			}
			if got := readAll(t, req.Body); got != body {
				t.Errorf("upstream got %q", got)
			}
			return okReply(req)
		})
		began := time.Now()
		got := send(t, NewKeptObjects(testConfig(), WarnKept).Wrap(upstream), newRequest(t, "DELETE", secret, body))
		if got.code != http.StatusOK || time.Since(began) != warnCheckTimeout {
			t.Errorf("got %+v after %v", got, time.Since(began))
		}
	})
}

func TestAnObjectThatNeverHoldsStillIsNotDeletedUnchecked(t *testing.T) {
	reads, deletes := 0, 0
	upstream := roundTripFunc(func(req *http.Request) (*http.Response, error) {
		if req.Header.Get("Authorization") != "Bearer caller" || req.Header.Get("Impersonate-User") != "ann" {
			t.Errorf("a %s lost the caller's credentials: %v", req.Method, req.Header)
		}
		if req.Method == http.MethodGet {
			reads++
			return objectReply(t, req, strconv.Itoa(reads), "")
		}
		deletes++
		if body := readAll(t, req.Body); !strings.Contains(body, fmt.Sprintf(`"resourceVersion":"%d"`, reads)) {
			t.Errorf("delete %d is not pinned: %s", deletes, body)
		}
		return statusReply(req, apierrors.NewConflict(schema.GroupResource{Resource: "secrets"}, "db", errors.New("precondition")).Status())
	})
	got := send(t, NewKeptObjects(testConfig(), DenyKept).Wrap(upstream), newRequest(t, "DELETE", secret, "", "Impersonate-User", "ann"))
	if deletes != maxChecks || got.code != http.StatusConflict || !strings.Contains(got.warnings(), "try again") {
		t.Errorf("%d deletes gave %+v", deletes, got)
	}
}

func TestKeptRecordsAreBoundedAndExpire(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := NewKeptObjects(testConfig(), DenyKept)
		transport := g.Wrap(roundTripFunc(func(req *http.Request) (*http.Response, error) { return objectReply(t, req, "1", " Keep\n") }))
		for i := range 2 * maxKeptRecords {
			send(t, transport, newRequest(t, "DELETE", fmt.Sprintf("/api/v1/namespaces/n%03d/secrets/db", i), ""))
			time.Sleep(time.Second)
		}
		if deletes := g.Deletes(); len(deletes) != maxKeptRecords || deletes[0].Object.Namespace != fmt.Sprint("n", maxKeptRecords) {
			t.Errorf("%d records, the first %+v", len(deletes), deletes[0])
		}
		time.Sleep(keptMemory)
		if deletes := g.Deletes(); len(deletes) != 0 {
			t.Errorf("%d records remain", len(deletes))
		}
	})
}

func TestPinningKeepsTheOptionsAndTheirForm(t *testing.T) {
	for _, mediaType := range mediaTypes() {
		for _, encoding := range []string{"", "gzip"} {
			body := encode(t, mediaType, &metav1.DeleteOptions{
				TypeMeta:           metav1.TypeMeta{APIVersion: "example.com/v1", Kind: "DeleteOptions"},
				GracePeriodSeconds: ptr.To[int64](7), DryRun: []string{"All"}, Preconditions: metav1.NewUIDPreconditions("callers"),
			})
			if encoding != "" {
				body = gzipped(t, body)
			}
			req := newRequest(t, "DELETE", secret, "", "Content-Type", mediaType, "Content-Encoding", encoding)
			options, err := parseDeleteOptions(req, body)
			must(t, err)
			pinned, err := options.pin(req, "ours", "5")
			must(t, err)
			got, err := parseDeleteOptions(pinned, []byte(readAll(t, pinned.Body)))
			must(t, err)
			if *got.GracePeriodSeconds != 7 || !isDryRun(got.DryRun) || *got.Preconditions.UID != "callers" || *got.Preconditions.ResourceVersion != "5" ||
				got.body.mediaType != mediaType || got.gzipped != (encoding != "") {
				t.Errorf("%s %s: got %+v", mediaType, encoding, got)
			}
		}
	}
	pinned, err := withPreconditions(payload{runtime.ContentTypeJSON, []byte(`{"future":9007199254740993}`)}, metav1.Preconditions{})
	if err != nil || !strings.Contains(string(pinned), `"future":9007199254740993`) {
		t.Errorf("an unknown option became %s, %v", pinned, err)
	}
}

func TestDenyRefusesOptionsThatItCannotPin(t *testing.T) {
	upstream := roundTripFunc(func(req *http.Request) (*http.Response, error) {
		t.Errorf("a %s was forwarded", req.Method)
		return okReply(req)
	})
	bomb := string(gzipped(t, []byte("{"+strings.Repeat(" ", 100*maxOptionsBytes)+"}")))
	for cause, req := range map[string]*http.Request{
		"parse error":       newRequest(t, "DELETE", secret, "{"),
		"text/xml":          newRequest(t, "DELETE", secret, "<a/>", "Content-Type", "text/xml"),
		"larger than 65536": newRequest(t, "DELETE", secret, strings.Repeat(" ", maxOptionsBytes+1)),
		"it is larger than": newRequest(t, "DELETE", secret, bomb, "Content-Encoding", "gzip"),
	} {
		if got := send(t, NewKeptObjects(testConfig(), DenyKept).Wrap(upstream), req); got.code != http.StatusBadRequest || !strings.Contains(got.body, cause) {
			t.Errorf("got %+v, want 400 with %q", got, cause)
		}
	}
}
