//go:build argocd

package applications

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/yaml"

	"breakwater.dev/breakwater/test/applications/bed"
	"breakwater.dev/breakwater/test/harness"
)

// routesNow returns the objects that hold Argo CD's routes, as manifests for Git.
func routesNow(t *testing.T, argo *bed.ArgoCD, prod *bed.Cluster) string {
	if !argo.HasProxyURL() {
		set, err := argo.Hub.Client.AppsV1().StatefulSets(argo.Namespace).Get(t.Context(), "argocd-application-controller", metav1.GetOptions{})
		harness.Must(t, err)
		text, err := yaml.Marshal(appsv1.StatefulSet{
			TypeMeta:   metav1.TypeMeta{APIVersion: "apps/v1", Kind: "StatefulSet"},
			ObjectMeta: metav1.ObjectMeta{Name: set.Name, Labels: set.Labels}, Spec: set.Spec,
		})
		harness.Must(t, err)
		return string(text)
	}
	var manifests []string
	for _, cluster := range []*bed.Cluster{argo.Own, prod} {
		secret := argo.Secret(cluster)
		text, err := yaml.Marshal(corev1.Secret{
			TypeMeta:   metav1.TypeMeta{APIVersion: "v1", Kind: "Secret"},
			ObjectMeta: metav1.ObjectMeta{Name: secret.Name, Labels: secret.Labels}, Data: secret.Data,
		})
		harness.Must(t, err)
		manifests = append(manifests, string(text))
	}
	return strings.Join(manifests, "---\n")
}

// Git owns the routes, with self-heal, and Breakwater is dead. From 2.14 that includes the route to Argo CD's own cluster.
func TestAWayOutThatGitCannotUndo(t *testing.T) {
	t.Parallel()
	b := bed.New(t)
	argo := b.NewArgoCD(t, "argocd")
	prod := argo.NewCluster("prod", b.Hub)
	front := argo.NewFront(bed.FrontOptions{Fleet: true})
	connect := []string{"--cluster=prod"}
	if argo.HasProxyURL() {
		argo.Route(argo.Own, front)
		argo.Route(prod, front)
		connect = append(connect, "--cluster=in-cluster", "--mount-ca=false")
	} else {
		_, err := front.Connect(connect...)
		harness.Must(t, err)
	}
	disconnect := func(flags ...string) (harness.Output, error) {
		return argo.Breakwater(append([]string{"disconnect", "argocd", "--proxy-url=" + front.ProxyURL.String()}, flags...)...)
	}
	isRouted := func() bool {
		status, _ := argo.Breakwater("status", "--proxy-url="+front.ProxyURL.String(), "-o", "json")
		return strings.Contains(status.Stdout, `"routed": true`)
	}
	// In a cluster, a change of its variables restarts the controller.
	restartIfOld := func() {
		if !argo.HasProxyURL() {
			argo.Stop()
			argo.Start()
		}
	}
	deploy := func(value string) {
		t.Helper()
		argo.Commit(map[string]string{"shop": "{apiVersion: v1, kind: ConfigMap, metadata: {name: shop}, data: {value: " + value + "}}"})
		argo.Await("shop", func(app bed.Application) error {
			live, err := b.Hub.Client.CoreV1().ConfigMaps("default").Get(t.Context(), "shop", metav1.GetOptions{})
			if err == nil && live.Data["value"] != value {
				err = fmt.Errorf("it has %v, with the status %+v", live.Data, app.Status)
			}
			return errors.Join(err, app.Synced())
		})
	}
	awaitRefused := func() {
		t.Helper()
		argo.Await("clusters", func(app bed.Application) error {
			if state := app.Status.OperationState; state.Phase != "Failed" || !strings.Contains(state.Message, "--hold") {
				return fmt.Errorf("its self-heal has not been refused: %+v", app.Status)
			}
			return nil
		})
	}

	argo.Commit(map[string]string{"clusters": routesNow(t, argo, prod)})
	argo.Create(bed.App{Name: "clusters", Cluster: argo.Own, Namespace: argo.Namespace})
	// By default, a failed sync is tried again for minutes before Argo CD gives up.
	_, err := argo.Client().Patch(t.Context(), "clusters", types.MergePatchType, []byte(`{"spec": {"syncPolicy": {"retry": {"limit": 0}}}}`), metav1.PatchOptions{})
	harness.Must(t, err)
	argo.Create(bed.App{Name: "shop", Cluster: prod, Namespace: "default"})
	argo.Start()
	argo.Await("clusters", bed.Application.Synced)
	deploy("first")

	front.Replicas[0].Kill()
	_, err = disconnect()
	if err == nil || !strings.Contains(err.Error(), "Application clusters") || !strings.Contains(err.Error(), "--hold") {
		t.Fatalf("plain disconnect gives: %v", err)
	}
	t.Log("Plain disconnect:", err)
	harness.Eventually(t, "self-heal to put the route back", func() error {
		if !isRouted() {
			return errors.New("all is direct")
		}
		return nil
	})

	started := time.Now()
	held, err := disconnect("--hold")
	harness.Must(t, err)
	restartIfOld()
	deploy("second")
	t.Logf("A commit was deployed %s after this began:\n%s", time.Since(started).Round(time.Second), held.Stdout)
	awaitRefused()
	if isRouted() {
		t.Fatal("a route is back")
	}
	direct := routesNow(t, argo, prod)

	t.Log("After connect, all is as Git says, with no commit.")
	harness.Must(t, front.Replicas[0].Start(t.Context()))
	_, err = front.Connect(connect...)
	harness.Must(t, err)
	restartIfOld()
	argo.Await("clusters", func(app bed.Application) error {
		if app.Status.OperationState.Phase != "Succeeded" {
			return fmt.Errorf("its last sync is %+v", app.Status.OperationState)
		}
		return app.Synced()
	})
	if deploy("third"); !isRouted() {
		t.Fatal("it is still direct")
	}

	t.Log("Under a hold, Argo CD applies the commit that drops the routes.")
	front.Replicas[0].Kill()
	_, err = disconnect("--hold")
	harness.Must(t, err)
	restartIfOld()
	argo.Commit(map[string]string{"clusters": direct})
	argo.Await("clusters", bed.Application.Synced)
	_, err = disconnect("--hold=false")
	harness.Must(t, err)
	if deploy("fourth"); isRouted() {
		t.Fatal("a route is back")
	}
}
