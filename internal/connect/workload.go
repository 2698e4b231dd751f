package connect

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"net/url"
	"slices"
	"strings"
	"time"

	"golang.org/x/net/http/httpproxy"
	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"

	"breakwater.dev/breakwater/internal/argocd"
)

const (
	// ComponentLabel tells an agent's workloads apart.
	ComponentLabel = "app.kubernetes.io/component"
	// AccountPath is where a pod finds its service account's token and CA.
	AccountPath = "/var/run/secrets/kubernetes.io/serviceaccount"

	StatefulSet = "StatefulSet"
	Deployment  = "Deployment"
)

// Workload is what a StatefulSet and a Deployment have in common.
type Workload struct {
	Kind              string `json:"kind"`
	metav1.ObjectMeta `json:"metadata"`
	Spec              struct {
		Replicas int32
		Selector *metav1.LabelSelector
		Template corev1.PodTemplateSpec
	}
	Status struct {
		ObservedGeneration                       int64
		Replicas, UpdatedReplicas, ReadyReplicas int32
	}
}

func (w Workload) String() string { return fmt.Sprintf("%s %s/%s", w.Kind, w.Namespace, w.Name) }

// Observed reports whether the status is about this template.
func (w Workload) Observed() bool { return w.Status.ObservedGeneration >= w.Generation }

// Updated reports whether every pod has this template.
func (w Workload) Updated() bool {
	return w.Observed() && w.Status.Replicas == w.Spec.Replicas && w.Status.UpdatedReplicas == w.Spec.Replicas
}

// RolledOut reports whether every pod has this template, and is ready.
func (w Workload) RolledOut() bool { return w.Updated() && w.Status.ReadyReplicas == w.Spec.Replicas }

// Workloads returns those of the given kinds that have these labels.
func (a Agent) Workloads(ctx context.Context, selector string, kinds ...string) (found []Workload, err error) {
	for _, kind := range kinds {
		var list struct{ Items []Workload }
		request := a.Client.AppsV1().RESTClient().Get().Namespace(a.Namespace).Resource(strings.ToLower(kind)+"s").Param("labelSelector", selector)
		if err := argocd.Read(ctx, request, &list); err != nil {
			return nil, fmt.Errorf("finding the workloads in the namespace %q: %w", a.Namespace, err)
		}
		for _, w := range list.Items {
			w.Kind = kind
			found = append(found, w)
		}
	}
	return found, nil
}

// TokenOf returns a token of the workload's service account, with the shortest life that the API server grants.
func (a Agent) TokenOf(ctx context.Context, w Workload) (string, error) {
	request, err := a.Client.CoreV1().ServiceAccounts(a.Namespace).CreateToken(ctx, cmp.Or(w.Spec.Template.Spec.ServiceAccountName, "default"),
		&authenticationv1.TokenRequest{Spec: authenticationv1.TokenRequestSpec{ExpirationSeconds: new(int64(600))}}, metav1.CreateOptions{})
	if err != nil {
		return "", fmt.Errorf("getting a token of %s for the check (--skip-check does without): %w", w, err)
	}
	return request.Status.Token, nil
}

// Patch is a strategic merge patch of a pod template, which Kustomize takes as it is.
// All changes to a workload go into one, so that its pods restart once.
type Patch struct {
	Metadata struct {
		Annotations map[string]*string `json:"annotations"`
	} `json:"metadata"`
	Spec struct {
		Volumes    []json.RawMessage `json:"volumes,omitempty"`
		Containers [1]struct {
			Name   string            `json:"name"`
			Mounts []json.RawMessage `json:"volumeMounts,omitempty"`
			Env    []json.RawMessage `json:"env,omitempty"`
		} `json:"containers"`
	} `json:"spec"`
	// Details describe the changes. With none, there is nothing to patch.
	Details []string `json:"-"`
}

// NewPatch returns an empty patch for the named container.
func NewPatch(container string) *Patch {
	patch := &Patch{}
	patch.Metadata.Annotations, patch.Spec.Containers[0].Name = map[string]*string{}, container
	return patch
}

