package differential

import (
	"context"
	"errors"
	"net/http"
	"slices"
	"testing"
	"time"

	admissionregistrationv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	apiregistrationv1 "k8s.io/kube-aggregator/pkg/apis/apiregistration/v1"

	"breakwater.dev/breakwater/test/backend"
	"breakwater.dev/breakwater/test/crdgen"
	"breakwater.dev/breakwater/test/harness"
)

const listFailure = "failed to load initial state of resource"

func TestPromise8UnderDiscoveryAndListFaults(t *testing.T) {
	t.Parallel()
	b := newBed(t)
	// In a cluster with no CRD, Argo CD could not be made to catch up, and so no kind is withheld.
	harness.Must(t, b.cluster.InstallCRDs(t.Context(), crdgen.Simple("any.example.com", "Thing")))
	b.compare(t, "a conversion webhook with no endpoints, whose lists work", webhookWithoutEndpoints)
	b.compare(t, "one 500 in discovery", oneDiscoveryError)
	b.compare(t, "slow discovery", slowDiscovery)
	b.compare(t, "dead aggregated API", deadAPI)
	b.compare(t, "leftover APIService", leftoverAPIService)
	b.compare(t, "unwatchable kind", unwatchableKind)
	b.compare(t, "lists that fail", failingLists(backend.ListsFail))
	b.compare(t, "lists that are refused", failingLists(backend.ListFault{Status: http.StatusForbidden}))
	b.compare(t, "lists that fail on page two", failingLists(backend.ListFault{Status: http.StatusGone, Page: 2}))
	b.compare(t, "dead conversion webhook", deadConversionWebhook)
	b.compare(t, "an object in a dropped version", func(s *scene) {
		_, repair, err := s.cluster.StoreInDroppedVersion(s.Context(), s.group, "Widget")
		s.must(err)
		s.undo(repair)
		s.awaitKind("Widget")
		s.broken, s.symptom = ArgoLoads, listFailure+" Widget."+s.group
	})
	b.compare(t, "a Secret under a lost key", func(s *scene) {
		repair, err := s.cluster.StoreUnderLostKey(s.Context())
		s.must(err)
		s.undo(repair)
		s.broken, s.symptom, s.capability = ArgoLoads, listFailure+" Secret", "v1/Secret"
	})
	b.compare(t, "new CRD, old RBAC", oldRBAC)
}

func failingLists(fault backend.ListFault) func(*scene) {
	return func(s *scene) {
		reports := s.backend(backend.Healthy)
		reports.Fill(501)
		reports.SetListFault(fault)
		s.deploy("Report")
		s.broken, s.symptom = ArgoLoads, listFailure+" Report."+s.group
	}
}

// installConverted installs Widgets with a conversion webhook, and moves their storage from v1beta1 to v1.
func (s *scene) installConverted(config admissionregistrationv1.WebhookClientConfig, withOldObject bool) {
	crd := crdgen.Simple(s.group, "Widget", "v1beta1", "v1")
	crd.Spec.Conversion = backend.ConvertWith(config)
	s.must(s.cluster.InstallCRDs(s.Context(), crd))
	if withOldObject {
		s.must(s.cluster.CreateObject(s.Context(), crd, "v1beta1", "old"))
	}
	s.must(s.cluster.EditCRD(s.Context(), crd.Name, func(crd *harness.CRD) {
		crd.Spec.Versions[0].Storage, crd.Spec.Versions[1].Storage = false, true
	}))
	s.undo(func(ctx context.Context) error {
		return s.cluster.EditCRD(ctx, crd.Name, func(crd *harness.CRD) { crd.Spec.Conversion = nil })
	})
	s.awaitKind("Widget")
}

// The Service promises that conversion fails, but no object needs it.
func webhookWithoutEndpoints(s *scene) {
	webhook := backend.NewWebhook(s, backend.Conversion())
	config, err := webhook.Expose(s.Context(), s.cluster, s.workload.Namespace, "converter", corev1.ServiceTypeClusterIP)
	s.must(err)
	webhook.Stop()
	s.installConverted(config, false)
	harness.Eventually(s, "the front to notice the Service", func() error {
		metrics, err := s.front.Metrics(s.Context())
		if err == nil && metrics.Sum("breakwater_findings", "rule=conversion-webhook-down") == 0 {
			return errors.New("it has no finding")
		}
		return err
	})
}

func deadConversionWebhook(s *scene) {
	webhook := backend.NewWebhook(s, backend.Conversion())
	s.installConverted(webhook.ClientConfig(), true)
	webhook.Stop()
	s.broken, s.symptom = ArgoLoads, "conversion webhook for "+s.group
}

func oneDiscoveryError(s *scene) {
	reports := s.backend(backend.Healthy)
	s.deploy("Report")
	s.before = func(config *rest.Config) {
		reports.SetDiscoveryFault(backend.DiscoveryFault{Status: http.StatusInternalServerError, Times: 1})
		harness.Eventually(s, "the one error", func() error {
			_, err := harness.Get(s.Context(), config, "/apis/"+s.group+"/v1")
			if reports.DiscoveryFailures() == 0 {
				return errors.Join(errors.New("the backend was not asked"), err)
			}
			return err
		})
		if verbs, err := s.verbs(config, "Report"); !slices.Contains(verbs, "list") {
			s.Errorf("just after the error, discovery offers %v (%v)", verbs, err)
		}
	}
}

func slowDiscovery(s *scene) {
	reports := s.backend(backend.Healthy)
	s.deploy("Report")
	reports.SetDiscoveryFault(backend.DiscoveryFault{Delay: 3 * time.Second})
	s.await("/apis/"+s.group+"/v1", http.StatusOK, "reports")
	if reports.DiscoveryFailures() == 0 {
		s.Fatal("the answer was not delayed")
	}
}

func deadAPI(s *scene) {
	reports := s.backend(backend.Healthy)
	reports.Stop()
	s.must(reports.WaitAvailable(s.Context(), false))
	s.must(awaitDiscovery(s.Context(), s.cluster.Config(s.agent), `"freshness":"Stale"`, true))
}

func leftoverAPIService(s *scene) {
	services := s.cluster.Aggregator.ApiregistrationV1().APIServices()
	leftover, err := services.Create(s.Context(), &apiregistrationv1.APIService{
		ObjectMeta: metav1.ObjectMeta{Name: "v1." + s.group},
		Spec:       apiregistrationv1.APIServiceSpec{Group: s.group, Version: "v1", GroupPriorityMinimum: 100, VersionPriority: 100},
	}, metav1.CreateOptions{})
	s.must(err)
	s.undo(func(ctx context.Context) error { return services.Delete(ctx, leftover.Name, metav1.DeleteOptions{}) })
	s.await("/apis", http.StatusOK, s.group)
	s.await("/apis/"+s.group+"/v1", http.StatusNotFound, "")
}

func unwatchableKind(s *scene) {
	s.backend(backend.Healthy).SetListFault(backend.ListsUnversioned)
	s.deploy("Report")
	s.await("/apis/"+s.group+"/v1/reports", http.StatusOK, `"metadata":{},"items"`)
}

// RBAC is an administrator's decision, so the front hides nothing.
func oldRBAC(s *scene) {
	s.must(s.cluster.GrantPresentGroups(s.Context(), s.agent))
	s.must(s.cluster.InstallCRDs(s.Context(), crdgen.Simple(s.group, "Widget")))
	s.awaitKind("Widget")
	s.broken, s.symptom, s.incurable = ArgoLoads, "widgets."+s.group+" is forbidden", true
}
