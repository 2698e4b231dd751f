package adopt_test

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/yaml"

	"breakwater.dev/breakwater/test/harness"
)

// accountCA returns the ca.crt that a kubelet would give the controller now.
func (a argoCD) accountCA() (ca []byte) {
	volumes := a.templates()[0].Spec.Volumes
	for _, source := range volumes[slices.IndexFunc(volumes, func(v corev1.Volume) bool { return v.Projected != nil })].Projected.Sources {
		if source.ConfigMap == nil {
			continue
		}
		configMap, err := a.cluster.Client.CoreV1().ConfigMaps(a.namespace).Get(a.t.Context(), source.ConfigMap.Name, metav1.GetOptions{})
		if apierrors.IsNotFound(err) && ptr.Deref(source.ConfigMap.Optional, false) {
			continue
		}
		harness.Must(a.t, err)
		if text, found := configMap.Data["ca.crt"]; found {
			ca = []byte(text)
		}
	}
	return ca
}

func TestARotationOfTheClustersCANeedsNoOne(t *testing.T) {
	t.Parallel()
	c := brokenCluster(t)
	argo := newArgoCD(t, c.Cluster, "argo-rotation")
	// With no Secret, another test's ApplicationSet would keep connect from making one.
	argo.addCluster("in-cluster", "https://kubernetes.default.svc", argoConfig{})
	retired, err := harness.NewAuthority("retired")
	harness.Must(t, err)
	publish := func(ca []byte) {
		apply(t, c.Cluster, fmt.Sprintf("---\n{apiVersion: v1, kind: ConfigMap, metadata: {name: kube-root-ca.crt, namespace: argo-rotation}, data: {ca.crt: %q}}", ca))
	}
	reachesBothWays := func() error {
		inPod := c.Config(c.Admin)
		inPod.CAData = argo.accountCA()
		_, directErr := harness.Get(t.Context(), inPod, "/version")
		_, throughErr := harness.Get(t.Context(), through(inPod, c.proxy.Address(), inPod.CAData), "/version")
		return errors.Join(directErr, throughErr)
	}
	publish(retired.PEM)
	connect := argo.connectCommand(c, "--wait=false")
	forGit, err := breakwater(t, c.Cluster, append(connect, "-o", "yaml")...)
	harness.Must(t, err)
	succeeds(t, c.Cluster, connect...)
	wantError(t, reachesBothWays(), "unknown authority")

	publish(c.Authority.PEM)
	harness.Eventually(t, "Argo CD to trust the new CA", reachesBothWays)
	if bytes.Contains(argo.accountCA(), retired.PEM) {
		t.Error("it still trusts the retired CA")
	}
	wantText(t, succeeds(t, c.Cluster, connect...), "Nothing to change")

	t.Log("With no bundle, Argo CD keeps its API server. The bundle in Git has no CA of the cluster's to bring back.")
	harness.Must(t, c.Client.CoreV1().ConfigMaps(argo.namespace).Delete(t.Context(), "breakwater-ca-bundle", metav1.DeleteOptions{}))
	if !bytes.Equal(argo.accountCA(), c.Authority.PEM) {
		t.Errorf("with no bundle, it trusts:\n%s", argo.accountCA())
	}
	bundle := strings.Split(forGit.Stdout, "---\n#")[1]
	apply(t, c.Cluster, "#"+bundle)
	harness.Eventually(t, "Breakwater to complete the bundle", reachesBothWays)
	apply(t, c.Cluster, "#"+bundle)
	harness.Must(t, reachesBothWays())
}

type operatorSection struct {
	Annotations  map[string]string    `json:"annotations,omitempty"`
	Env          []corev1.EnvVar      `json:"env,omitempty"`
	Volumes      []corev1.Volume      `json:"volumes,omitempty"`
	VolumeMounts []corev1.VolumeMount `json:"volumeMounts,omitempty"`
}

type operatorSpec struct{ Controller, Server operatorSection }

