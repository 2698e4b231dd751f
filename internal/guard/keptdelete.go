package guard

import (
	"encoding/json"
	"fmt"
	"mime"
	"net/http"
	"net/url"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"

	"breakwater.dev/breakwater/internal/status"
)

const (
	// maxChecks bounds how often a delete starts over because its object changed.
	maxChecks = 10
	// noObject is a UID that no object has. A delete that is pinned to it gets
	// upstream's own 404, 403 or empty list, and cannot hit an object made since the check.
	noObject types.UID = "breakwater-found-no-object"
	// maxMergedBytes bounds the list of deleted objects that a collection delete returns.
	maxMergedBytes = 16 << 20
	// maxWarnings bounds upstream's warnings that it passes on.
	maxWarnings = 10
)

// deletion is one caller's delete of an object or a collection.
type deletion struct {
	target
	policy KeptPolicy
	next   http.RoundTripper
	req    *http.Request
	// body is the request's body as it came, and options is what it says.
	body    []byte
	options deleteOptions
	// keptAndDeleted holds the kept objects that the policy let go.
	keptAndDeleted []metadata
	// deleted counts the objects of a collection that are gone.
	deleted int
}

// keptError lists the kept objects that stopped a deletion.
type keptError []metadata

func (e keptError) Error() string { return fmt.Sprintf("%d kept objects", len(e)) }

// readOptions reads and closes the request's body, which each pinned delete replaces.
func (d *deletion) readOptions() error {
	body, unread, err := peek(d.req.Context(), d.req.Body, maxOptionsBytes)
	if unread != nil {
		unread.Close()
	}
	if err == nil {
		d.body = body
		d.options, err = parseDeleteOptions(d.req, body)
	}
	return err
}

// run deletes only the very versions that it has seen to be not kept. Upstream
// enforces that, through preconditions, in the transaction that deletes.
func (d *deletion) run() (*http.Response, error) {
	ctx := d.req.Context()
	for check := 1; ; check++ {
		objects, err := d.read(ctx)
		if err != nil {
			return nil, err
		}
		if kept := slices.DeleteFunc(slices.Clone(objects), func(object metadata) bool { return !d.policy.protects(object) }); len(kept) > 0 {
			return nil, keptError(kept)
		}
		if d.name != "" {
			return d.deleteOne(objects, nil, func() ([]metadata, error) { return d.read(ctx) })
		}
		if len(objects) > 0 {
			return d.deleteEach(objects)
		}
		resp, err := d.send(metadata{}, nil)
		if err != nil || !isPreconditionFailure(resp) || check == maxChecks {
			return resp, err
		}
		resp.Body.Close()
	}
}

// deleteOne deletes the object that was read, if any. If that changed meanwhile it is checked again.
func (d *deletion) deleteOne(read []metadata, query url.Values, readAgain func() ([]metadata, error)) (*http.Response, error) {
	for check := 1; ; check++ {
		var object metadata
		if len(read) > 0 {
			object = read[0]
		}
		if d.policy.protects(object) {
			return nil, keptError{object}
		}
		resp, err := d.send(object, query)
		if err == nil && succeeded(resp) && object.kept {
			d.keptAndDeleted = append(d.keptAndDeleted, object)
		}
		if err != nil || !isPreconditionFailure(resp) {
			return resp, err
		}
		if check == maxChecks {
			warn(resp, "checked %d times that the object is not kept, and each time it changed before the delete; try again", check)
			return resp, nil
		}
		current, err := readAgain()
		if err == nil && slices.Equal(current, read) {
			// The precondition that failed is the caller's own.
			return resp, nil
		}
		resp.Body.Close()
		if err != nil {
			return nil, err
		}
		read = current
	}
}

// send forwards the delete, pinned to an object. A query narrows a collection to that object.
func (d *deletion) send(object metadata, query url.Values) (*http.Response, error) {
	if object == (metadata{}) {
		object.uid = noObject
	}
	req, err := d.options.pin(d.req, object.uid, object.resourceVersion)
	if err != nil {
		return nil, &readError{code: http.StatusBadRequest, message: "its options cannot carry a precondition: " + err.Error()}
	}
	if query != nil {
		req.URL.RawQuery = query.Encode()
		if d.returnsList() {
			req.Header.Set("Accept", runtime.ContentTypeJSON)
		}
	}
	return d.next.RoundTrip(req)
}

