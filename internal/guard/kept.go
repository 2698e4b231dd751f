package guard

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"breakwater.dev/breakwater/internal/caller"
	"breakwater.dev/breakwater/internal/diagnose"
	"breakwater.dev/breakwater/internal/replay"
	"breakwater.dev/breakwater/internal/status"
)

const (
	policyAnnotation = "helm.sh/resource-policy"

	// warnCheckTimeout is the longest that a delete waits for a check that can only warn.
	warnCheckTimeout = 2 * time.Second
	// A kept object's deletion is reported for keptMemory, for at most maxKeptRecords objects.
	keptMemory     = time.Hour
	maxKeptRecords = 256
)

// KeptPolicy says what [KeptObjects] does about the deletion of a kept object. It is a value of --protect-kept.
type KeptPolicy string

const (
	// WarnKept forwards the delete unchanged, and reports it.
	WarnKept KeptPolicy = "warn"
	// DenyKept refuses it.
	DenyKept KeptPolicy = "deny"
	// DenyKeptData refuses Argo CD's delete of a Secret, a PersistentVolumeClaim or a PersistentVolume,
	// unless the object's own hook delete policy asks for it. Otherwise it is [WarnKept].
	DenyKeptData KeptPolicy = "deny-data"
)

// forDelete returns the policy that applies to one request.
func (p KeptPolicy) forDelete(req *http.Request, t target) KeptPolicy {
	holdsData := t.Group == "" && slices.Contains([]string{"secrets", "persistentvolumeclaims", "persistentvolumes"}, t.Resource)
	if p == DenyKeptData && (!holdsData || !caller.IsArgoCD(caller.ProgramOf(req))) {
		return WarnKept
	}
	return p
}

// protects reports whether a policy that refuses deletes does so for this object.
func (p KeptPolicy) protects(object metadata) bool {
	return object.kept && (p == DenyKept || !object.hasDeletePolicy)
}

// KeptObjects watches over objects that are annotated helm.sh/resource-policy: keep.
type KeptObjects struct {
	Config
	policy  KeptPolicy
	deletes *prometheus.CounterVec

	mu      sync.Mutex
	records map[diagnose.Object]diagnose.KeptDelete
}

// NewKeptObjects returns the guard and registers its metrics.
func NewKeptObjects(config Config, policy KeptPolicy) *KeptObjects {
	g := &KeptObjects{
		Config:  config,
		policy:  policy,
		records: map[diagnose.Object]diagnose.KeptDelete{},
		deletes: promauto.With(config.Metrics).NewCounterVec(prometheus.CounterOpts{
			Name: "breakwater_kept_deletes_total",
			Help: "Deletes of kept objects that were warned of or denied, and deletes whose object was unreadable.",
		}, []string{"action"}),
	}
	for _, action := range []string{"warned", "denied", "unreadable"} {
		g.deletes.WithLabelValues(action)
	}
	return g
}

// Wrap puts the guard in front of next.
func (g *KeptObjects) Wrap(next http.RoundTripper) http.RoundTripper {
	return roundTripFunc(func(req *http.Request) (*http.Response, error) {
		if req.Method != http.MethodDelete {
			return next.RoundTrip(req)
		}
		t, ok := g.parseWrite(req)
		if !ok || t.subresource != "" {
			return next.RoundTrip(req)
		}
		d := &deletion{next: next, req: req, target: t, policy: g.policy.forDelete(req, t)}
		if d.policy == WarnKept {
			return g.forwardAndWarn(d)
		}
		err := d.readOptions()
		if cause := context.Cause(req.Context()); cause != nil {
			return nil, cause
		}
		if err != nil {
			refusal := apierrors.NewBadRequest(oneLine("Breakwater cannot read the options of this delete: " + err.Error()))
			return status.Reply(req, refusal.Status()), nil //nolint:nilerr // The error goes to the caller, as a reply.
		}
		return g.deleteUnlessKept(d)
	})
}

// forwardAndWarn never refuses, and leaves the delete most of its caller's time.
func (g *KeptObjects) forwardAndWarn(d *deletion) (*http.Response, error) {
	deadline, _ := deadlineOf(d.req)
	ctx, cancel := context.WithTimeout(d.req.Context(), min(warnCheckTimeout, time.Until(deadline)/4))
	objects, readErr := d.read(ctx)
	cancel()
	kept := slices.DeleteFunc(objects, func(object metadata) bool { return !object.kept })

	req, recording := replay.Record(d.req)
	defer recording.Release()
	resp, err := d.next.RoundTrip(req)
	if err != nil || !succeeded(resp) {
		return resp, err
	}
	if readErr != nil {
		g.reportUnchecked(d, readErr)
	}
	if len(kept) > 0 {
		d.options, _ = sentOptions(req, recording) // Without them, a dry run counts as a real delete.
		g.reportDeleted(d, kept, resp)
	}
	return resp, nil
}

