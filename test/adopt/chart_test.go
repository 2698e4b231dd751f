package adopt_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	apiregistrationv1 "k8s.io/kube-aggregator/pkg/apis/apiregistration/v1"
	apiregistrationhelper "k8s.io/kube-aggregator/pkg/apis/apiregistration/v1/helper"
	apiregistrationclient "k8s.io/kube-aggregator/pkg/client/clientset_generated/clientset/typed/apiregistration/v1"

	"breakwater.dev/breakwater/test/harness"
)

const (
	apiServiceName = "v1alpha1.breakwater.dev"
	// Every option that needs no other operator.
	chartOptions = "--set=apiService.enabled=true,networkPolicy.enabled=true,flowSchema.enabled=true,dashboard.enabled=true,protectKeptPolicy.enabled=true"

	replicaSlice = `{apiVersion: discovery.k8s.io/v1, kind: EndpointSlice, addressType: IPv4,
metadata: {name: %s, namespace: breakwater, labels: {kubernetes.io/service-name: breakwater}},
ports: [%s], endpoints: [{conditions: {ready: %t}, addresses: [%s]}]}`
	awaitingCA = "waiting in case a running replica puts its CA back"
)

// release is the chart in a cluster of its own, with a process standing in for its pods.
type release struct {
	*harness.Cluster
	account    harness.User
	front      *harness.Breakwater
	api, proxy *harness.Port
}

func TestChartFromInstallToUninstall(t *testing.T) {
	t.Parallel()
	r := &release{Cluster: harness.NewCluster(t, harness.ClusterOptions{}), api: harness.NewPort(t), proxy: harness.NewPort(t)}
	_, err := r.StartControllers(t.Context(), "deployment", "replicaset", "statefulset", "namespace")
	harness.Must(t, err)
	r.install(t)
	r.checkAccount(t)
	r.register(t)
	r.disconnectWhileTheControllerIsNotReady(t)
	r.leave(t)
	r.install(t)
	r.deleteNamespace(t)
	r.alertsFindTheirPrometheus(t)
}

func (r *release) helm(t *testing.T, args ...string) {
	t.Helper()
	_, err := harness.Helm(t.Context(), r.Config(r.Admin), append(args, "--namespace=breakwater")...)
	harness.Must(t, err)
}

