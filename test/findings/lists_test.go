package findings

import (
	"errors"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/tools/pager"

	"breakwater.dev/breakwater/internal/diagnose"
	"breakwater.dev/breakwater/test/backend"
	"breakwater.dev/breakwater/test/crdgen"
	"breakwater.dev/breakwater/test/harness"
)

// listAll lists with the pager and the page size of Argo CD's engine.
func (b *bed) listAll(t *testing.T, resource schema.GroupVersionResource) error {
	pages := pager.New(pager.SimplePageFunc(func(options metav1.ListOptions) (runtime.Object, error) {
		return b.Dynamic.Resource(resource).List(t.Context(), options)
	}))
	return pages.EachListItem(t.Context(), metav1.ListOptions{}, func(runtime.Object) error { return nil })
}

func (b *bed) testFailedLists(t *testing.T) {
	ctx := t.Context()
	evidence := map[schema.GroupVersionResource]string{}
	for name, c := range map[string]struct {
		fault    backend.ListFault
		evidence string
	}{
		"unauthorized": {backend.ListFault{Status: 401}, "401 Unauthorized: the backend's database is down"},
		"refusing":     {backend.ListFault{Status: 403}, "403 Forbidden"},
		"missing":      {backend.ListFault{Status: 404}, "404 Not Found"},
		"no-method":    {backend.ListFault{Status: 405}, "405 Method Not Allowed"},
		"full-page":    {backend.ListFault{Status: 504, MinLimit: 2}, "504 Gateway Timeout"},
		"second-page":  {backend.ListFault{Status: 410, Page: 2}, "page 2: 410 Gone"},
		"short":        {backend.ListFault{Body: backend.ShortBody}, "EOF"},
		"gateway":      {backend.ListFault{Body: backend.HTMLBody}, "not a Kubernetes list"},
	} {
		server := b.register(t, backend.Options{Group: name + ".example.com"})
		if c.fault.Page > 0 {
			server.Fill(501)
		}
		server.SetListFault(c.fault)
		evidence[server.GVR] = c.evidence
	}
	dropped, repairVersion, err := b.StoreInDroppedVersion(ctx, "dropped.example.com", "Widget")
	harness.Must(t, err)
	repairKey, err := b.StoreUnderLostKey(ctx)
	harness.Must(t, err)
	evidence[dropped], evidence[corev1.SchemeGroupVersion.WithResource("secrets")] = "v1alpha1", "500 Internal Server Error"
	long := b.register(t, backend.Options{Group: "long.example.com"})
	long.Fill(1001)

	for resource := range evidence {
		if b.listAll(t, resource) == nil {
			t.Fatalf("%s can be listed", resource)
		}
	}
	harness.Eventually(t, "doctor to name each resource", func() error {
		result := b.examine(t)
		var missed error
		for resource, text := range evidence {
			finding, _ := result.find(strings.TrimSuffix("unlistable-resource.v1."+resource.Group, "."))
			missed = errors.Join(missed, holds(fmt.Sprint(finding.Severity, " ", finding.Summary, finding.Evidence), "error "+resource.GroupResource().String(), text))
		}
		if finding, found := result.find("unlistable-resource." + long.APIServiceName()); found || result.check("forbidden-resource").Status != diagnose.Passed {
			return fmt.Errorf("a sound list of three pages, or RBAC, is blamed: %+v in %+v", finding, result.Checks)
		}
		return missed
	})
	harness.Must(t, errors.Join(repairVersion(ctx), repairKey(ctx)))

	bounded := examine(t, b.admin, "--timeout=3m", "--max-pages=2")
	harness.Must(t, holds(strings.Join(bounded.check("unlistable-resource").Gaps, "\n"), "reports.long.example.com (v1): not read to its end, which is past page 2"))
}

// testPassingFailures covers lists that fail through no fault of their kind, or only once.
func (b *bed) testPassingFailures(t *testing.T) {
	once := b.register(t, backend.Options{Group: "once.example.com"})
	once.SetListFault(backend.ListFault{Status: 500, Times: 1})
	b.doctorQuiet(t, "unlistable-resource")
	if finding, found := b.last.find("unlistable-resource." + once.APIServiceName()); found || once.ListFailures() != 1 {
		t.Errorf("after %d failures: %+v", once.ListFailures(), finding)
	}

	for _, code := range []int{http.StatusTooManyRequests, http.StatusServiceUnavailable} {
		t.Run(http.StatusText(code), func(t *testing.T) {
			link := harness.NewLink(t, b.Cluster, func(w http.ResponseWriter, r *http.Request, upstream http.Handler) {
				if r.URL.Query().Has("limit") {
					w.WriteHeader(code)
					return
				}
				upstream.ServeHTTP(w, r)
			})
			check := examine(t, link.Config(b.Admin), "--timeout=3m").check("unlistable-resource")
			if check.Status != diagnose.NotChecked || !strings.Contains(check.Gaps[0], http.StatusText(code)) {
				t.Errorf("while every list fails: %+v", check)
			}
		})
	}
}