func (g *KeptObjects) reportUnchecked(d *deletion, cause error) {
	g.deletes.WithLabelValues("unreadable").Inc()
	g.Log.V(2).Info("Forwarded a delete without checking for kept objects", "object", oneLine(d.object(d.name).String()), "cause", oneLine(cause.Error()))
}

func (g *KeptObjects) reportDeleted(d *deletion, kept []metadata, resp *http.Response) {
	g.report(d, kept, "warned")
	warn(resp, "let this delete through, although %s", describeKept(d.target, kept))
}

func (g *KeptObjects) deleteUnlessKept(d *deletion) (*http.Response, error) {
	resp, err := d.run()
	var kept keptError
	var unreadable *readError
	switch {
	case errors.As(err, &kept):
		g.report(d, kept, "denied")
		cause := fmt.Errorf("Breakwater refuses this delete (--protect-kept=%s), because %s%s", d.policy, describeKept(d.target, kept), d.progress()) //nolint:staticcheck // It begins with a name.
		return refuse(d.req, apierrors.NewForbidden(d.GroupResource, kept[0].name, cause).Status(), "refused to delete "+describeObjects(d.target, kept)), nil
	case errors.As(err, &unreadable) && unreadable.code == http.StatusForbidden && d.policy == DenyKeptData && d.deleted == 0:
		// No retry would help, and the default must not ask for more rights than the API server does.
		if resp, err = d.next.RoundTrip(withBody(d.req, d.body)); err == nil && succeeded(resp) {
			g.reportUnchecked(d, unreadable)
		}
	case errors.As(err, &unreadable):
		if unreadable.code == http.StatusUnauthorized {
			// Clients refresh their credentials on a 401, so it must reach them as one.
			return status.Reply(d.req, apierrors.NewUnauthorized("Unauthorized").Status()), nil
		}
		g.deletes.WithLabelValues("unreadable").Inc()
		g.Log.Info("Refused a delete that could not be checked for kept objects", "object", oneLine(d.object(d.name).String()), "cause", oneLine(unreadable.Error()))
		return refuse(d.req, unreadable.status(d), "refused a delete that it could not check for kept objects"), nil
	case err == nil && len(d.keptAndDeleted) > 0:
		g.reportDeleted(d, d.keptAndDeleted, resp)
	}
	return resp, err
}

func (g *KeptObjects) report(d *deletion, kept []metadata, action string) {
	client, dryRun := oneLine(d.req.UserAgent()), isDryRun(d.options.DryRun)
	g.Log.Info("Saw a delete of a kept object", "object", oneLine(describeObjects(d.target, kept)), "action", action, "dryRun", dryRun, "client", client)
	denied := action == "denied"
	if dryRun && !denied {
		// Nothing was lost and nothing failed.
		return
	}
	g.deletes.WithLabelValues(action).Inc()
	g.mu.Lock()
	defer g.mu.Unlock()
	for _, object := range kept[:min(len(kept), maxKeptRecords)] {
		key := d.object(object.name)
		if _, known := g.records[key]; !known && len(g.records) >= maxKeptRecords {
			oldest := slices.MinFunc(slices.Collect(maps.Values(g.records)), func(a, b diagnose.KeptDelete) int { return a.Last.Compare(b.Last) })
			delete(g.records, oldest.Object)
		}
		g.records[key] = diagnose.KeptDelete{Object: key, Hook: object.hook, Denied: denied, Count: g.records[key].Count + 1, Last: time.Now(), Client: client}
	}
}

// Deletes returns the recent attempts to delete kept objects.
func (g *KeptObjects) Deletes() []diagnose.KeptDelete {
	g.mu.Lock()
	defer g.mu.Unlock()
	maps.DeleteFunc(g.records, func(_ diagnose.Object, record diagnose.KeptDelete) bool { return time.Since(record.Last) > keptMemory })
	return slices.SortedFunc(maps.Values(g.records), func(a, b diagnose.KeptDelete) int {
		return cmp.Or(cmp.Compare(a.Object.String(), b.Object.String()), cmp.Compare(a.Object.Group, b.Object.Group))
	})
}

func describeObjects(t target, kept []metadata) string {
	text := t.object(kept[0].name).String()
	if len(kept) > 1 {
		text += fmt.Sprintf(" (with %d more)", len(kept)-1)
	}
	return text
}

// describeKept names the annotation and the remedy.
func describeKept(t target, kept []metadata) string {
	remedy := `To stop Argo CD from pruning it, add the annotation argocd.argoproj.io/sync-options: Prune=false,Delete=false.`
	if kept[0].hook != "" {
		remedy = `Argo CD deletes hooks before each sync: in the chart, replace its helm.sh/hook or argocd.argoproj.io/hook annotations with argocd.argoproj.io/sync-wave: "-1". ` +
			`If the chart generates its data, also give the Application ignoreDifferences for that, and RespectIgnoreDifferences=true.`
	}
	return fmt.Sprintf("%s is annotated %s: keep. %s To delete it on purpose, first remove %[2]s from the live object", describeObjects(t, kept), policyAnnotation, remedy)
}
