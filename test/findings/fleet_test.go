package findings

import (
	"encoding/base64"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	apiregistrationv1 "k8s.io/kube-aggregator/pkg/apis/apiregistration/v1"

	"breakwater.dev/breakwater/internal/diagnose"
	"breakwater.dev/breakwater/internal/diagnose/report"
	"breakwater.dev/breakwater/test/backend"
	fleetbed "breakwater.dev/breakwater/test/fleet/bed"
	"breakwater.dev/breakwater/test/harness"
)

// fleet has one fault in both of two clusters, and another only in the remote one.
type fleet struct {
	hub, remote *bed
	front       *fleetbed.Front
	api         *harness.Port
	// routed reaches remote, as the cluster "prod", through the front.
	routed *rest.Config
}

const inBoth = "orphan-apiservice.v1.leftover.example.com"

var (
	inRemote    = webhookFinding("webhook-unreachable", "gone")
	sharedFleet = harness.Share(newFleet)
)

func newFleet(t testing.TB) *fleet {
	ctx := t.Context()
	newCluster := func() *bed {
		b := &bed{Cluster: harness.NewCluster(t, harness.ClusterOptions{})}
		b.admin = b.Config(b.Admin)
		harness.Must(t, created(b.Aggregator.ApiregistrationV1().APIServices().Create(ctx, parse[apiregistrationv1.APIService](t,
			`{metadata: {name: v1.leftover.example.com}, spec: {group: leftover.example.com, version: v1, groupPriorityMinimum: 100, versionPriority: 100}}`), metav1.CreateOptions{})))
		return b
	}
	hub, remote := newCluster(), newCluster()
	client, err := backend.NewWebhook(t, backend.Admission(allowAll)).Expose(ctx, remote.Cluster, "default", "gone", corev1.ServiceTypeClusterIP)
	harness.Must(t, err)
	remote.guardConfigMaps(t, "gone", client)

	api := harness.NewPort(t)
	front := fleetbed.New(t, hub.Cluster, harness.BreakwaterOptions{Flags: []string{"--argocd-namespace=" + fleetbed.Namespace, "--api-port=" + api.String()}})
	routed, err := front.Add(ctx, "prod", remote.admin)
	harness.Must(t, err)
	// It is routed to Breakwater, and does not trust its certificate.
	untrusting := front.Route(remote.admin)
	untrusting.Host, untrusting.CAData = "https://"+harness.NewPort(t).Address(), remote.admin.CAData
	harness.Must(t, front.Put(ctx, fleetbed.Secret("broken", untrusting)))
	hub.installArgoCD(t, fleetbed.Namespace, "")
	return &fleet{hub: hub, remote: remote, front: front, api: api, routed: routed}
}

func clustersWith(result examination, name string) string {
	finding, _ := result.find(name)
	return fmt.Sprint(finding.Clusters)
}

func TestDoctorOnArgoCDsClusters(t *testing.T) {
	f := sharedFleet.Join(t)
	ctx, hub, remote, front := t.Context(), f.hub, f.remote, f.front
	plugin := remote.Config(harness.User{})
	ran := filepath.Join(t.TempDir(), "ran")
	plugin.Host, plugin.ExecProvider = remote.URL+"/other", &clientcmdapi.ExecConfig{Command: "touch", Args: []string{ran}, APIVersion: "client.authentication.k8s.io/v1beta1"}
	harness.Must(t, front.Put(ctx, fleetbed.Secret("plugin", plugin)))

	result := examine(t, hub.admin, "--argocd-namespace="+fleetbed.Namespace, "--timeout=3m")
	if got := clustersWith(result, inBoth) + clustersWith(result, inRemote) + clustersWith(result, "unusable-cluster"); got != "[in-cluster prod][prod][broken]" {
		t.Errorf("got %s in %+v", got, result.Findings)
	}
	i := slices.IndexFunc(result.Clusters, func(c report.Cluster) bool { return c.Name == "plugin" })
	if matches, _ := filepath.Glob(ran); len(matches) > 0 || i < 0 || result.Clusters[i].Examined || result.check("stuck-crd").Status != diagnose.NotChecked {
		t.Errorf("a cluster with a credential plugin must be passed over, and say so: %+v", result.Clusters)
	}
	if row, err := front.Cluster(ctx, "prod"); err != nil || row.State != "idle" {
		t.Errorf("doctor went through Breakwater, which hides faults: %+v, %v", row, err)
	}
}