func (b *bed) testForbiddenResource(t *testing.T) {
	ctx := t.Context()
	agent, err := b.NewUser(ctx, "agent")
	harness.Must(t, errors.Join(err, b.GrantPresentGroups(ctx, agent)))
	harness.Must(t, b.InstallCRDs(ctx, crdgen.Simple("new.example.com", "Novelty")))
	aggregated := b.register(t, backend.Options{Group: "new-api.example.com"})
	const path = "/apis/new.example.com/v1/noveltys?limit=500"
	failsWith(t, "is forbidden", func() error { return b.asArgoCD(ctx, agent, path) })

	var finding diagnose.Finding
	harness.Eventually(t, "doctor to name the caller and the kinds", func() error {
		result := examine(t, b.admin, "--timeout=3m", "--as="+agent.Name, "--as-group=system:authenticated")
		if result.check("forbidden-resource").Status != diagnose.Found {
			return fmt.Errorf("%+v", result.Checks)
		}
		for _, f := range result.Findings {
			if f.Rule == "forbidden-resource" {
				finding = f
			}
		}
		return holds(fmt.Sprint(finding.Severity, " ", finding.Summary, finding.Remedy),
			"error "+agent.Name, "- new.example.com", "- "+aggregated.GVR.Group, "resource.respectRBAC")
	})
	harness.Eventually(t, "the server to have the same finding", func() error {
		_ = b.asArgoCD(ctx, agent, path)
		findings, _ := b.served(ctx)
		return holds(findings[finding.Name].Summary, agent.Name, "noveltys.new.example.com")
	})

	// The printed rules are enough.
	role := parse[rbacv1.ClusterRole](t, "metadata: {name: more}\n%s", finding.Remedy[0].Snippet)
	harness.Must(t, created(b.Client.RbacV1().ClusterRoles().Create(ctx, role, metav1.CreateOptions{})))
	b.kubectlShows(t, "create clusterrolebinding more --clusterrole=more --user="+agent.Name, "created")
	harness.Eventually(t, "the list to be allowed", func() error { return b.asArgoCD(ctx, agent, path) })
	b.quiet(t, finding.Name)
}

func (b *bed) testUnwatchableResource(t *testing.T) {
	ctx := t.Context()
	server := b.register(t, backend.Options{Group: "unversioned.example.com"})
	name := "unwatchable-resource." + server.APIServiceName()
	b.quiet(t, name)
	server.SetListFault(backend.ListsUnversioned)
	if list, err := b.Dynamic.Resource(server.GVR).List(ctx, metav1.ListOptions{}); err != nil || list.GetResourceVersion() != "" {
		t.Fatalf("the list is %v, %v", list, err)
	}
	b.doctorFinds(t, name, diagnose.Warning, "no resourceVersion")
	harness.Eventually(t, "the server to see it in a forwarded list", func() error {
		err := b.asArgoCD(ctx, b.Admin, "/apis/unversioned.example.com/v1/reports?limit=500")
		findings, _ := b.served(ctx)
		return errors.Join(err, holds(findings[name].Summary, "reports.unversioned.example.com"))
	})
}

// failLoad makes the requests of a load that fails on a list, and waits until its kind is withheld.
func (b *bed) failLoad(t *testing.T, list string) {
	ctx, group := t.Context(), strings.Split(list, "/")[2]
	// Without a CRD, Argo CD could not be made to catch up.
	harness.Must(t, b.InstallCRDs(ctx, crdgen.Simple("any."+group, "Thing")))
	harness.Eventually(t, "the kind to be withheld", func() error {
		for _, path := range []string{"/version", "/apis", "/apis/apiextensions.k8s.io/v1/customresourcedefinitions?limit=1"} {
			if err := b.asArgoCD(ctx, b.Admin, path); err != nil {
				return err
			}
		}
		if b.asArgoCD(ctx, b.Admin, list) == nil {
			t.Fatal("the list works")
		}
		config := b.front.Config(b.Admin)
		config.UserAgent = harness.ArgoUserAgent
		reply, err := harness.Get(ctx, config, "/apis/"+group+"/v1")
		return errors.Join(err, holds(strings.Join(reply.Header.Values("Warning"), "\n"), "is withheld"))
	})
	b.serverFinds(t, "unlistable-resource.v1."+group, "works around it")
}

// testRecovery plays a controller that has lost its watch of CRDs, and so cannot be told of the recovery.
func (b *bed) testRecovery(t *testing.T) {
	ctx := t.Context()
	harness.Must(t, b.EnsureNamespace(ctx, "argocd"))
	secrets := b.Client.CoreV1().Secrets("argocd")
	harness.Must(t, created(secrets.Create(ctx, parse[corev1.Secret](t, `metadata: {name: cluster, labels: {argocd.argoproj.io/secret-type: cluster}}`), metav1.CreateOptions{})))
	server := b.register(t, backend.Options{Group: "mended.example.com"})
	name := "unlistable-resource." + server.APIServiceName()
	const list = "/apis/mended.example.com/v1/reports?limit=500"
	summaryAfter := func(path, want string) {
		harness.Eventually(t, "the finding to say: "+want, func() error {
			_ = b.asArgoCD(ctx, b.Admin, path)
			findings, _ := b.served(ctx)
			return holds(findings[name].Summary, want)
		})
	}
	server.SetListFault(backend.ListsFail)
	b.failLoad(t, list)
	go func() {
		_ = b.asArgoCD(ctx, b.Admin, "/api/v1/namespaces/argocd/limitranges?watch=true&resourceVersion=0")
	}() // It lasts until the test ends.
	b.serverFinds(t, name, "the backend's database is down", "works around it")

	server.SetListFault(backend.ListsWork)
	summaryAfter("/apis", "works again, and Argo CD does not watch it yet")
	findings, err := b.served(ctx)
	harness.Must(t, err)
	harness.Must(t, created(b.shell(t, ".", findings[name].Remedy[0].Command)))
	secret, err := secrets.Get(ctx, "cluster", metav1.GetOptions{})
	harness.Must(t, err)
	harness.Must(t, created(time.Parse(time.RFC3339, secret.Annotations["argocd.argoproj.io/refresh"])))
	harness.Must(t, b.asArgoCD(ctx, b.Admin, list))
	b.quiet(t, name)
}
