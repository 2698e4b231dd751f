package argocd

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"net/url"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"breakwater.dev/breakwater/internal/argocd"
	"breakwater.dev/breakwater/internal/connect"
)

// These are the parts of Argo CD that talk to managed clusters, as its
// manifests, its chart and its operator all label them.
const (
	controllerComponent = "application-controller"
	workloadSelector    = "app.kubernetes.io/part-of=argocd," + connect.ComponentLabel + " in (" + controllerComponent + ",server)"
)

// atOnce is how many clusters are checked, or Applications refreshed, at a time.
const atOnce = 8

// ArgoCD is one installation of Argo CD.
type ArgoCD struct{ connect.Agent }

func (a *ArgoCD) argo() argocd.Installation {
	return argocd.Installation{Client: a.Client, Namespace: a.Namespace}
}

func (a *ArgoCD) errNotFound() error {
	return fmt.Errorf("found no Argo CD in the namespace %q: check --namespace and --context", a.Namespace)
}

// isAbsent reports whether the namespace has neither a cluster Secret nor a workload of Argo CD.
func isAbsent(all []argocd.ManagedCluster, workloads []connect.Workload) bool {
	return len(all) == 1 && len(all[0].Secrets) == 0 && len(workloads) == 0
}

func (a *ArgoCD) readWorkloads(ctx context.Context) ([]connect.Workload, error) {
	return a.Workloads(ctx, workloadSelector, connect.StatefulSet, connect.Deployment)
}

func isController(w connect.Workload) bool {
	return w.Labels[connect.ComponentLabel] == controllerComponent
}

// mainContainer is Argo CD's own. A sidecar must not be handed a token that it did not have.
func mainContainer(pod corev1.PodSpec) corev1.Container {
	return pod.Containers[max(0, slices.IndexFunc(pod.Containers, func(c corev1.Container) bool {
		return slices.Contains([]string{controllerComponent, "server"}, strings.TrimPrefix(c.Name, "argocd-"))
	}))]
}

// controller returns the application controller's workload. Argo CD's manifests for
// dynamic sharding keep a StatefulSet with no replicas beside the Deployment that runs.
func (a *ArgoCD) controller(workloads []connect.Workload) (connect.Workload, error) {
	controllers := slices.DeleteFunc(slices.Clone(workloads), func(w connect.Workload) bool { return !isController(w) })
	if len(controllers) == 0 {
		return connect.Workload{}, a.errNotFound()
	}
	return slices.MaxFunc(controllers, func(a, b connect.Workload) int { return cmp.Compare(a.Spec.Replicas, b.Spec.Replicas) }), nil
}

// pods returns those of a workload that have not ended.
func (a *ArgoCD) pods(ctx context.Context, w connect.Workload) ([]corev1.Pod, error) {
	list, err := a.Client.CoreV1().Pods(a.Namespace).List(ctx, metav1.ListOptions{
		LabelSelector: metav1.FormatLabelSelector(w.Spec.Selector), FieldSelector: "status.phase!=Failed,status.phase!=Succeeded",
	})
	if err != nil {
		return nil, fmt.Errorf("reading the pods of %s: %w", w, err)
	}
	return list.Items, nil
}

// fromSecret stands for a value that must not be copied.
const fromSecret = " "

// environment returns a container's variables, with those from ConfigMaps filled in.
func (a *ArgoCD) environment(ctx context.Context, container corev1.Container) (map[string]string, error) {
	var failure error
	note := func(err error) {
		if err != nil && !apierrors.IsNotFound(err) {
			failure = fmt.Errorf("reading the controller's environment: %w", err)
		}
	}
	read := map[string]map[string]string{}
	configMap := func(name string) map[string]string {
		if _, known := read[name]; !known {
			found, err := a.Client.CoreV1().ConfigMaps(a.Namespace).Get(ctx, name, metav1.GetOptions{})
			note(err)
			read[name] = found.Data
		}
		return read[name]
	}

	variables := map[string]string{}
	for _, source := range container.EnvFrom {
		if source.ConfigMapRef != nil {
			for key, value := range configMap(source.ConfigMapRef.Name) {
				variables[source.Prefix+key] = value
			}
		} else if source.SecretRef != nil {
			secret, err := a.Client.CoreV1().Secrets(a.Namespace).Get(ctx, source.SecretRef.Name, metav1.GetOptions{})
			note(err)
			for key := range secret.Data {
				variables[source.Prefix+key] = fromSecret
			}
		}
	}
	for _, variable := range container.Env {
		switch from := variable.ValueFrom; {
		case from == nil:
			variables[variable.Name] = variable.Value
		case from.ConfigMapKeyRef != nil:
			variables[variable.Name] = configMap(from.ConfigMapKeyRef.Name)[from.ConfigMapKeyRef.Key]
		case from.SecretKeyRef != nil:
			variables[variable.Name] = fromSecret
		}
	}
	return variables, failure
}

// ownAddress returns the address at which the controller reaches the cluster in which it runs. That is
// the "kubernetes" Service's, unless its pods are given another, as a webhook of AKS gives them.
func (a *ArgoCD) ownAddress(ctx context.Context, controller connect.Workload) (*url.URL, error) {
	service, err := a.Client.CoreV1().Services(metav1.NamespaceDefault).Get(ctx, "kubernetes", metav1.GetOptions{})
	if err != nil {
		return nil, fmt.Errorf("finding the API server's address inside the cluster: %w", err)
	}
	host, port := service.Spec.ClusterIP, strconv.Itoa(int(service.Spec.Ports[0].Port))
	pod := controller.Spec.Template.Spec
	if pods, _ := a.pods(ctx, controller); len(pods) > 0 { // Without the right to read them, the template has to do.
		pod = pods[0].Spec
	}
	env := mainContainer(pod).Env
	host, port = cmp.Or(connect.Variable(env, "KUBERNETES_SERVICE_HOST").Value, host), cmp.Or(connect.Variable(env, "KUBERNETES_SERVICE_PORT").Value, port)
	return &url.URL{Scheme: "https", Host: net.JoinHostPort(host, port)}, nil
}
