package differential

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"breakwater.dev/breakwater/test/backend"
	"breakwater.dev/breakwater/test/crdgen"
	"breakwater.dev/breakwater/test/harness"
)

func TestPromise8UnderSchemaFaults(t *testing.T) {
	t.Parallel()
	b := newBed(t)
	// This one comes first: once upstream has encoded a document, it serves that in place of a failure.
	b.compare(t, "unencodable schema", badSchema(backend.OneOf, "unable to handle the request"))
	b.compare(t, "no fault", func(s *scene) { s.backend(backend.Healthy); s.deploy("Report") })
	b.compare(t, "names with a slash", badSchema(backend.SlashNames, "~1pkg~1apis"))
	b.compare(t, "dangling reference", badSchema(backend.DanglingReference, "v1.ReportMissing"))
	b.compare(t, "array without items", badSchema(backend.ArrayWithoutItems, "array should have exactly one sub-item"))
	b.compare(t, "one kind in two definitions", func(s *scene) {
		reports := s.backend(backend.KindTwice)
		s.deploy("Report")
		s.await("/openapi/v2", http.StatusOK, reports.DefinitionName()+"Twin")
	})
	b.compare(t, "CRD churn", crdChurn)
	// This one comes last, since it stalls upstream's own controllers.
	b.compare(t, "stalled v3", stalledV3)
}

func badSchema(fault backend.SchemaFault, symptom string) func(*scene) {
	return func(s *scene) {
		reports := s.backend(fault)
		s.deploy("Report")
		s.await("/openapi/v3", http.StatusOK, s.group)
		s.must(reports.WaitV2Fetched(s.Context()))
		s.broken, s.symptom = ArgoLoads, symptom
	}
}

func crdChurn(s *scene) {
	crd := crdgen.Simple(s.group, "Widget")
	s.must(s.cluster.InstallCRDs(s.Context(), crd))
	s.awaitKind("Widget")
	s.deploy("Widget")
	s.meanwhile(3, 500*time.Millisecond, func(ctx context.Context, round int) error {
		return s.cluster.EditCRD(ctx, crd.Name, func(crd *harness.CRD) { crd.Annotations = map[string]string{"touched": fmt.Sprint(round)} })
	})
}

// Upstream goes back to its first v2, which must be a good one. The shadowed CRD outlasts the scene.
func frozenSchema(s *scene) {
	reports := backend.New(s, s.cluster, backend.Options{Group: s.group})
	s.must(reports.Register(s.Context()))
	s.awaitKind("Report")
	s.await("/openapi/v2", http.StatusOK, reports.DefinitionName())
	later := crdgen.Simple("later."+s.group, "Widget")
	s.must(s.cluster.InstallCRDs(s.Context(), reports.CRD()))
	harness.Eventually(s, "upstream's v2 to go back to its first", func() error {
		reply, err := harness.Get(s.Context(), s.cluster.Config(s.agent), "/openapi/v2")
		if strings.Contains(string(reply.Body), reports.DefinitionName()) {
			return errors.New("it still follows the cluster")
		}
		return err
	})
	s.must(errors.Join(s.cluster.InstallCRDs(s.Context(), later), s.cluster.WaitServed(s.Context(), later)))
	s.deploy("Report")
	s.workload.Manifests += "---\n{apiVersion: later." + s.group + "/v1, kind: Widget, metadata: {name: NAME, namespace: NAMESPACE}}\n"
}

func stalledV3(s *scene) {
	reports := s.backend(backend.HangingDocument)
	s.Cleanup(reports.Stop)
	path := "/openapi/v3/apis/" + s.group + "/v1"
	harness.Eventually(s, "the backend's document to hang", func() error {
		ctx, cancel := context.WithTimeout(s.Context(), time.Second)
		defer cancel()
		_, err := harness.Get(ctx, s.cluster.Config(s.agent), path)
		if !errors.Is(err, context.DeadlineExceeded) || reports.Requests(path) == 0 {
			return errors.Join(errors.New("it does not"), err)
		}
		return nil
	})
}
