package bed

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"

	"breakwater.dev/breakwater/test/harness"
)

var applications = schema.GroupVersionResource{Group: "argoproj.io", Version: "v1alpha1", Resource: "applications"}

const refreshAnnotation = "argocd.argoproj.io/refresh"

// App describes an Application that syncs, prunes and heals by itself, and whose deletion takes its objects along.
type App struct {
	// Name is also its folder in Git. Argo CD 2 tracks objects by this name alone, so two on one control plane must differ.
	Name    string
	Cluster *Cluster
	// Namespace is the destination, which must exist.
	Namespace string
	// Project defaults to "default", which allows everything.
	Project string
}

// Deletion in the foreground, the default, would wait for a garbage collector that a bare control plane lacks.
const application = `
apiVersion: argoproj.io/v1alpha1
kind: Application
metadata: {name: %[1]s, namespace: %[2]s, finalizers: [resources-finalizer.argocd.argoproj.io/background]}
spec:
  project: %[3]s
  source: {repoURL: "file://%[4]s", path: %[1]s, targetRevision: main}
  destination: {server: "%[5]s", namespace: %[6]s}
  syncPolicy:
    automated: {prune: true, selfHeal: true}
    syncOptions: [PrunePropagationPolicy=background]
`

// Application is the part of an Application that tests read.
type Application struct {
	metav1.ObjectMeta `json:"metadata"`
	Status            struct {
		Sync           struct{ Status, Revision string } `json:"sync"`
		Health         struct{ Status string }           `json:"health"`
		Conditions     []struct{ Type, Message string }  `json:"conditions"`
		Resources      []Resource                        `json:"resources"`
		OperationState struct{ Phase, Message string }   `json:"operationState"`
	} `json:"status"`
}

// Resource is an Application's view of one object.
type Resource struct{ Kind, Name, Status string }

// Refreshing reports whether the controller has yet to answer a Refresh.
func (app Application) Refreshing() bool { return app.Annotations[refreshAnnotation] != "" }

// Synced returns an error unless the Application is Synced, with no sync under way.
func (app Application) Synced() error {
	if app.Status.Sync.Status != "Synced" || app.Status.OperationState.Phase == "Running" || app.Refreshing() {
		return fmt.Errorf("%s has the status %+v", app.Name, app.Status)
	}
	return nil
}

// Client returns the client of this Argo CD's Applications, as an administrator.
func (a *ArgoCD) Client() dynamic.ResourceInterface {
	return a.Hub.Dynamic.Resource(applications).Namespace(a.Namespace)
}

// Commit replaces the manifests of the named Applications. Argo CD notices at the next Refresh.
func (a *ArgoCD) Commit(manifests map[string]string) {
	a.t.Helper()
	for name, content := range manifests {
		harness.Must(a.t, os.MkdirAll(filepath.Join(a.repository, name), 0o755))
		harness.Must(a.t, os.WriteFile(filepath.Join(a.repository, name, "manifests.yaml"), []byte(content), 0o644))
	}
	a.git("add", ".")
	a.git("-c", "user.name=test", "-c", "user.email=test@example.com", "commit", "--allow-empty", "--message=Change the manifests")
}

func (a *ArgoCD) git(args ...string) {
	a.t.Helper()
	command := harness.Command(a.t.Context(), "git", args...)
	// Neither the user's settings nor a GIT_DIR may reach it.
	command.Dir, command.Env = a.repository, []string{"PATH=" + os.Getenv("PATH"), "GIT_CONFIG_NOSYSTEM=1"}
	_, err := harness.Run(command)
	harness.Must(a.t, err)
}

// Create creates an Application. When the test ends it is removed, and its objects stay.
func (a *ArgoCD) Create(app App) {
	a.t.Helper()
	a.Apply(a.t, fmt.Sprintf(application, app.Name, a.Namespace, cmp.Or(app.Project, "default"), a.repository, app.Cluster.Server, app.Namespace))
	a.t.Cleanup(func() {
		a.Stop()
		// The test has no more use for it, so a refusal does not matter.
		ctx := context.WithoutCancel(a.t.Context())
		_, _ = a.Client().Patch(ctx, app.Name, types.MergePatchType, []byte(`{"metadata": {"finalizers": null}}`), metav1.PatchOptions{})
		_ = a.Client().Delete(ctx, app.Name, metav1.DeleteOptions{})
	})
}

// Get returns an Application, and whether it exists.
func (a *ArgoCD) Get(name string) (app Application, found bool) {
	a.t.Helper()
	live, err := a.Client().Get(a.t.Context(), name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return app, false
	}
	harness.Must(a.t, err)
	encoded, err := live.MarshalJSON()
	harness.Must(a.t, errors.Join(err, json.Unmarshal(encoded, &app)))
	return app, true
}

// Refresh does at once what Argo CD does every three minutes: it reads Git, and compares that with its cache of the
// cluster. It does not reload the cache.
func (a *ArgoCD) Refresh(name string) {
	a.t.Helper()
	// If Argo CD could not write its last status, the annotation is still there, and only another change wakes it.
	patch := fmt.Appendf(nil, `{"metadata": {"annotations": {%q: "normal", "example.com/asked": %q}}}`, refreshAnnotation, time.Now())
	if _, err := a.Client().Patch(a.t.Context(), name, types.MergePatchType, patch, metav1.PatchOptions{}); !apierrors.IsNotFound(err) {
		harness.Must(a.t, err)
	}
}

// Await refreshes an Application now and then, until it passes a check.
func (a *ArgoCD) Await(name string, check func(Application) error) (app Application) {
	a.t.Helper()
	var refreshed time.Time
	harness.Eventually(a.t, "the Application "+name, func() error {
		app, _ = a.Get(name)
		err := check(app)
		if refreshed.IsZero() {
			err = errors.New("it has not been refreshed")
		}
		if err != nil && time.Since(refreshed) > RefreshInterval {
			a.Refresh(name)
			refreshed = time.Now()
		}
		return err
	})
	return app
}

// RefreshInterval stands in for Argo CD's three minutes.
const RefreshInterval = 3 * time.Second
