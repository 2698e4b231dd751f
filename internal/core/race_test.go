package core

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	gnostic "github.com/google/gnostic-models/openapiv2"
	"google.golang.org/protobuf/proto"

	"breakwater.dev/breakwater/internal/build"
	"breakwater.dev/breakwater/internal/delay"
	"breakwater.dev/breakwater/internal/reply"
	"breakwater.dev/breakwater/internal/source"
)

const upstreamsWords = "The API server wrote this."

// setV2 gives the API server a v2 with each group's kind, and one more definition.
func (b *bed) setV2(extra string, without ...string) {
	definitions := []string{`"Extra":` + extra}
	for name, g := range b.api.groups {
		if len(without) == 0 || name != without[0] {
			definitions = append(definitions, fmt.Sprintf(`"upstream.%s":{"type":"object","description":%q,"x-kubernetes-group-version-kind":[{"group":%q,"version":"v1","kind":%[1]q}]}`,
				g.kind, upstreamsWords, name))
		}
	}
	document, err := gnostic.ParseDocument([]byte(`{"swagger":"2.0","info":{"title":"t","version":"1"},"paths":{},"definitions":{` + strings.Join(definitions, ",") + `}}`))
	if err == nil {
		b.api.v2, err = proto.Marshal(document)
	}
	if err != nil {
		b.Fatal(err)
	}
}

// delay makes Breakwater's first build, and the API server's v2, take so long.
func (b *bed) delay(build, upstream time.Duration) {
	b.api.fault = func(ctx context.Context, path string) error {
		delay.Sleep(ctx, map[string]time.Duration{v3Root + "/apis/apps/v1": build, v2Path: upstream}[path])
		return ctx.Err()
	}
}

func (b *bed) getV2(agent string) (body string, answer reply.Reply, err error) {
	ctx, cancel := context.WithTimeout(b.Context(), 28*time.Second)
	defer cancel()
	r := sender{agent: agent}.request(ctx, v2Path)
	r.Header.Set("Accept", v2Protobuf)
	if answer, err = b.core.routeV2(r)(ctx); err != nil {
		return "", answer, err
	}
	content, err := io.ReadAll(answer.Document.Reader())
	return string(content), answer, err
}

func TestPromise8TheFirstGoodSchemaWins(t *testing.T) {
	const second, never = time.Second, time.Hour
	for name, c := range map[string]struct {
		build, upstream time.Duration
		fault           func(*bed)
		waits           time.Duration
		winner          string
	}{
		"the build is quicker":        {build: 2 * second, upstream: 18 * second, waits: 2 * second, winner: "fetched"},
		"the API server is quicker":   {build: 10 * second, upstream: second, waits: second, winner: "upstream"},
		"both are slow":               {build: never, upstream: 18 * second, waits: 18 * second, winner: "upstream"},
		"a backend has no schema":     {build: never, winner: "upstream", fault: func(b *bed) { b.setV2("{}", "reports.example.com") }},
		"the API server has none":     {build: 20 * second, waits: 20 * second, winner: "fetched", fault: func(b *bed) { b.api.v2 = nil }},
		"its v2 lacks a CRD":          {build: 20 * second, waits: 20 * second, winner: "fetched", fault: func(b *bed) { b.setV2("{}", "example.com") }},
		"its v2 cannot be parsed":     {build: 20 * second, waits: 20 * second, winner: "fetched", fault: func(b *bed) { b.setV2(`{"type":"array"}`) }},
		"its v2 is cut short":         {build: 20 * second, waits: 20 * second, winner: "fetched", fault: func(b *bed) { b.api.v2 = b.api.v2[:len(b.api.v2)-1] }},
		"its v2 is whole, but frozen": {build: 20 * second, waits: 20 * second, winner: "fetched", fault: func(b *bed) { b.api.shadowed = "reports.reports.example.com" }},
		"neither has one":             {build: never, waits: 28 * second, fault: func(b *bed) { b.api.v2 = nil }},
	} {
		for agent, lean := range map[string]bool{"argocd-application-controller/v0.0.0": true, "kubectl/v1.34.3": false} {
			inBubble(t, func(b *bed) {
				b.options.LeanSchemaFor = []string{"argocd"}
				if b.setV2("{}"); c.fault != nil {
					c.fault(b)
				}
				b.delay(c.build, c.upstream)
				b.Cleanup(b.start(build.NewPool()))
				started := time.Now()
				body, answer, err := b.getV2(agent)
				if waited := time.Since(started); waited.Round(second) != c.waits || (err != nil) != (c.winner == "") || answer.FromAPIServer != (c.winner == "upstream") {
					b.Fatalf("%s, for %s: after %s it got %+v, %v", name, agent, waited, answer, err)
				}
				if err == nil && (!strings.Contains(body, c.winner+".Deployment") || answer.FromAPIServer && strings.Contains(body, upstreamsWords) == lean) {
					b.Errorf("%s, for %s: the wrong document or form: %.300q", name, agent, body)
				}
			})
		}
	}
}