func TestDoctorOnAllContexts(t *testing.T) {
	f := sharedFleet.Join(t)
	hub, remote := f.hub, f.remote
	config := clientcmdapi.NewConfig()
	for name, b := range map[string]*bed{"hub": hub, "remote": remote} {
		config.Clusters[name] = &clientcmdapi.Cluster{Server: b.URL, CertificateAuthorityData: b.Authority.PEM}
		config.AuthInfos[name] = &clientcmdapi.AuthInfo{Token: b.Admin.Token}
		config.Contexts[name] = &clientcmdapi.Context{Cluster: name, AuthInfo: name}
	}
	config.Contexts["wrong-token"] = &clientcmdapi.Context{Cluster: "hub", AuthInfo: "remote"}
	path := filepath.Join(t.TempDir(), "kubeconfig")
	harness.Must(t, clientcmd.WriteToFile(*config, path))
	result := examine(t, nil, "--all-contexts", "--kubeconfig="+path, "--timeout=3m")
	if got := clustersWith(result, inBoth) + clustersWith(result, inRemote) + clustersWith(result, "unusable-cluster"); got != "[hub remote][remote][wrong-token]" {
		t.Errorf("got %s in %+v", got, result.Findings)
	}
	harness.Must(t, holds(fmt.Sprint(result.Clusters[1].Findings), "--context=remote delete apiservice/"))
}

// It has a fleet of its own, because the others need "prod" to stay idle.
func TestAFleetsFindingsInTheServer(t *testing.T) {
	t.Parallel()
	f := newFleet(t)
	ctx, hub, front, api, routed := t.Context(), f.hub, f.front, f.api, f.routed
	harness.Must(t, created(hub.Client.CoreV1().Services("breakwater").Create(ctx,
		parse[corev1.Service](t, `{metadata: {name: breakwater}, spec: {type: ExternalName, externalName: localhost}}`), metav1.CreateOptions{})))
	harness.Must(t, created(hub.Aggregator.ApiregistrationV1().APIServices().Create(ctx, parse[apiregistrationv1.APIService](t, `
metadata: {name: v1alpha1.breakwater.dev}
spec:
  {group: breakwater.dev, version: v1alpha1, groupPriorityMinimum: 100, versionPriority: 100,
   service: {namespace: breakwater, name: breakwater, port: %d}, caBundle: %s}`,
		api.Number, base64.StdEncoding.EncodeToString(front.CA())), metav1.CreateOptions{})))
	harness.Must(t, front.Wake(ctx, "prod", routed))
	hub.kubectlShows(t, "get findings -l breakwater.dev/cluster=prod", "CLUSTER", "prod."+inBoth, "prod."+inRemote)
	hub.kubectlShows(t, "get findings -l breakwater.dev/cluster=in-cluster", "\n"+inBoth)
	hub.kubectlShows(t, "get findings -l breakwater.dev/cluster=broken", "broken.unusable-cluster")
	harness.Must(t, created(harness.Get(ctx, routed, "/api/v1/namespaces")))
	requireMonitoring(t, front.Breakwater, true)

	before, err := hub.served(ctx)
	harness.Must(t, errors.Join(err, front.Stop(ctx), front.Start(ctx), front.Wake(ctx, "prod", routed)))
	hub.serverFinds(t, "prod."+inRemote)
	hub.serverFinds(t, inBoth)
	after, err := hub.served(ctx)
	harness.Must(t, err)
	for _, name := range []string{inBoth, "prod." + inRemote} {
		if was, is := before[name].CreationTimestamp, after[name].CreationTimestamp; !was.Equal(&is) {
			t.Errorf("%s was first seen at %s, and after a restart at %s", name, was, is)
		}
	}
}
