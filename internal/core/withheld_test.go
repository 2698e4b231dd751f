package core

import (
	"context"
	"net/http"
	"strings"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"breakwater.dev/breakwater/internal/build"
	"breakwater.dev/breakwater/internal/caller"
	"breakwater.dev/breakwater/internal/discovery"
	"breakwater.dev/breakwater/internal/source"
)

// withheldKinds keeps its kinds from Argo CD.
type withheldKinds []discovery.Failure

func (w withheldKinds) Withheld() []discovery.Failure { return w }

func (w withheldKinds) WithheldFrom(_ context.Context, r *http.Request, _ func(schema.GroupVersion) bool) []discovery.Failure {
	if !caller.IsArgoCD(caller.ProgramOf(r)) {
		return nil
	}
	return w
}

func argo() sender { return sender{agent: "argocd-application-controller/v3"} }

func (b *bed) expectWithheld(as sender, root string, want bool) {
	b.Helper()
	body := b.getAs(as, root)
	isCapability := strings.Contains(body, `"subresource":"withheld"`)
	if got := strings.Contains(body, `"verbs":["get"]`); got != want || isCapability != (want && strings.HasPrefix(as.agent, "argocd")) {
		b.Errorf("%s gets %s", as.agent, body)
	}
}

func TestAWithheldKindStaysACapability(t *testing.T) {
	inBubble(t, func(b *bed) {
		b.withheld = withheldKinds{{Resource: schema.GroupVersionResource{Version: "v1", Resource: "secrets"}}}
		b.ready()
		b.expectWithheld(argo(), "/api", true)
		b.expectWithheld(argo(), "/apis", false)
		b.expectWithheld(sender{agent: "kubectl/v1"}, "/api", false)
	})
}

func TestAnAPIThatACallerHasSeenIsRemembered(t *testing.T) {
	inBubble(t, func(b *bed) {
		b.api.failWith(v3Root+"/", 0) // Discovery does not wait for the first build.
		b.Cleanup(b.start(build.NewPool()))
		b.get("/apis")
		for _, stale := range []bool{false, true} {
			b.api.with(func() {
				b.api.groups["brief.example.com"] = fakeGroup{kind: "Mayfly", origin: source.Aggregated, stale: stale}
			})
			b.expectIn(b.get("/apis"), "Mayfly")
			if !b.core.served.Load().catalog.value.Remembers(schema.GroupVersion{Group: "brief.example.com", Version: "v1"}) {
				b.Error("the reply went out before the API was in memory")
			}
		}
	})
}

func TestADeadAPIStaysACapability(t *testing.T) {
	inBubble(t, func(b *bed) {
		b.ready()
		for _, stale := range []bool{true, false} {
			b.api.with(func() {
				b.api.groups["reports.example.com"] = fakeGroup{kind: "Report", origin: source.Aggregated, stale: stale}
			})
			time.Sleep(10 * time.Second)
			b.expectWithheld(argo(), "/apis", stale)
			b.expectWithheld(sender{agent: "helm/3"}, "/apis", stale)
		}
	})
}
