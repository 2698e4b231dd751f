package backend

import (
	"bytes"
	"crypto/sha512"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/kube-openapi/pkg/handler3"
	"k8s.io/kube-openapi/pkg/spec3"
	"k8s.io/kube-openapi/pkg/validation/spec"

	"breakwater.dev/breakwater/test/harness"
)

// healthyDocuments are the generic API server's own, in JSON.
type healthyDocuments struct {
	gvk          schema.GroupVersionKind
	v2, v3       []byte
	otherV3      []byte
	failingPaths int
}

// documents are what the backend serves under one fault.
type documents struct {
	fault        SchemaFault
	v3Name       string
	failingPaths int
	v2, v3       []byte
}

// FailingV3Prefix starts the paths that Options.FailingV3Paths adds.
const FailingV3Prefix = "/openapi/v3/made-up-"

// DefinitionName returns the kind's name in a healthy document. A CRD's would be the same.
func (b *Backend) DefinitionName() string { return definitionName(b.GVK) }

func definitionName(gvk schema.GroupVersionKind) string {
	labels := strings.Split(gvk.Group, ".")
	slices.Reverse(labels)
	return strings.Join(append(labels, gvk.Version, gvk.Kind), ".")
}

func readDocuments(api http.Handler, gvk schema.GroupVersionKind) (healthyDocuments, error) {
	var errs []error
	read := func(path string) []byte {
		reply := httptest.NewRecorder()
		api.ServeHTTP(reply, httptest.NewRequest(http.MethodGet, path, nil))
		if reply.Code != http.StatusOK {
			errs = append(errs, fmt.Errorf("the backend's %s is %d: %s", path, reply.Code, reply.Body))
		}
		return reply.Body.Bytes()
	}
	healthy := healthyDocuments{gvk: gvk, v2: read("/openapi/v2"), v3: read("/openapi/v3/apis/" + gvk.GroupVersion().String())}
	return healthy, errors.Join(errs...)
}

func (h healthyDocuments) with(fault SchemaFault) (*documents, error) {
	var v2 spec.Swagger
	var v3 spec3.OpenAPI
	if err := errors.Join(json.Unmarshal(h.v2, &v2), json.Unmarshal(h.v3, &v3)); err != nil {
		return nil, err
	}
	schemas := spec.Definitions{}
	for name, schema := range v3.Components.Schemas {
		schemas[name] = *schema
	}
	if err := errors.Join(fault.spoil(v2.Definitions, "#/definitions/"), fault.spoil(schemas, "#/components/schemas/")); err != nil {
		return nil, err
	}
	for name, schema := range schemas {
		v3.Components.Schemas[name] = &schema
	}
	v2JSON, v2Err := json.Marshal(&v2)
	v3JSON, v3Err := json.Marshal(&v3)

	name := definitionName(h.gvk)
	if fault == SlashNames {
		name = h.gvk.Group + "/pkg/apis/" + h.gvk.Version + "." + h.gvk.Kind
	}
	finish := strings.NewReplacer(
		"/"+modelName, "/"+strings.ReplaceAll(name, "/", "~1"),
		modelName, name,
		`{"description":"`+deepMarker+`"}`,
		strings.Repeat(`{"type":"object","properties":{"inner":`, deepLevels)+`{"type":"string"}`+strings.Repeat("}}", deepLevels),
	)
	served := &documents{
		fault:        fault,
		failingPaths: h.failingPaths,
		v3Name:       "apis/" + h.gvk.GroupVersion().String(),
		v2:           []byte(finish.Replace(string(v2JSON))),
		v3:           []byte(strings.ReplaceAll(finish.Replace(string(v3JSON)), `{"description":"`+nullItemsMarker+`"}`, `{"type":"array","items":[null]}`)),
	}
	if h.otherV3 != nil {
		served.v3 = h.otherV3
	}
	return served, errors.Join(v2Err, v3Err)
}

func (d *documents) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	v3Path := "/openapi/v3/" + d.v3Name
	switch {
	case r.URL.Path == "/openapi/v2":
		// The API server holds all of this one in memory.
		d.send(w, r, d.v2, 8)
	case r.URL.Path == "/openapi/v3" && d.fault != NoV3:
		paths := map[string]handler3.OpenAPIV3DiscoveryGroupVersion{d.v3Name: {ServerRelativeURL: v3Path + "?hash=" + d.hash(d.v3)}}
		for i := range d.failingPaths {
			url := fmt.Sprint(FailingV3Prefix, i)
			paths[strings.TrimPrefix(url, "/openapi/v3/")] = handler3.OpenAPIV3DiscoveryGroupVersion{ServerRelativeURL: url + "?hash=" + d.hash(nil)}
		}
		writeJSON(w, handler3.OpenAPIV3Discovery{Paths: paths})
	case strings.HasPrefix(r.URL.Path, FailingV3Prefix):
		http.Error(w, "this document cannot be built", http.StatusInternalServerError)
	case r.URL.Path == v3Path && d.fault != NoV3:
		if given := r.URL.Query().Get("hash"); given != "" && given != d.hash(d.v3) {
			http.Redirect(w, r, v3Path+"?hash="+d.hash(d.v3), http.StatusMovedPermanently)
			return
		}
		d.send(w, r, d.v3, 512)
	default:
		http.NotFound(w, r)
	}
}

// hash covers the fault, so that it also moves for one that changes only how the bytes are sent.
func (d *documents) hash(body []byte) string {
	return fmt.Sprintf("%X", sha512.Sum512(append([]byte(d.fault), body...)))
}

func (d *documents) send(w http.ResponseWriter, r *http.Request, body []byte, endlessMiB int) {
	w.Header().Set("Content-Type", "application/json")
	switch d.fault {
	case EmptyDocument:
	case HangingDocument:
		stall(r)
	case EndlessDocument:
		_, err := io.WriteString(w, `{"info":{"description":"`)
		filler := bytes.Repeat([]byte("x"), 1<<20)
		for sent := 0; sent < endlessMiB && err == nil; sent++ {
			_, err = w.Write(filler)
		}
		stall(r)
	default:
		w.Header().Set("ETag", `"`+d.hash(body)+`"`)
		http.ServeContent(w, r, "", time.Time{}, bytes.NewReader(body))
	}
}

func stall(r *http.Request) {
	select {
	case <-r.Context().Done():
	case <-time.After(harness.Patience):
	}
	panic(http.ErrAbortHandler)
}
