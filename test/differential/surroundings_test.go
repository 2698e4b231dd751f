package differential

import (
	"bytes"
	"encoding/json"
	"errors"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	"k8s.io/client-go/rest"
	"k8s.io/kube-openapi/pkg/handler3"

	"breakwater.dev/breakwater/test/backend"
	"breakwater.dev/breakwater/test/crdgen"
	"breakwater.dev/breakwater/test/harness"
)

// weakener marks each ETag as weak, as a proxy does that may compress.
type weakener struct {
	http.ResponseWriter
	weakened *atomic.Int64
}

func (w weakener) WriteHeader(status int) {
	if tag := w.Header().Get("Etag"); tag != "" {
		w.Header().Set("Etag", "W/"+tag)
		w.weakened.Add(1)
	}
	w.ResponseWriter.WriteHeader(status)
}

func (w weakener) Unwrap() http.ResponseWriter { return w.ResponseWriter }

func weakETags(s *scene) {
	var weakened atomic.Int64
	link := harness.NewLink(s, s.cluster, func(w http.ResponseWriter, r *http.Request, upstream http.Handler) {
		upstream.ServeHTTP(weakener{w, &weakened}, r)
	})
	s.front = harness.NewBreakwater(s, s.cluster, harness.BreakwaterOptions{Upstream: link.Upstream(s)})
	s.must(s.cluster.InstallCRDs(s.Context(), crdgen.Simple(s.group, "Widget")))
	s.awaitKind("Widget")
	s.deploy("Widget")
	if weakened.Load() == 0 {
		s.Fatal("the front met no weak ETag")
	}

	through := s.front.Config(s.agent)
	s.must(awaitReply(s.Context(), through, "/openapi/v3", http.StatusOK, s.group))
	s.must(s.readOwnV2(s.T, through))
	reply, err := harness.Get(s.Context(), through, "/openapi/v3")
	var index handler3.OpenAPIV3Discovery
	s.must(errors.Join(err, json.Unmarshal(reply.Body, &index)))
	for _, name := range []string{"apis/apps/v1", "apis/" + s.group + "/v1"} {
		url := index.Paths[name].ServerRelativeURL
		if _, hash, _ := strings.Cut(url, "?hash="); hash == "" || strings.Trim(hash, "0123456789ABCDEF") != "" {
			s.Errorf("the index gives %q for %s", url, name)
		}
		got, throughErr := harness.Get(s.Context(), through, url)
		want, directErr := harness.Get(s.Context(), s.cluster.Config(s.agent), "/openapi/v3/"+name)
		s.must(errors.Join(throughErr, directErr, got.Expect(http.StatusOK)))
		if !bytes.Equal(got.Body, want.Body) {
			s.Errorf("%s is not upstream's document", url)
		}
	}
}

// OpenShift has a CRD and an APIService in one group/version on purpose, with different resources.
func (b bed) testHealthyPair(t *testing.T) {
	ctx := t.Context()
	for _, group := range []string{"security.openshift.io", "pair.example.com"} {
		server := backend.New(t, b.cluster, backend.Options{Group: group, Kind: "RangeAllocation", ClusterScoped: true})
		harness.Must(t, errors.Join(server.Register(ctx), b.cluster.InstallCRDs(ctx, crdgen.Simple(group, "Constraint"))))
		definitions := []string{server.DefinitionName(), strings.TrimSuffix(server.DefinitionName(), server.GVK.Kind) + "Constraint"}
		for way, config := range map[string]*rest.Config{"upstream's": b.cluster.Config(b.cluster.Admin), "the front's": b.front.Config(b.cluster.Admin)} {
			harness.Eventually(t, way+" v2 to have both definitions of "+group, func() error {
				reply, err := harness.Get(ctx, config, "/openapi/v2")
				var v2 struct {
					Definitions map[string]struct{ Properties map[string]struct{} }
				}
				if err := errors.Join(err, json.Unmarshal(reply.Body, &v2)); err != nil {
					return err
				}
				for _, name := range definitions {
					if _, described := v2.Definitions[name].Properties["spec"]; !described {
						return errors.New(name + " is missing, or open")
					}
				}
				return nil
			})
		}
	}
}