func TestConnectAnArgoCDOfTheOperator(t *testing.T) {
	t.Parallel()
	c := brokenCluster(t)
	argo := newArgoCD(t, c.Cluster, "argo-operator")
	installCRD(t, c.Cluster, strings.NewReplacer("Application", "ArgoCD", "applications", "argocds", "v1alpha1", "v1beta1").Replace(applicationCRD))
	resource := c.Dynamic.Resource(schema.GroupVersionResource{Group: "argoproj.io", Version: "v1beta1", Resource: "argocds"}).Namespace(argo.namespace)
	apply(t, c.Cluster, `{apiVersion: argoproj.io/v1beta1, kind: ArgoCD, metadata: {name: gitops, namespace: argo-operator}, spec: {controller: {
  logLevel: debug, annotations: {mine: kept}, volumes: [{name: mine, emptyDir: {}}], volumeMounts: [{name: mine, mountPath: /mine}]}}}`)
	read := func(ctx context.Context) (spec operatorSpec, err error) {
		var whole struct{ Spec operatorSpec }
		live, err := resource.Get(ctx, "gitops", metav1.GetOptions{})
		if err == nil {
			encoded, _ := live.MarshalJSON()
			err = json.Unmarshal(encoded, &whole)
		}
		return whole.Spec, err
	}
	before, err := read(t.Context())
	harness.Must(t, err)
	const owned = `"metadata": {"ownerReferences": [{"apiVersion": "argoproj.io/v1beta1", "kind": "ArgoCD", "name": "gitops", "uid": "1", "controller": true}]}`
	argo.addCluster("default-cluster-config", "https://kubernetes.default.svc", argoConfig{})
	_, err = c.Client.CoreV1().Secrets(argo.namespace).Patch(t.Context(), "default-cluster-config", types.MergePatchType, []byte("{"+owned+"}"), metav1.PatchOptions{})
	harness.Must(t, err)

	// As the operator does, this builds the pods from the resource alone. It also reports them ready.
	operator := selfHeal(t, func(ctx context.Context) error {
		spec, err := read(ctx)
		for path, section := range map[string]operatorSection{"statefulsets/argocd-application-controller": spec.Controller, "deployments/argocd-server": spec.Server} {
			if err != nil {
				return err
			}
			_, name, _ := strings.Cut(path, "/")
			pod, _ := json.Marshal(corev1.PodTemplateSpec{
				ObjectMeta: metav1.ObjectMeta{Labels: map[string]string{"app": strings.TrimPrefix(name, "argocd-")}, Annotations: section.Annotations},
				Spec: corev1.PodSpec{ServiceAccountName: name, Volumes: section.Volumes, Containers: []corev1.Container{{
					Name: name, Image: "argocd:v3.1.0", Env: section.Env, VolumeMounts: section.VolumeMounts,
				}}},
			})
			patch := func(kind types.PatchType, path, body string) error {
				return c.Client.AppsV1().RESTClient().Patch(kind).AbsPath("/apis/apps/v1/namespaces", argo.namespace, path).Body([]byte(body)).Do(ctx).Error()
			}
			err = errors.Join(patch(types.MergePatchType, path, "{"+owned+"}"),
				patch(types.JSONPatchType, path, fmt.Sprintf(`[{"op": "replace", "path": "/spec/template", "value": %s}]`, pod)),
				patch(types.MergePatchType, path+"/status", `{"status": {"observedGeneration": 1000, "replicas": 1, "updatedReplicas": 1, "readyReplicas": 1}}`))
		}
		return err
	})
	harness.Must(t, operator())
	direct := argo.templates()

	connect := argo.connectCommand(c)
	if printed := succeeds(t, c.Cluster, append(connect, "-o", "yaml")...); !strings.Contains(printed, "kind: ArgoCD") || strings.Contains(printed, "kind: StatefulSet") {
		t.Errorf("for Git it prints:\n%s", printed)
	}
	wantText(t, succeeds(t, c.Cluster, connect...), "Patch ArgoCD argo-operator/gitops", "Update Secret argo-operator/default-cluster-config", "Connected.")
	wantText(t, succeeds(t, c.Cluster, connect...), "Nothing to change")
	if controller := argo.templates()[0]; !bytes.Contains(argo.accountCA(), c.front.CA()) || len(controller.Spec.Volumes) != 2 || controller.Annotations["mine"] != "kept" {
		t.Errorf("the operator has built %+v", controller)
	}
	succeeds(t, c.Cluster, argo.command("disconnect")...)
	after, err := read(t.Context())
	harness.Must(t, err)
	if diff := cmp.Diff(before, after, cmpopts.EquateEmpty()) + cmp.Diff(direct, argo.templates()); diff != "" {
		t.Errorf("disconnect left this:\n%s", diff)
	}
}

