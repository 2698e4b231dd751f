package argocd

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"net/url"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"breakwater.dev/breakwater/internal/connect"
)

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
