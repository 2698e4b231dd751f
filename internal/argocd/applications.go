package argocd

import (
	"context"
	"encoding/json"
	"fmt"
	"path"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
)

// An Application can hold a megabyte of status.
const pageSize = "100"

// Application has the fields that Breakwater reads. A deletion shows in DeletionTimestamp and Finalizers.
type Application struct {
	metav1.ObjectMeta `json:"metadata"`
	Spec              struct {
		Project     string      `json:"project"`
		Destination Destination `json:"destination"`
	} `json:"spec"`
	Status ApplicationStatus `json:"status"`
}

// Destination has either a Server or a Name.
type Destination struct {
	Server    string `json:"server"`
	Name      string `json:"name"`
	Namespace string `json:"namespace"`
}

// ApplicationStatus is what Argo CD's controller last saw.
type ApplicationStatus struct {
	ControllerNamespace string      `json:"controllerNamespace"`
	Resources           []Resource  `json:"resources"`
	Conditions          []Condition `json:"conditions"`
	Sync                struct {
		Status string `json:"status"`
	} `json:"sync"`
	OperationState *OperationState `json:"operationState"`
}

// Resource is an object that an Application manages.
type Resource struct {
	Group     string `json:"group"`
	Version   string `json:"version"`
	Kind      string `json:"kind"`
	Namespace string `json:"namespace"`
	Name      string `json:"name"`
	// Message is set only in the result of a sync.
	Message string `json:"message"`
}

// Condition is a warning or, if its Type ends in "Error", an error.
type Condition struct {
	Type    string `json:"type"`
	Message string `json:"message"`
}

// OperationState is the running or the latest sync.
type OperationState struct {
	// Operation is what was asked for.
	Operation json.RawMessage `json:"operation"`
	// Phase is Running, Terminating, Succeeded, Failed or Error.
	Phase      string `json:"phase"`
	Message    string `json:"message"`
	SyncResult struct {
		Resources []Resource `json:"resources"`
	} `json:"syncResult"`
}

// DeploysTo reports whether the cluster is the Application's destination.
func (a *Application) DeploysTo(cluster ManagedCluster) bool {
	to := a.Spec.Destination
	return to.Server != "" && strings.TrimRight(to.Server, "/") == cluster.Server || to.Name != "" && cluster.isCalled(to.Name)
}

// Applications returns those that this Argo CD manages, in any namespace that the caller may read.
func (i Installation) Applications(ctx context.Context) (found []Application, err error) {
	err = Each(ctx, i, "applications", func(application Application) {
		if application.Namespace == i.Namespace || application.Status.ControllerNamespace == i.Namespace {
			application.ManagedFields = nil
			found = append(found, application)
		}
	})
	return found, err
}

// Path is that of one of Argo CD's kinds in a namespace, or with none, in all.
func Path(resource, namespace string) string {
	if namespace != metav1.NamespaceAll {
		resource = path.Join("namespaces", namespace, resource)
	}
	return "/apis/argoproj.io/v1alpha1/" + resource
}

// Each visits one of Argo CD's kinds, page by page, in all namespaces or else in Argo CD's own. The kind need not be installed.
func Each[T any](ctx context.Context, i Installation, resource string, visit func(T)) error {
	for namespace, next := metav1.NamespaceAll, ""; ; {
		var page struct {
			Metadata metav1.ListMeta `json:"metadata"`
			Items    []T             `json:"items"`
		}
		err := Read(ctx, i.Client.Discovery().RESTClient().Get().AbsPath(Path(resource, namespace)).Param("limit", pageSize).Param("continue", next), &page)
		switch {
		case apierrors.IsForbidden(err) && namespace != i.Namespace && next == "":
			namespace = i.Namespace
			continue
		case apierrors.IsNotFound(err):
			return nil
		case err != nil:
			return fmt.Errorf("reading Argo CD's %s: %w", resource, err)
		}
		for _, item := range page.Items {
			visit(item)
		}
		if next = page.Metadata.Continue; next == "" {
			return nil
		}
	}
}

// Read decodes a reply into a type that has only the fields of interest.
func Read[T any](ctx context.Context, request *rest.Request, into *T) error {
	result := request.SetHeader("Accept", "application/json").Do(ctx)
	body, err := result.Raw()
	if err != nil {
		return result.Error() // This one has the API server's message.
	}
	return json.Unmarshal(body, into)
}
