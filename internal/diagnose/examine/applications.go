package examine

import (
	"context"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"breakwater.dev/breakwater/internal/argocd"
	"breakwater.dev/breakwater/internal/diagnose"
)

// project is an AppProject.
type project struct {
	metav1.ObjectMeta `json:"metadata"`
	Spec              struct {
		OrphanedResources *struct{} `json:"orphanedResources"`
	} `json:"spec"`
}

// readApplications returns them by the server of their cluster, which is empty if Argo CD has no such cluster.
func (f *finder) readApplications(ctx context.Context, clusters []argocd.ManagedCluster) map[string][]diagnose.Application {
	applications, err := f.argo.Applications(ctx)
	if err != nil {
		f.note("No Application is named: %v", err)
		return nil
	}
	withOrphans := sets.New[string]()
	projectsErr := argocd.Each(ctx, f.argo, "appprojects", func(p project) {
		if p.Namespace == f.argo.Namespace && p.Spec.OrphanedResources != nil {
			withOrphans.Insert(p.Name)
		}
	})
	f.fleet.Applications = []diagnose.Application{}
	byServer := map[string][]diagnose.Application{}
	for i := range applications {
		application, server := &applications[i], ""
		if at := slices.IndexFunc(clusters, application.DeploysTo); at >= 0 {
			server = clusters[at].Server
		}
		summary := summarize(application, f.argo.Namespace)
		// A project that cannot be read may show them.
		summary.ShowsOrphans = projectsErr != nil || withOrphans.Has(application.Spec.Project)
		byServer[server], f.fleet.Applications = append(byServer[server], summary), append(f.fleet.Applications, summary)
	}
	return byServer
}

func summarize(application *argocd.Application, home string) diagnose.Application {
	status := application.Status
	summary := diagnose.Application{
		Name: strings.TrimPrefix(application.Namespace+"/"+application.Name, home+"/"), Namespace: application.Spec.Destination.Namespace,
		Uncompared: status.Sync.Status != "Synced" && status.Sync.Status != "OutOfSync",
	}
	resources := status.Resources
	for _, condition := range status.Conditions {
		if strings.HasSuffix(condition.Type, "Error") {
			summary.Errors = append(summary.Errors, condition.Type+": "+condition.Message)
		}
	}
	if sync := status.OperationState; sync != nil {
		// Only here are the hooks, and the objects of an Application whose comparison fails.
		resources = slices.Concat(resources, sync.SyncResult.Resources)
		failed := sync.Phase == "Failed" || sync.Phase == "Error" || sync.Phase == "Running" && strings.Contains(sync.Message, "Retrying attempt")
		if failed && status.Sync.Status != "Synced" {
			summary.Errors = append(summary.Errors, "The sync failed: "+sync.Message)
		}
	}
	seen := sets.New[diagnose.Object]()
	for _, r := range resources {
		if object := (diagnose.Object{Group: r.Group, Kind: r.Kind, Namespace: r.Namespace, Name: r.Name}); !seen.Has(object) {
			seen.Insert(object)
			summary.Resources = append(summary.Resources, object)
		}
	}
	return summary
}