func isPreconditionFailure(resp *http.Response) bool {
	// A webhook can deny with 409 too, but cannot choose how the message begins.
	return resp.StatusCode == http.StatusConflict && strings.HasPrefix(statusOf(resp).Message, "Operation cannot be fulfilled")
}

// deleteEach deletes a collection one object at a time, as upstream does, since one
// request can carry the preconditions of only one. Each request is still a collection
// delete, so the caller needs no other right. It stops at the first error, as upstream does.
func (d *deletion) deleteEach(objects []metadata) (*http.Response, error) {
	merged := deletedList{whole: d.returnsList()}
	for _, object := range objects {
		readAgain := func() ([]metadata, error) {
			listed, err := d.list(d.req.Context(), d.narrowed(object.name))
			// An aggregated server may ignore the selector.
			return slices.DeleteFunc(listed, func(other metadata) bool { return other.name != object.name }), err
		}
		resp, err := d.deleteOne([]metadata{object}, d.narrowed(object.name), readAgain)
		if err != nil {
			return nil, err
		}
		if !succeeded(resp) {
			if d.progress() != "" {
				warn(resp, "stopped this delete at the error%s", d.progress())
			}
			return resp, nil
		}
		d.deleted++
		merged.add(resp)
		resp.Body.Close()
	}
	return merged.reply(d)
}

// returnsList reports whether the caller takes the deleted objects as a JSON list, and not only as a Table or as metadata.
func (d *deletion) returnsList() bool {
	return slices.ContainsFunc(strings.Split(d.req.Header.Get("Accept"), ","), func(clause string) bool {
		mediaType, params, _ := mime.ParseMediaType(clause)
		return params["as"] == "" && slices.Contains([]string{"", "*/*", "application/*", runtime.ContentTypeJSON}, mediaType)
	})
}

// progress is a sentence for an error that came part of the way through a collection.
func (d *deletion) progress() string {
	if d.deleted == 0 || isDryRun(d.options.DryRun) {
		return ""
	}
	return fmt.Sprintf(". Objects of the collection that were already deleted: %d", d.deleted)
}

// deletedList joins upstream's replies to the parts of a collection delete.
type deletedList struct {
	list struct {
		metav1.TypeMeta `json:",inline"`
		Metadata        metav1.ListMeta   `json:"metadata"`
		Items           []json.RawMessage `json:"items"`
	}
	// whole is true while list holds every deleted object.
	whole    bool
	bytes    int
	warnings []string
}

func (l *deletedList) add(resp *http.Response) {
	for _, warning := range resp.Header.Values("Warning") {
		if len(l.warnings) < maxWarnings && !slices.Contains(l.warnings, warning) {
			l.warnings = append(l.warnings, warning)
		}
	}
	part, err := peekReply(resp, maxMergedBytes)
	l.bytes += len(part.data)
	earlier := l.list.Items
	l.list.Items = nil
	l.whole = l.whole && err == nil && l.bytes <= maxMergedBytes && json.Unmarshal(part.data, &l.list) == nil && l.list.Items != nil
	if l.whole {
		l.list.Items = append(earlier, l.list.Items...)
	}
}

// reply gives the list if it can, and else the Status that the API also allows.
func (l *deletedList) reply(d *deletion) (resp *http.Response, err error) {
	if l.whole {
		body, err := json.Marshal(&l.list)
		if err != nil {
			return nil, err
		}
		resp = status.ReplyWithBody(d.req, http.StatusOK, runtime.ContentTypeJSON, body)
	} else {
		resp = status.Reply(d.req, metav1.Status{
			Status: metav1.StatusSuccess, Code: http.StatusOK,
			Details: &metav1.StatusDetails{Group: d.Group, Kind: d.Resource},
		})
	}
	for _, warning := range l.warnings {
		resp.Header.Add("Warning", warning)
	}
	return resp, nil
}