func TestConnectThroughGit(t *testing.T) {
	t.Parallel()
	c := brokenCluster(t)
	argo := newArgoCD(t, c.Cluster, "argo-git")
	installCRD(t, c.Cluster, applicationCRD)
	argo.addCluster("prod", c.URL, argo.directConfig())
	const hook = "{apiVersion: v1, kind: Secret, metadata: {name: %s, namespace: argo-git, annotations: {helm.sh/hook: pre-install, helm.sh/resource-policy: keep, %s}}}\n---\n"
	const application = "{apiVersion: argoproj.io/v1alpha1, kind: Application, metadata: {name: %s, namespace: argo-git}, spec: {destination: {name: prod}}, status: {sync: {status: %s}}}\n---\n"
	apply(t, c.Cluster, "---\n"+fmt.Sprintf(hook, "password", "")+fmt.Sprintf(hook, "throwaway", "helm.sh/hook-delete-policy: before-hook-creation")+
		fmt.Sprintf(application, "stuck", "Unknown")+fmt.Sprintf(application, "fine", "Synced")+
		"{apiVersion: v1, kind: Secret, metadata: {name: prod, namespace: argo-git, labels: {kustomize.toolkit.fluxcd.io/name: clusters}}}")
	connect := argo.connectCommand(c, "--cluster=prod")
	wantRefreshed := func(want map[string]string) {
		t.Helper()
		for name, refresh := range want {
			if got := argo.application(name).GetAnnotations()["argocd.argoproj.io/refresh"]; got != refresh {
				t.Errorf("the Application %s has the refresh %q, want %q", name, got, refresh)
			}
		}
	}

	left, err := breakwater(t, c.Cluster, connect...)
	wantError(t, err, "belongs to Flux Kustomization clusters")
	wantRefreshed(map[string]string{"stuck": ""})
	if wantText(t, left.Stderr, "marked to be kept: Secret argo-git/password."); strings.Contains(left.Stderr, "throwaway") {
		t.Error("it names a hook whose delete would pass")
	}

	printed, err := breakwater(t, c.Cluster, append(connect, "-o", "ca-data")...)
	harness.Must(t, err)
	inGit := struct{ Config argoConfig }{argo.directConfig()}
	harness.Must(t, yaml.UnmarshalStrict([]byte(printed.Stdout), &inGit))
	if want := slices.Concat(c.Authority.PEM, c.front.CA()); !bytes.Equal(inGit.Config.TLS.CAData, want) || strings.Contains(printed.Stdout, c.Admin.Token) {
		t.Fatalf("it prints:\n%s", printed.Stdout)
	}
	argo.setConfig("prod", inGit.Config)
	_, err = harness.Get(t.Context(), argo.restConfig("prod"), "/version")
	harness.Must(t, err)
	succeeds(t, c.Cluster, connect...)
	wantRefreshed(map[string]string{"stuck": "normal", "fine": ""})
}

func TestConnectStopsBeforeItOverloadsAReplica(t *testing.T) {
	t.Parallel()
	c := brokenCluster(t)
	argo, proxy := newArgoCD(t, c.Cluster, "argo-large"), harness.NewPort(t)
	small := harness.NewBreakwater(t, c.Cluster, harness.BreakwaterOptions{
		Env: []string{"GOMEMLIMIT=128MiB"}, Flags: []string{"--proxy-port=" + proxy.String(), "--tls-san=breakwater.small.svc"},
	})
	exposeAsPod(t, c.Cluster, "small", small, proxy)
	argo.addCluster("prod", c.URL, argo.directConfig())
	connect := argo.command("connect", "--cluster=prod", "--service=small/breakwater")
	wantText(t, succeeds(t, c.Cluster, append(connect, "--dry-run")...), "watches in 1 cluster")

	t.Log("Kept to some namespaces, Argo CD watches each kind once in each.")
	var namespaces []string
	for i := range 100 {
		namespaces = append(namespaces, fmt.Sprint("team-", i))
	}
	apply(t, c.Cluster, fmt.Sprintf("---\n{apiVersion: v1, kind: Secret, metadata: {name: prod, namespace: argo-large}, stringData: {namespaces: %q}}", strings.Join(namespaces, ",")))
	_, err := breakwater(t, c.Cluster, connect...)
	if wantError(t, err, "--set resources.limits.memory=1Gi"); argo.config("prod").ProxyURL != "" {
		t.Error("the Secret changed")
	}

	t.Log("Kinds that it excludes do not count.")
	apply(t, c.Cluster, `---
{apiVersion: v1, kind: ConfigMap, metadata: {name: argocd-cm, namespace: argo-large}, data: {resource.inclusions: "[{kinds: [ConfigMap, Secret]}]"}}`)
	wantText(t, succeeds(t, c.Cluster, connect...), "about 200 watches", "Connected.")
	wantText(t, succeeds(t, c.Cluster, "status", "--namespace=argo-large"), "Replica 1 carries 0 watches, and has headroom for")
}
