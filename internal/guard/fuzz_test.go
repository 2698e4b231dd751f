package guard

import (
	"net/http"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	webhookerrors "k8s.io/apiserver/pkg/admission/plugin/webhook/errors"

	"breakwater.dev/breakwater/internal/status"
)

func FuzzParseCallFailure(f *testing.F) {
	f.Add("hook.example.com", hangUp("w").Message)
	f.Add("\"\r\n\xff", `Internal error occurred: failed calling webhook "`)
	f.Fuzz(func(t *testing.T, name, text string) {
		denial := webhookerrors.ToStatusErr(name, &metav1.Status{Code: 500, Reason: metav1.StatusReasonInternalError, Message: text})
		if failure := parseCallFailure(denial.Status()); failure != nil {
			t.Errorf("a denial was taken for %+v", failure)
		}
		if failure := parseCallFailure(callError(name, `failed to call webhook: Post "`+text)); failure == nil || !failure.transient || failure.webhook != oneLine(name) {
			t.Errorf("a failed call was taken for %+v", failure)
		}
		parseCallFailure(metav1.Status{Reason: metav1.StatusReasonInternalError, Message: text})
	})
}

// Options that can be read and pinned must come out pinned, and as dry as they went in.
func FuzzPinDeleteOptions(f *testing.F) {
	for i, mediaType := range mediaTypes() {
		options := &metav1.DeleteOptions{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "DeleteOptions"}, DryRun: []string{"All"}}
		f.Add(uint8(i), false, "", encode(f, mediaType, options))
		f.Add(uint8(i), true, "", gzipped(f, encode(f, mediaType, options)))
	}
	f.Add(uint8(0), false, "dryRun=All&uid=1", []byte{})
	f.Add(uint8(0), false, "", []byte("null"))
	f.Add(uint8(1), false, "", []byte("\xef\xbb\xbfdryRun: [All]\r\npreconditions: null\r\n"))
	f.Fuzz(func(t *testing.T, format uint8, compressed bool, query string, body []byte) {
		req := newRequest(t, "DELETE", secret, "", "Content-Type", mediaTypes()[int(format)%len(mediaTypes())])
		req.URL.RawQuery = query
		if compressed {
			req.Header.Set("Content-Encoding", "gzip")
		}
		options, err := parseDeleteOptions(req, body)
		if err != nil {
			return
		}
		pinned, err := options.pin(req, "uid", "5")
		if err != nil {
			return
		}
		got, err := parseDeleteOptions(pinned, []byte(readAll(t, pinned.Body)))
		must(t, err)
		if got.Preconditions == nil || got.Preconditions.UID == nil || got.Preconditions.ResourceVersion == nil || isDryRun(got.DryRun) != isDryRun(options.DryRun) {
			t.Errorf("%+v became %+v", options.DeleteOptions, got.DeleteOptions)
		}
	})
}

// Whatever upstream sends, looking at it changes nothing.
func FuzzPeekingLeavesRepliesIntact(f *testing.F) {
	for _, mediaType := range mediaTypes() {
		failure := hangUp("w")
		f.Add(mediaType, "", encode(f, mediaType, &failure))
		f.Add(mediaType+"; charset=utf-8", "gzip", gzipped(f, encode(f, mediaType, &failure)))
	}
	f.Add(runtime.ContentTypeJSON, "", []byte(strings.Repeat("[", 2*maxStatusBytes)))
	loops := newDamper(WarnLoops)
	f.Fuzz(func(t *testing.T, contentType, encoding string, body []byte) {
		resp := status.ReplyWithBody(newRequest(t, "GET", secret, ""), http.StatusInternalServerError, contentType, body)
		defer resp.Body.Close()
		resp.Header.Set("Content-Encoding", encoding)
		statusOf(resp)
		if reply, err := peekReply(resp, maxObjectBytes); err == nil {
			loops.objectIn(reply)
		}
		if got := readAll(t, resp.Body); got != string(body) {
			t.Errorf("%q became %q", body, got)
		}
	})
}

func TestReadsPassEveryGuardUntouched(t *testing.T) {
	req, reply := newRequest(t, "GET", secret, ""), &http.Response{Body: http.NoBody}
	var transport http.RoundTripper = roundTripFunc(func(got *http.Request) (*http.Response, error) {
		if got != req {
			t.Error("upstream got another request")
		}
		return reply, nil
	})
	transport = newDamper(DampLoops).Wrap(NewKeptObjects(testConfig(), DenyKept).Wrap(NewWebhookRetry(testConfig(), RetryAll).Wrap(transport)))
	allocations := testing.AllocsPerRun(100, func() {
		resp, err := transport.RoundTrip(req)
		must(t, err)
		resp.Body.Close()
	})
	if allocations != 0 {
		t.Errorf("a read costs %v allocations", allocations)
	}
}
