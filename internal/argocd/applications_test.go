package argocd

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"

	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
)

func TestApplicationsAreReadInPagesWithTheRightsAtHand(t *testing.T) {
	const own = "/apis/argoproj.io/v1alpha1/namespaces/argocd/applications"
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch {
		case strings.HasSuffix(r.URL.Path, "applicationsets"):
			w.WriteHeader(http.StatusNotFound)
		case r.URL.Path != own || r.FormValue("limit") == "":
			w.WriteHeader(http.StatusForbidden)
		case r.FormValue("continue") == "":
			fmt.Fprint(w, `{"metadata": {"continue": "next"}, "items": [
				{"metadata": {"namespace": "argocd", "name": "by-name"}, "spec": {"destination": {"name": "prod"}}},
				{"metadata": {"namespace": "other", "name": "foreign"}, "spec": {"destination": {"name": "prod"}}}]}`)
		default:
			fmt.Fprint(w, `{"items": [
				{"metadata": {"namespace": "team", "name": "by-server"}, "spec": {"destination": {"server": "https://prod.test/"}}, "status": {"controllerNamespace": "argocd"}},
				{"metadata": {"namespace": "argocd", "name": "elsewhere"}, "spec": {"destination": {"server": "https://staging.test"}}}]}`)
		}
	}))
	defer server.Close()
	argo := Installation{Client: kubernetes.NewForConfigOrDie(&rest.Config{Host: server.URL}), Namespace: "argocd"}
	applications, err := argo.Applications(t.Context())
	var onProd []string
	for _, application := range applications {
		if application.DeploysTo(ManagedCluster{Name: "prod", Server: "https://prod.test"}) {
			onProd = append(onProd, application.Name)
		}
	}
	if err != nil || len(applications) != 3 || !slices.Equal(onProd, []string{"by-name", "by-server"}) {
		t.Errorf("got %d Applications, with %q on prod: %v", len(applications), onProd, err)
	}
	if err := Each(t.Context(), argo, "applicationsets", func(Application) { t.Error("visited one") }); err != nil {
		t.Errorf("a kind that is not installed: %v", err)
	}
}