func (r *release) install(t *testing.T) {
	apply(t, r.Cluster, "{apiVersion: v1, kind: Namespace, metadata: {name: breakwater, labels: {pod-security.kubernetes.io/enforce: restricted}}}")
	pods := r.Client.CoreV1().Pods("breakwater")
	harness.Eventually(t, "Pod Security to refuse an ordinary pod", func() error {
		_, err := pods.Create(t.Context(), &corev1.Pod{
			ObjectMeta: metav1.ObjectMeta{Name: "ordinary"},
			Spec:       corev1.PodSpec{Containers: []corev1.Container{{Name: "c", Image: "c"}}},
		}, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
		if err == nil || !strings.Contains(err.Error(), "violates PodSecurity") {
			return fmt.Errorf("got %w", err)
		}
		return nil
	})

	rendered, err := harness.RenderChart(t.Context(), chartOptions)
	harness.Must(t, err)
	var report struct{ Findings []json.RawMessage }
	output, err := breakwater(t, r.Cluster, "doctor", "-o", "json", "-f", writeFile(t, "chart.yaml", rendered))
	harness.Must(t, errors.Join(err, json.Unmarshal([]byte(output.Stdout), &report)))
	if report.Findings == nil || len(report.Findings) > 0 {
		t.Errorf("doctor reports:\n%s", output.Stdout)
	}

	chart, err := harness.Chart()
	harness.Must(t, err)
	r.helm(t, "install", "breakwater", chart, chartOptions)
	var admitted []corev1.Pod
	harness.Eventually(t, "two pods to be admitted", func() error {
		list, err := pods.List(t.Context(), metav1.ListOptions{})
		if err != nil || len(list.Items) != 2 {
			return errors.Join(err, errors.New("not yet"))
		}
		admitted = list.Items
		return nil
	})

	// As in the upgrade that turns the API on, a replica may be ready that has no port for it.
	apply(t, r.Cluster, fmt.Sprintf(replicaSlice, "old", "{name: https, port: 8443}", r.front == nil, podAddress))
	_, err = r.Client.CoreV1().Services("breakwater").Patch(t.Context(), "breakwater", types.JSONPatchType,
		fmt.Appendf(nil, `[{"op": "replace", "path": "/spec/ports/2/port", "value": %s}]`, r.api), metav1.PatchOptions{})
	harness.Must(t, err)

	// The pod's own flags, but for where it listens and writes.
	flags := slices.DeleteFunc(admitted[0].Spec.Containers[0].Args[1:], func(flag string) bool {
		name, _, _ := strings.Cut(flag, "=")
		return slices.Contains([]string{"--bind-address", "--secure-port", "--metrics-port", "--cache-dir"}, name)
	})
	r.account, err = r.ServiceAccount(t.Context(), "breakwater", admitted[0].Spec.ServiceAccountName)
	harness.Must(t, err)
	r.front = harness.NewBreakwater(t, r.Cluster, harness.BreakwaterOptions{Upstream: r.Config(r.account), Flags: append(flags,
		"--proxy-port="+r.proxy.String(), "--api-port="+r.api.String(), "--api-service=breakwater/breakwater:"+r.api.String())})
}

func (r *release) checkAccount(t *testing.T) {
	apply(t, r.Cluster, "{apiVersion: v1, kind: Secret, metadata: {name: other, namespace: breakwater}}")
	const secrets = "/api/v1/namespaces/breakwater/secrets"
	for _, test := range []struct {
		method, path string
		headers      []string
		status       int
	}{
		{http.MethodGet, secrets + "/breakwater-ca", nil, http.StatusOK},
		{http.MethodGet, secrets + "/other", nil, http.StatusForbidden},
		{http.MethodGet, secrets, nil, http.StatusForbidden},
		{http.MethodPost, secrets, nil, http.StatusForbidden},
		{http.MethodGet, "/api/v1/configmaps", nil, http.StatusForbidden},
		{http.MethodPut, "/apis/apiregistration.k8s.io/v1/apiservices/v1.apps", nil, http.StatusForbidden},
		{http.MethodPost, "/apis/apiregistration.k8s.io/v1/apiservices", nil, http.StatusForbidden},
		{http.MethodGet, "/version", []string{"Impersonate-User", "admin"}, http.StatusForbidden},
		{http.MethodGet, "/version", []string{"Impersonate-User", "system:serviceaccount:breakwater:other"}, http.StatusForbidden},
	} {
		reply, err := harness.Do(t.Context(), r.Config(r.account), test.method, test.path, nil, test.headers...)
		if err := errors.Join(err, reply.Expect(test.status)); err != nil {
			t.Errorf("%s %s %v: %v", test.method, test.path, test.headers, err)
		}
	}
}

func (r *release) ca(t *testing.T) []byte {
	secret, err := r.Client.CoreV1().Secrets("breakwater").Get(t.Context(), "breakwater-ca", metav1.GetOptions{})
	harness.Must(t, err)
	return secret.Data["ca.crt"]
}

func (r *release) apiServices() apiregistrationclient.APIServiceInterface {
	return r.Aggregator.ApiregistrationV1().APIServices()
}

func (r *release) checkUnregistered(ctx context.Context) error {
	if _, err := r.apiServices().Get(ctx, apiServiceName, metav1.GetOptions{}); !apierrors.IsNotFound(err) {
		return errors.Join(err, errors.New("the APIService exists"))
	}
	return nil
}

// awaitAPIService waits until it has Breakwater's CA, and is available or not.
func (r *release) awaitAPIService(t *testing.T, available bool) {
	t.Helper()
	harness.Eventually(t, fmt.Sprint("the APIService to be available: ", available), func() error {
		// A change makes the API server look again now, and not in 30 s.
		service, err := r.apiServices().Patch(t.Context(), apiServiceName, types.MergePatchType,
			fmt.Appendf(nil, `{"metadata": {"annotations": {"nudge": "%d"}}}`, time.Now().Unix()), metav1.PatchOptions{})
		if err != nil {
			return err
		}
		if !slices.Equal(service.Spec.CABundle, r.ca(t)) || apiregistrationhelper.IsAPIServiceConditionTrue(service, apiregistrationv1.Available) != available {
			return fmt.Errorf("it is %v", service)
		}
		return nil
	})
}

func (r *release) register(t *testing.T) {
	waitForLog(t, r.front.Process, "does not yet have a ready endpoint")
	harness.Must(t, r.checkUnregistered(t.Context()))
	wantText(t, r.front.Log(), awaitingCA)
	apply(t, r.Cluster, fmt.Sprintf(replicaSlice, "new", "{name: api, port: 8444}", true, podAddress))
	r.awaitAPIService(t, false)

	r.exposeAPI(t)

	t.Log("A damaged caBundle is mended.")
	service, err := r.apiServices().Patch(t.Context(), apiServiceName, types.MergePatchType, []byte(`{"spec": {"caBundle": null}}`), metav1.PatchOptions{})
	harness.Must(t, err)
	if owners := service.OwnerReferences; len(owners) != 1 || owners[0].Name != "breakwater-reader" {
		t.Errorf("its owners are %v", owners)
	}
	r.awaitAPIService(t, true)
	for _, path := range []string{"/apis/breakwater.dev/v1alpha1/apisources", "/openapi/v3/apis/breakwater.dev/v1alpha1"} {
		harness.Eventually(t, path, func() error {
			reply, err := harness.Get(t.Context(), r.Config(r.Admin), path)
			return errors.Join(err, reply.Expect(http.StatusOK))
		})
	}
	r.checkNoDrift(t)

	t.Log("A running replica does not undo an uninstall's first step.")
	harness.Must(t, r.apiServices().Delete(t.Context(), apiServiceName, metav1.DeleteOptions{}))
	waitForLog(t, r.front.Process, "it was deleted")
	harness.Must(t, r.checkUnregistered(t.Context()))
	r.front.Kill()
	harness.Must(t, r.front.Start(t.Context()))
	r.awaitAPIService(t, true)
}

// checkNoDrift shows that applying the chart again would change nothing that Breakwater wrote.
func (r *release) checkNoDrift(t *testing.T) {
	rendered, err := harness.RenderChart(t.Context(), chartOptions, "--show-only=templates/certificate.yaml")
	harness.Must(t, err)
	path, ca := writeFile(t, "written.yaml", rendered), r.ca(t)
	for _, flag := range []string{"--server-side=false", "--server-side=true"} {
		if output, err := harness.Kubectl(t.Context(), r.Config(r.Admin), "diff", flag, "-f", path); err != nil {
			t.Errorf("%v\n%s", err, output.Stdout)
		}
	}
	if len(ca) == 0 {
		t.Error("Breakwater wrote no CA")
	}
}

func (r *release) leave(t *testing.T) {
	argo := newArgoCD(t, r.Cluster, "argocd")
	argo.addCluster("prod", r.URL, argo.directConfig())
	succeeds(t, r.Cluster, "connect", "argocd", "--cluster=prod", "--skip-check")
	if config := argo.config("prod"); config.ProxyURL != "http://breakwater.breakwater.svc:8080" || !strings.HasSuffix(string(config.TLS.CAData), string(r.ca(t))) {
		t.Fatalf("connect found another front: %s", config.ProxyURL)
	}
	reply, err := harness.Get(t.Context(), through(argo.restConfig("prod"), r.proxy.Address(), r.ca(t)), "/version")
	harness.Must(t, errors.Join(err, reply.Expect(http.StatusOK)))

	for _, name := range []string{"kubernetes.default.svc", "kubernetes.default.svc.cluster.local", "kubernetes.default"} {
		inPod := through(r.Config(r.Admin), r.proxy.Address(), r.ca(t))
		inPod.Host = "https://" + name
		reply, err := harness.Get(t.Context(), inPod, "/version")
		harness.Must(t, errors.Join(err, reply.Expect(http.StatusOK)))
	}

	r.front.Kill()
	r.awaitAPIService(t, false)
	namespaces := r.Client.CoreV1().Namespaces()
	harness.Must(t, r.EnsureNamespace(t.Context(), "held-up"))
	harness.Eventually(t, "discovery to fail", func() error {
		if _, _, err := r.Client.Discovery().ServerGroupsAndResources(); err == nil {
			return errors.New("it works")
		}
		return nil
	})
	harness.Must(t, namespaces.Delete(t.Context(), "held-up", metav1.DeleteOptions{}))
	harness.Eventually(t, "the dead APIService to hold a namespace up", func() error {
		namespace, err := namespaces.Get(t.Context(), "held-up", metav1.GetOptions{})
		if err == nil && !strings.Contains(fmt.Sprint(namespace.Status.Conditions), "breakwater.dev") {
			return fmt.Errorf("it has %v", namespace.Status.Conditions)
		}
		return err
	})

	succeeds(t, r.Cluster, "disconnect", "argocd")
	reply, err = harness.Get(t.Context(), argo.restConfig("prod"), "/api/v1/namespaces")
	harness.Must(t, errors.Join(err, reply.Expect(http.StatusOK)))

	r.helm(t, "uninstall", "breakwater")
	harness.Must(t, r.checkUnregistered(t.Context()))
	harness.Must(t, namespaces.Delete(t.Context(), "breakwater", metav1.DeleteOptions{}))
	r.awaitGone(t, "held-up")
	r.awaitGone(t, "breakwater")
}

// deleteNamespace leaves with no uninstall.
func (r *release) deleteNamespace(t *testing.T) {
	if strings.Contains(r.front.Log(), awaitingCA) {
		t.Error("a first install waited for a CA that no replica could have")
	}
	r.exposeAPI(t)
	r.awaitAPIService(t, true)
	harness.Must(t, r.Client.CoreV1().Namespaces().Delete(t.Context(), "breakwater", metav1.DeleteOptions{}))
	waitForLog(t, r.front.Process, "Deleted the APIService")
	r.front.Kill()
	harness.Must(t, r.checkUnregistered(t.Context()))
	r.awaitGone(t, "breakwater")
}

// exposeAPI is how the API server reaches the process with no kube-proxy.
func (r *release) exposeAPI(t *testing.T) {
	_, err := r.Client.CoreV1().Services("breakwater").Patch(t.Context(), "breakwater", types.MergePatchType,
		[]byte(`{"spec": {"type": "ExternalName", "externalName": "localhost"}}`), metav1.PatchOptions{})
	harness.Must(t, err)
}

func (r *release) awaitGone(t *testing.T, name string) {
	harness.Eventually(t, "the namespace to go", func() error {
		if namespace, err := r.Client.CoreV1().Namespaces().Get(t.Context(), name, metav1.GetOptions{}); !apierrors.IsNotFound(err) {
			return errors.Join(err, fmt.Errorf("%s has %v", name, namespace.Status.Conditions))
		}
		return nil
	})
}
