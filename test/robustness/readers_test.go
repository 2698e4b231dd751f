package robustness

import (
	"context"
	"fmt"
	"math"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"breakwater.dev/breakwater/test/crdgen"
	"breakwater.dev/breakwater/test/harness"
	"breakwater.dev/breakwater/test/robustness/history"
)

const (
	// domain ends every API group that the test adds.
	domain     = ".example.com"
	churnGroup = "churn" + domain
	forever    = time.Duration(math.MaxInt64)
)

// A form is one document in one encoding.
type form struct {
	path, accept, group string
	parse               parseFunc
}

func aggregatedForm() form {
	return form{"/apis", harness.AcceptAggregatedDiscovery, "", parseAggregated}
}
func v2Form() form { return form{"/openapi/v2", harness.AcceptV2Protobuf, "", parseV2} }

func forms() []form {
	return []form{
		aggregatedForm(),
		v2Form(),
		{"/apis/" + churnGroup + "/v1", "application/json", churnGroup, parseLegacy},
		{"/openapi/v3/apis/" + churnGroup + "/v1", "application/json", churnGroup, parseV3},
	}
}

// A reader revalidates its copy as kubectl does, so a wrong 304 shows as an old document.
type reader struct {
	run     *run
	replica int
	form    form

	etag string
	held *history.Document
}

func (r *run) readers(replicas ...int) (readers []*reader) {
	for _, replica := range replicas {
		for _, form := range forms() {
			readers = append(readers, &reader{run: r, replica: replica, form: form})
		}
	}
	return readers
}

func (a *reader) read(ctx context.Context) {
	r := a.run
	headers := []string{"Accept", a.form.accept}
	if a.etag != "" {
		headers = append(headers, "If-None-Match", a.etag)
	}
	call, reply := r.send(ctx, request{a.replica, r.replicas[a.replica].Config(r.agent), http.MethodGet, a.form.path + "?timeout=32s", nil, headers})
	warnings := reply.Header.Values("Warning")
	read := history.Read{
		Call: call, Path: a.form.path, Group: a.form.group,
		Warned: len(warnings) > 0, Stale: slices.ContainsFunc(warnings, admitsStaleness),
	}
	if call.Code == http.StatusOK {
		a.etag, a.held = reply.Header.Get("ETag"), r.parsed.document(reply.Body, a.form.parse)
	}
	if call.OK() {
		read.Document = a.held
	}
	record(r, &r.history.Reads, read)
}

func admitsStaleness(warning string) bool { return strings.Contains(warning, "may be stale") }

func readAtOnce(ctx context.Context, readers []*reader) {
	var wg sync.WaitGroup
	for _, reader := range readers {
		wg.Go(func() { reader.read(ctx) })
	}
	wg.Wait()
}

// churn adds and deletes CRDs directly, and asks both replicas the moment that it sees a new one.
func (r *run) churn(ctx context.Context) {
	type addition struct {
		crd  string
		kind history.Kind
	}
	crds := r.cluster.Extensions.ApiextensionsV1().CustomResourceDefinitions()
	readers := r.readers(0, 1)
	var live []addition
	var serial int
	repeat(ctx, 3*time.Second, func(ctx context.Context) {
		if len(live) == 3 {
			live[0].kind.End = r.now()
			record(r, &r.history.Kinds, live[0].kind)
			r.deleting.Lock()
			r.insist(ctx, "deleting a CRD", func(ctx context.Context) error { return r.deleteCRD(ctx, live[0].crd) })
			r.awaitDiscovery(ctx, live[0].crd, live[0].kind, false)
			r.deleting.Unlock()
			live = live[1:]
		}
		serial++
		crd := crdgen.Simple(churnGroup, fmt.Sprintf("Churn%dThing", serial))
		kind := history.Kind{Name: churnGroup + "/" + crd.Spec.Names.Kind}
		r.insist(ctx, "creating a CRD", func(ctx context.Context) error {
			if _, err := crds.Create(ctx, crd, metav1.CreateOptions{}); !apierrors.IsAlreadyExists(err) {
				return err
			}
			return nil
		})
		r.awaitDiscovery(ctx, crd.Name, kind, true)
		kind.Span = history.Span{Start: r.now(), End: forever}
		live = append(live, addition{crd.Name, kind})
		readAtOnce(ctx, readers)
	})
	for _, last := range live {
		record(r, &r.history.Kinds, last.kind)
	}
}

func (r *run) awaitDiscovery(ctx context.Context, crd string, kind history.Kind, present bool) {
	touched := r.now()
	r.insist(ctx, "waiting for direct discovery", func(ctx context.Context) error {
		// An API server that is killed while it establishes a CRD goes on only at the CRD's next update.
		if present && r.now()-touched > 5*time.Second {
			touched = r.now()
			if err := r.cluster.EditCRD(ctx, crd, func(c *harness.CRD) { c.Annotations = map[string]string{"touched": touched.String()} }); err != nil {
				return err
			}
		}
		reply, err := r.getDirectly(ctx, clientTimeout, "/apis", "Accept", harness.AcceptAggregatedDiscovery)
		if err == nil && r.parsed.document(reply.Body, parseAggregated).Has(kind.Name) != present {
			return fmt.Errorf("the presence of %s is not %v", kind.Name, present)
		}
		return err
	})
}

// insist retries through outages, and fails the test if even that does not help.
func (r *run) insist(ctx context.Context, what string, try func(context.Context) error) {
	if err := harness.Until(ctx, try); err != nil {
		r.t.Errorf("%s: %v", what, err)
	}
}