// Mount adds a volume to the pod, and mounts it.
func (p *Patch) Mount(name, path string, source corev1.VolumeSource) {
	p.Spec.Volumes = append(p.Spec.Volumes, JSON(corev1.Volume{Name: name, VolumeSource: source}))
	p.Spec.Containers[0].Mounts = append(p.Spec.Containers[0].Mounts, JSON(corev1.VolumeMount{Name: name, MountPath: path, ReadOnly: true}))
}

// Unmount undoes Mount.
func (p *Patch) Unmount(name, path string) {
	p.Spec.Volumes = append(p.Spec.Volumes, deletion("name", name))
	p.Spec.Containers[0].Mounts = append(p.Spec.Containers[0].Mounts, deletion("mountPath", path))
}

// SetEnv removes a variable whose value is empty. That means the same, and a patch cannot set one.
func (p *Patch) SetEnv(name, value string) {
	item := deletion("name", name)
	if value != "" {
		item = JSON(corev1.EnvVar{Name: name, Value: value})
	}
	p.Spec.Containers[0].Env = append(p.Spec.Containers[0].Env, item)
}

func deletion(key, value string) json.RawMessage {
	return fmt.Appendf(nil, `{%q:%q,"$patch":"delete"}`, key, value)
}

// JSON encodes a value of a type that always encodes.
func JSON[T any](value T) json.RawMessage {
	encoded, _ := json.Marshal(value)
	return encoded
}

// For returns the patch of the whole workload.
func (p *Patch) For(w Workload) []byte {
	return fmt.Appendf(nil, `{"apiVersion":"apps/v1","kind":%q,"metadata":%s,"spec":{"template":%s}}`,
		w.Kind, JSON(metav1.ObjectMeta{Namespace: w.Namespace, Name: w.Name}), JSON(p))
}

// PatchStep applies a patch to a workload.
func (a Agent) PatchStep(w Workload, patch *Patch) Step {
	return Step{Title: "Patch " + w.String() + "; its pods restart", Details: patch.Details, Manifest: patch.For(w), Apply: func(ctx context.Context) error {
		return a.Client.AppsV1().RESTClient().Patch(types.StrategicMergePatchType).Namespace(a.Namespace).Resource(strings.ToLower(w.Kind)+"s").
			Name(w.Name).Param("fieldManager", FieldManager).Body(patch.For(w)).Do(ctx).Error()
	}}
}

// WaitStep asks each second which workload is still to restart, until none is.
func WaitStep(agent string, behind func(context.Context) (string, error)) Step {
	return Step{Title: "Wait for " + agent + "'s pods to restart", Follows: true, Apply: func(ctx context.Context) error {
		var waitingFor string
		err := wait.PollUntilContextCancel(ctx, time.Second, true, func(ctx context.Context) (bool, error) {
			workload, err := behind(ctx)
			waitingFor = cmp.Or(workload, waitingFor)
			return workload == "", err
		})
		if err != nil && ctx.Err() != nil && waitingFor != "" {
			return fmt.Errorf("%s has not restarted yet; see its pods, or use a longer --timeout", waitingFor)
		}
		return err
	}}
}

// Writers returns the field managers that have set a field of that name, anywhere in an object.
func Writers(object metav1.Object, field string) (managers []string) {
	for _, entry := range object.GetManagedFields() {
		if entry.FieldsV1 != nil && strings.Contains(entry.FieldsV1.String(), `"f:`+field+`"`) {
			managers = append(managers, entry.Manager)
		}
	}
	return managers
}

// Variable returns the environment variable of that name, or the zero value.
func Variable(env []corev1.EnvVar, name string) corev1.EnvVar {
	if at := slices.IndexFunc(env, func(variable corev1.EnvVar) bool { return variable.Name == name }); at >= 0 {
		return env[at]
	}
	return corev1.EnvVar{}
}

// IsProxied reports whether a Go program with this NO_PROXY would use its proxy for server.
func IsProxied(noProxy string, server *url.URL) bool {
	proxy, err := (&httpproxy.Config{HTTPSProxy: "http://proxy", NoProxy: noProxy}).ProxyFunc()(server)
	return err == nil && proxy != nil
}
