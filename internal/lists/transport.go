package lists

import (
	"fmt"
	"net/http"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"breakwater.dev/breakwater/internal/caller"
	"breakwater.dev/breakwater/internal/status"
)

// RoundTrip forwards a caller's request, and notes how its lists and watches end.
func (t *Tracker) RoundTrip(r *http.Request) (*http.Response, error) {
	target, isRead := readOf(r, strings.TrimSuffix(t.config.Server.Path, "/"))
	catalog := t.config.APIs.Catalog()
	switch {
	case !isRead:
		return t.config.Callers.RoundTrip(r)
	case target.name != "":
		return t.get(r, target)
	// An API that is down as a whole is remembered as a whole.
	case catalog != nil && catalog.Versions[target.Resource.GroupVersion()].Stale:
		return t.config.Callers.RoundTrip(r)
	}
	query, isWatch, isArgoCD := r.URL.Query(), caller.IsWatch(r), isFromArgoCD(r)
	list, plain := plainList(target.Collection, query)
	switch {
	case isWatch && isArgoCD:
		return t.watch(r, target.Collection, query)
	case isWatch:
		return t.config.Callers.RoundTrip(r)
	// Argo CD's loads name no resource version. Its informers of its own settings do.
	case plain && isArgoCD && !query.Has("resourceVersion") && (catalog == nil || catalog.Offers(list.Resource)),
		plain && !isArgoCD && list.Selector == "" && catalog.Offers(list.Resource):
		return t.list(r, list, query.Get("continue"))
	}
	return t.retry.RoundTrip(r)
}

// get refuses Argo CD an object of a kind that it does not watch. It would otherwise call the
// Application Synced, though it can neither see the object drift nor prune its siblings.
func (t *Tracker) get(r *http.Request, target read) (*http.Response, error) {
	if t.config.MayDeploy || !isFromArgoCD(r) {
		return t.retry.RoundTrip(r)
	}
	for _, w := range t.withheld(r.Context()) {
		if w.resource().GroupResource() != target.Resource.GroupResource() || !w.Blinds() && w.Version != target.Resource.Version {
			continue
		}
		// The API server says who may know of the fault.
		if who := caller.Of(r); w.Client == clientOf(who) && t.isAccepted(r, who) {
			refusal := status.Refusal{Code: http.StatusServiceUnavailable, Reason: metav1.StatusReasonServiceUnavailable, Cause: w.explain()}
			return status.Reply(r, refusal.Status()), nil
		}
	}
	return t.retry.RoundTrip(r)
}

// isAccepted reports whether the API server lets r through, whatever then becomes of it.
func (t *Tracker) isAccepted(r *http.Request, who caller.Caller) bool {
	t.mu.Lock()
	a := t.agents[clientOf(who)]
	known := a != nil && a.caller.ID == who.ID
	t.mu.Unlock()
	if known {
		return true
	}
	response, err := t.config.Callers.RoundTrip(r)
	if err != nil {
		return true // Without the API server the read fails anyway, and the Application must not be let go.
	}
	response.Body.Close()
	return !isDenial(response.StatusCode)
}

func isDenial(code int) bool { return code == http.StatusUnauthorized || code == http.StatusForbidden }

// explain is what an Application's owner reads.
func (w Withheld) explain() string {
	const doctor = `"breakwater doctor" names the cause and the remedy`
	if !w.Blinds() {
		return fmt.Sprintf("%s cannot be read as %s, because %s. Manifests that use %s still sync. %s", w.GroupKind(), w.Version, w.Cause, w.StoredVersion, doctor)
	}
	return fmt.Sprintf("%s the kind %s, which Argo CD cannot watch because %s. It goes on by itself once that is mended. %s",
		strings.TrimPrefix(WaitMarker, "Breakwater: "), w.GroupKind(), w.Cause, doctor)
}