func TestArgoCDGetsTheLeanSchemaOfAClusterThatWaitsItsTurn(t *testing.T) {
	inBubble(t, func(b *bed) {
		b.setV2("{}")
		builder := build.NewPool().NewBuilder(nil)
		b.core = New(Config{Options: Options{LeanSchemaFor: []string{"argocd"}}, API: b.api, Builder: builder}) // It never runs.
		var callers sync.WaitGroup
		var documents sync.Map
		for range 8 {
			callers.Go(func() {
				body, answer, err := b.getV2("argocd")
				if documents.Store(answer.Document, nil); err != nil || !strings.Contains(body, "upstream.Widget") || strings.Contains(body, upstreamsWords) {
					b.Errorf("got %.300q, %v", body, err)
				}
			})
		}
		callers.Wait()
		downloads := 0
		if documents.Range(func(_, _ any) bool { downloads++; return true }); downloads != 1 {
			b.Errorf("8 requests cost %d downloads", downloads)
		}
	})
}

func TestARefusedAccountMakesNoRequestWaitForItsClustersTurn(t *testing.T) {
	inBubble(t, func(b *bed) {
		b.api.failWith("/", http.StatusUnauthorized)
		b.core = New(Config{API: b.api, Lists: b.withheld}) // It never runs.
		for _, path := range []string{"/apis", v2Path, v3Root} {
			var err error
			if waited := took(func() { _, _, err = b.lookUp(sender{}, path) }); err == nil || waited > time.Second {
				b.Errorf("%s got %v after %s", path, err, waited)
			}
		}
	})
}

func TestDiscoveryWaitsForTheStartOnlyIfAnAPIIsDown(t *testing.T) {
	for _, stale := range []bool{false, true} {
		inBubble(t, func(b *bed) {
			b.api.groups["reports.example.com"] = fakeGroup{kind: "Report", origin: source.Aggregated, stale: stale}
			b.core = New(Config{API: b.api, Lists: b.withheld}) // It never runs.
			started := time.Now()
			if body, _, err := b.lookUp(sender{}, "/apis"); strings.Contains(body, "Widget") == stale || (time.Since(started) > time.Second) != stale {
				b.Errorf("with stale=%t it got %q, %v after %s", stale, body, err, time.Since(started))
			}
		})
	}
}

func TestV3IsRacedToo(t *testing.T) {
	inBubble(t, func(b *bed) {
		b.delay(20*time.Second, 0)
		b.Cleanup(b.start(build.NewPool()))
		for path, want := range map[string]string{v3Root: "apis/example.com/v1", v3Root + "/apis/example.com/v1": "fetched.Widget"} {
			if waited := took(func() { b.expectIn(b.get(path), want) }); waited > time.Second {
				b.Errorf("%s took %s", path, waited)
			}
		}
	})
	inBubble(t, func(b *bed) {
		b.delay(10*time.Second, 0)
		b.api.groups["new.example.com"] = b.api.groups["example.com"]
		b.Cleanup(b.start(build.NewPool(), func(c *Core) { c.config.API = laggingIndex{b.api} }))
		if _, answer, err := b.lookUp(sender{}, v3Root); err != nil || answer.FromAPIServer {
			b.Errorf("an index that lacks a group gave %+v, %v", answer, err)
		}
	})
}

func TestAReadyClusterNeverAsksForTheAPIServersV2(t *testing.T) {
	inBubble(t, func(b *bed) {
		b.setV2("{}")
		b.ready()
		b.api.failWith("/", 0)
		if _, answer, err := b.getV2("kubectl"); err != nil || answer.Unconfirmed == nil {
			b.Errorf("got %+v, %v", answer, err)
		}
		if time.Sleep(time.Minute); b.api.count(v2Path) > 0 {
			b.Error("it asked")
		}
	})
}

func TestASecondClusterFetchesNoBuiltInDocument(t *testing.T) {
	inBubble(t, func(b *bed) {
		pool := build.NewPool()
		for _, want := range []int{1, 0} {
			b.Cleanup(b.start(pool))
			b.expectIn(b.get(v2Path), "fetched.Deployment")
			if fetches := b.api.count(v3Root + "/apis/apps/v1"); fetches != want {
				b.Errorf("it fetched the document %d times, want %d", fetches, want)
			}
		}
	})
}
