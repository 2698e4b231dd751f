package guard

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strconv"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"

	"breakwater.dev/breakwater/internal/diagnose"
)

const (
	pageSize     = 250
	maxPageBytes = 64 << 20
	// maxCollection bounds the objects that one collection delete is checked for.
	maxCollection = 50_000
)

// metadata is what a delete needs to know of an object. The zero value stands for no object.
type metadata struct {
	name, resourceVersion, hook string
	uid                         types.UID
	kept                        bool
	// hasDeletePolicy is true for a hook that itself tells Argo CD when to delete it.
	hasDeletePolicy bool
}

func metadataOf(object *metav1.PartialObjectMetadata) (metadata, error) {
	if object.Name == "" {
		return metadata{}, &readError{message: "upstream's reply is not an object"}
	}
	// Helm ignores case and spaces. An object that is being deleted is past saving.
	kept := strings.EqualFold(strings.TrimSpace(object.Annotations[policyAnnotation]), "keep") && object.DeletionTimestamp == nil
	hook, isHook := diagnose.SummarizeHook(diagnose.Object{}, object.Annotations)
	return metadata{
		name: object.Name, uid: object.UID, resourceVersion: object.ResourceVersion,
		hook: hookOf(object.Annotations), kept: kept, hasDeletePolicy: isHook && hook.HasDeletePolicy(),
	}, nil
}

// hookOf returns the annotation that makes an object a hook, with its value. Argo CD's own takes precedence.
func hookOf(annotations map[string]string) string {
	for _, key := range []string{"argocd.argoproj.io/hook", "helm.sh/hook"} {
		if value := annotations[key]; value != "" {
			return key + ": " + oneLine(value)
		}
	}
	return ""
}

// readError says why the objects of a delete could not be read.
type readError struct {
	// code is upstream's status code, or 0 if it gave no usable reply.
	code       int
	message    string
	retryAfter int
}

func (e *readError) Error() string { return e.message }

// status is the refusal of a delete that could not be checked. It is safe to retry.
func (e *readError) status(d *deletion) metav1.Status {
	status := metav1.Status{
		Status:  metav1.StatusFailure,
		Code:    http.StatusServiceUnavailable,
		Reason:  metav1.StatusReasonServiceUnavailable,
		Details: &metav1.StatusDetails{Group: d.Group, Kind: d.Resource, Name: d.name, RetryAfterSeconds: int32(min(e.retryAfter, 3600))},
	}
	if d.policy == DenyKeptData {
		// client-go then tries again, so that one failed read does not fail a sync.
		status.Details.RetryAfterSeconds = max(status.Details.RetryAfterSeconds, 1)
	}
	advice := ""
	switch e.code {
	case http.StatusForbidden:
		status.Code, status.Reason = http.StatusForbidden, metav1.StatusReasonForbidden
		advice = ". To delete an object a caller needs get as well, and list for a collection"
	case http.StatusTooManyRequests:
		status.Code, status.Reason = http.StatusTooManyRequests, metav1.StatusReasonTooManyRequests
	case http.StatusBadRequest:
		status.Code, status.Reason = http.StatusBadRequest, metav1.StatusReasonBadRequest
	}
	status.Message = fmt.Sprintf("Breakwater refuses this delete (--protect-kept=%s), because it could not check for the annotation %s: %s%s%s",
		d.policy, policyAnnotation, oneLine(e.message), advice, d.progress())
	return status
}

// read returns the objects that the delete applies to, as far as it could read them.
func (d *deletion) read(ctx context.Context) ([]metadata, error) {
	if d.name == "" {
		return d.list(ctx, d.req.URL.Query())
	}
	var object metav1.PartialObjectMetadata
	query := url.Values{"timeout": d.req.URL.Query()["timeout"]}
	if err := d.get(ctx, query, "PartialObjectMetadata", &object); err != nil {
		return nil, ignoreAbsent(err)
	}
	found, err := metadataOf(&object)
	if err != nil {
		return nil, err
	}
	return []metadata{found}, nil
}

// list reads what a collection delete with that query would.
func (d *deletion) list(ctx context.Context, query url.Values) ([]metadata, error) {
	query.Del("watch")
	// Upstream deletes only one page if the caller set a limit.
	limit, _ := strconv.Atoi(query.Get("limit"))
	if limit <= 0 {
		query.Set("limit", strconv.Itoa(pageSize))
	}
	var objects []metadata
	for {
		var page metav1.PartialObjectMetadataList
		if err := d.get(ctx, query, "PartialObjectMetadataList", &page); err != nil {
			if len(objects) == 0 {
				err = ignoreAbsent(err)
			}
			return objects, err
		}
		for i := range page.Items {
			found, err := metadataOf(&page.Items[i])
			if err != nil {
				return objects, err
			}
			objects = append(objects, found)
		}
		if len(objects) > maxCollection {
			return objects, &readError{code: http.StatusBadRequest, message: fmt.Sprintf("it selects more than %d objects; narrow it with a selector", maxCollection)}
		}
		if limit > 0 || page.Continue == "" {
			return objects, nil
		}
		query.Set("continue", page.Continue)
		query.Del("resourceVersion")
		query.Del("resourceVersionMatch")
	}
}

// narrowed returns the query of a collection delete, cut down to the present state of one object.
func (d *deletion) narrowed(name string) url.Values {
	query := d.req.URL.Query()
	for _, key := range []string{"limit", "continue", "resourceVersion", "resourceVersionMatch"} {
		query.Del(key)
	}
	selector := fields.OneTermEqualSelector("metadata.name", name).String()
	if own := query.Get("fieldSelector"); own != "" {
		selector = own + "," + selector
	}
	query.Set("fieldSelector", selector)
	return query
}

// ignoreAbsent drops the error for an object that does not exist, or a resource
// that cannot be read at all. The delete is then pinned to no object.
func ignoreAbsent(err error) error {
	if failed, ok := errors.AsType[*readError](err); ok && (failed.code == http.StatusNotFound || failed.code == http.StatusMethodNotAllowed) {
		return nil
	}
	return err
}

// get reads the delete's own path with the caller's own credentials. It asks
// for metadata only, which keeps a Secret's data out of this process.
func (d *deletion) get(ctx context.Context, query url.Values, as string, into runtime.Object) error {
	req := withBody(d.req, nil).WithContext(ctx)
	req.Method, req.URL.RawQuery = http.MethodGet, query.Encode()
	for _, header := range []string{"Content-Type", "Content-Encoding", "Accept-Encoding", "Expect", "Audit-Id", "If-None-Match", "If-Modified-Since", "Range"} {
		req.Header.Del(header)
	}
	partial := ";as=" + as + ";g=meta.k8s.io;v=v1"
	req.Header.Set("Accept", runtime.ContentTypeProtobuf+partial+","+runtime.ContentTypeJSON+partial+","+runtime.ContentTypeJSON)
	resp, err := d.next.RoundTrip(req)
	if err != nil {
		return &readError{message: err.Error()}
	}
	defer resp.Body.Close()
	if resp.StatusCode != http.StatusOK {
		retryAfter, _ := strconv.Atoi(resp.Header.Get("Retry-After"))
		return &readError{code: resp.StatusCode, message: cmp.Or(statusOf(resp).Message, "upstream answered "+resp.Status), retryAfter: max(retryAfter, 0)}
	}
	if err := decodeReply(resp, maxPageBytes, into); err != nil {
		return &readError{message: "upstream's reply is unusable: " + err.Error()}
	}
	return nil
}
