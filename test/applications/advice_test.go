//go:build argocd

package applications

import (
	"bufio"
	"compress/gzip"
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/sync/errgroup"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/rest"

	"breakwater.dev/breakwater/test/applications/bed"
	"breakwater.dev/breakwater/test/bench/measure"
	"breakwater.dev/breakwater/test/crdgen"
	"breakwater.dev/breakwater/test/harness"
)

var kyvernoCRDs = flag.String("kyverno-crds", "", "a folder with Kyverno's CRDs, in place of three that stand in for its reports")

func configMap(name string) string {
	return fmt.Sprintf("---\napiVersion: v1\nkind: ConfigMap\nmetadata: {name: %s}\n", name)
}

func hasError(text string) func(bed.Application) error {
	return func(app bed.Application) error {
		if conditions := fmt.Sprint(app.Status.Conditions); !strings.Contains(conditions, text) {
			return fmt.Errorf("%q is not in %s", text, conditions)
		}
		return nil
	}
}

func TestDoctorNamesTheCauseOnItsFirstScreen(t *testing.T) {
	t.Parallel()
	argo := bed.New(t).NewArgoCD(t, "argocd")
	staging := argo.NewCluster("staging", harness.NewCluster(t, harness.ClusterOptions{}))
	prod := argo.NewCluster("prod", harness.NewCluster(t, harness.ClusterOptions{}))
	dead := (&scene{T: t, group: "example.com", direct: &side{cluster: prod}}).deadWebhook("Widget", apiextensionsv1.NamespaceScoped)
	dead.start()

	argo.Commit(map[string]string{"tools": configMap("tools"), "preview": configMap("preview"), "shop": configMap("shop"), "billing": configMap("billing")})
	for name, cluster := range map[string]*bed.Cluster{"tools": argo.Own, "preview": staging, "typo": staging, "shop": prod, "billing": prod} {
		argo.Create(bed.App{Name: name, Cluster: cluster, Namespace: "default"})
	}
	argo.Start()
	argo.Await("tools", bed.Application.Synced)
	argo.Await("preview", bed.Application.Synced)
	argo.Await("shop", hasError(dead.cause))
	argo.Await("billing", hasError(dead.cause))
	argo.Await("typo", hasError("app path does not exist"))

	output, _ := argo.Breakwater("doctor", "--timeout=3m")
	t.Log("\n" + output.Stdout + output.Stderr)
	lines := strings.Split(output.Stdout, "\n")
	screen := strings.Join(lines[:min(len(lines), 10)], "\n")
	for _, want := range []string{
		"Examined 3 clusters of the Argo CD in argocd, with 5 Applications", "conversion-webhook-down in prod: The conversion webhook of widgets.example.com",
		"fails 2 Applications: billing, shop", "No finding explains the error of 1 Application: typo",
	} {
		if !strings.Contains(screen, want) || output.ExitCode != 1 {
			t.Errorf("doctor exited %d, and its first ten lines must have %q", output.ExitCode, want)
		}
	}
}

// The web Application has a tree: its Deployment owns a ReplicaSet, and many reports. It also manages a report of a third kind.
const webManifests = `
apiVersion: apps/v1
kind: Deployment
metadata: {name: web}
spec:
  selector: {matchLabels: {app: web}}
  template: {metadata: {labels: {app: web}}, spec: {containers: [{name: web, image: web}]}}
---
apiVersion: wgpolicyk8s.io/v1alpha2
kind: ClusterPolicyReport
metadata: {name: audit}
`

func TestTopsExclusionsChangeNoApplication(t *testing.T) {
	b := bed.New(t)
	ctx, cluster := t.Context(), b.Hub
	installReportKinds(t, cluster)
	argo := b.NewArgoCD(t, "argocd")
	prod := argo.NewCluster("prod", cluster)
	profiler := filepath.Join(t.TempDir(), "profiler.enabled")
	harness.Must(t, os.WriteFile(profiler, []byte("true"), 0o600))
	argo.Controller.Env = append(argo.Controller.Env, "ARGOCD_ENABLE_PROFILER_FILE_PATH="+profiler)
	// This stands for the settings that are there already. With it, top does not read the same control plane twice.
	setExclusions := func(block string) {
		b.Apply(t, "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: argocd-cm, namespace: argocd, labels: {app.kubernetes.io/part-of: argocd}}\ndata:\n"+block)
	}
	setExclusions("  resource.exclusions: |\n    # Nothing is deployed here.\n    - clusters: [https://kubernetes.default.svc]\n")

	argo.Commit(map[string]string{"web": webManifests, "settings": configMap("settings")})
	apps := []string{"settings", "web"}
	argo.Start()
	for _, name := range apps {
		argo.Create(bed.App{Name: name, Cluster: prod, Namespace: "default"})
		argo.Await(name, bed.Application.Synced)
	}
	argo.Stop()
	web, err := cluster.Client.AppsV1().Deployments("default").Get(ctx, "web", metav1.GetOptions{})
	harness.Must(t, err)
	owner := fmt.Sprintf(`{"apiVersion": "apps/v1", "kind": "Deployment", "name": "web", "uid": %q}`, web.UID)
	template, err := json.Marshal(web.Spec.Template)
	harness.Must(t, err)
	createMany(t, cluster, 1, "apps/v1", "ReplicaSet", owner, fmt.Sprintf(`"spec": {"selector": {"matchLabels": {"app": "web"}}, "template": %s}`, template))
	createMany(t, cluster, 250, "reports.kyverno.io/v1", "EphemeralReport", owner, `"spec": {"owner": `+owner+`}`)
	result := fmt.Sprintf(`{"policy": "require-labels", "rule": "check", "result": "fail", "message": %q}`, strings.Repeat("label is missing ", 18))
	createMany(t, cluster, 8000, "wgpolicyk8s.io/v1alpha2", "PolicyReport", "", `"results": [`+result+strings.Repeat(","+result, 9)+`]`)

	before := loadAndLook(t, argo, apps)
	if tree := before["web"].Tree; len(tree) != 253 {
		t.Fatalf("the tree must have the two managed objects, the ReplicaSet and 250 reports: %v", tree)
	}
	if output, _ := argo.Breakwater("doctor", "--timeout=3m"); !strings.Contains(output.Stdout, "heavy-resource in prod: PolicyReport.wgpolicyk8s.io has 8000 objects") {
		t.Errorf("doctor does not name the flood:\n%s%s", output.Stdout, output.Stderr)
	}
	output, err := argo.Breakwater("top", "--count-changes-for=1s", "--rows=6")
	harness.Must(t, err)
	t.Log("\n" + output.Stdout)
	block := output.Stdout[strings.Index(output.Stdout, "  resource.exclusions:"):]
	if !strings.Contains(block, "- PolicyReport") || !strings.Contains(block, "# Nothing is deployed here.") {
		t.Fatal("the exclusions lack the flood, or the present entry")
	}
	setExclusions(block)

	after := loadAndLook(t, argo, apps)
	if diff := cmp.Diff(before, after); diff != "" {
		t.Errorf("the exclusions changed an Application:\n%s", diff)
	}
	if prod.Watching("policyreports") || !prod.Watching("ephemeralreports") {
		t.Error("Argo CD must have left the flood, and no other kind")
	}
}

func installReportKinds(t *testing.T, cluster *harness.Cluster) {
	crds := []*harness.CRD{
		crdgen.Simple("wgpolicyk8s.io", "ClusterPolicyReport", "v1alpha2"), crdgen.Simple("wgpolicyk8s.io", "PolicyReport", "v1alpha2"), crdgen.Simple("reports.kyverno.io", "EphemeralReport"),
	}
	crds[0].Spec.Scope = apiextensionsv1.ClusterScoped
	for _, crd := range crds {
		crd.Spec.Versions[0].Schema.OpenAPIV3Schema = &apiextensionsv1.JSONSchemaProps{Type: "object", XPreserveUnknownFields: new(true)}
	}
	if *kyvernoCRDs != "" {
		var err error
		crds, err = harness.ReadCRDs(*kyvernoCRDs)
		harness.Must(t, err)
	}
	harness.Must(t, errors.Join(cluster.InstallCRDs(t.Context(), crds...), cluster.WaitServed(t.Context(), crds...)))
}

// createMany creates objects in the default namespace. owner, which may be empty, and fields are JSON.
func createMany(t *testing.T, cluster *harness.Cluster, count int, apiVersion, kind, owner, fields string) {
	resource := schema.FromAPIVersionAndKind(apiVersion, kind).GroupVersion().WithResource(strings.ToLower(kind) + "s")
	var creating errgroup.Group
	creating.SetLimit(16)
	for i := range count {
		creating.Go(func() error {
			object := &unstructured.Unstructured{}
			err := object.UnmarshalJSON(fmt.Appendf(nil, `{"apiVersion": %q, "kind": %q, "metadata": {"name": "object-%d", "ownerReferences": [%s]}, %s}`, apiVersion, kind, i, owner, fields))
			if err == nil {
				_, err = cluster.Dynamic.Resource(resource).Namespace("default").Create(t.Context(), object, metav1.CreateOptions{})
			}
			return err
		})
	}
	harness.Must(t, creating.Wait())
}

// appearance is what Argo CD shows of an Application.
type appearance struct {
	Status string
	Tree   []string
}

// loadAndLook starts a controller with an empty Redis, logs what its load costs, and returns what it then shows.
func loadAndLook(t *testing.T, argo *bed.ArgoCD, apps []string) map[string]appearance {
	argo.Stop()
	_, err := askRedis(argo.RedisAddress, "FLUSHALL")
	harness.Must(t, err)
	logged := len(argo.Controller.Log())
	argo.Start()
	argo.Refresh(apps[0])
	at := func(line string) (time.Time, measure.Usage) {
		harness.Must(t, wait.PollUntilContextTimeout(t.Context(), 10*time.Millisecond, harness.Patience, true, func(context.Context) (bool, error) {
			return strings.Contains(argo.Controller.Log()[logged:], line), nil
		}))
		usage, err := measure.UsageOf(argo.Controller.PID())
		harness.Must(t, err)
		return time.Now(), usage
	}
	began, atStart := at("Start syncing cluster")
	ended, atEnd := at("Cluster successfully synced")

	shown := map[string]appearance{}
	for _, name := range apps {
		status := argo.Await(name, bed.Application.Synced).Status
		harness.Eventually(t, "the tree of "+name, func() error {
			tree, err := treeOf(argo, name)
			shown[name] = appearance{fmt.Sprint(status.Sync, status.Health, status.Conditions, status.Resources), tree}
			return err
		})
	}
	t.Logf("the load took %v, and %v of CPU; the controller peaked at %d MiB resident, and keeps a live heap of %.1f MiB",
		ended.Sub(began).Round(10*time.Millisecond), atEnd.CPU-atStart.CPU, atEnd.PeakResident>>20, liveHeap(t, argo)/(1<<20))
	return shown
}

func liveHeap(t *testing.T, argo *bed.ArgoCD) float64 {
	var profile []byte
	// Pools keep their buffers through one collection.
	for range 3 {
		reply, err := harness.Get(t.Context(), &rest.Config{Host: argo.MetricsURL}, "/debug/pprof/heap?gc=1&debug=1")
		harness.Must(t, errors.Join(err, reply.Expect(200)))
		profile = reply.Body
	}
	bytes, err := strconv.ParseFloat(string(regexp.MustCompile(`# HeapAlloc = (\d+)`).FindSubmatch(profile)[1]), 64)
	harness.Must(t, err)
	return bytes
}

// treeOf reads an Application's tree from Redis, as Argo CD's API server does.
func treeOf(argo *bed.ArgoCD, app string) (nodes []string, err error) {
	stored, err := askRedis(argo.RedisAddress, fmt.Sprintf(`EVAL "return redis.call('GET', redis.call('KEYS', 'app|resources-tree|%s|*')[1])" 0`, app))
	if err != nil {
		return nil, err
	}
	encoded, err := gzip.NewReader(strings.NewReader(stored))
	if err != nil {
		return nil, err
	}
	type reference struct {
		Kind, Name string
		UID        types.UID
	}
	var tree struct {
		Nodes, OrphanedNodes []struct {
			reference
			ParentRefs []reference
			Health     struct{ Status string }
		}
	}
	err = json.NewDecoder(encoded).Decode(&tree)
	for _, node := range slices.Concat(tree.Nodes, tree.OrphanedNodes) {
		nodes = append(nodes, fmt.Sprint(node))
	}
	slices.Sort(nodes)
	return nodes, err
}

// askRedis sends one inline command, and returns its reply if that is a string.
func askRedis(address, command string) (string, error) {
	conn, err := net.DialTimeout("tcp", address, harness.Patience)
	if err != nil {
		return "", err
	}
	defer conn.Close()
	if _, err := fmt.Fprintf(conn, "%s\r\n", command); err != nil {
		return "", err
	}
	reader := bufio.NewReader(conn)
	head, err := reader.ReadString('\n')
	if err != nil || head == "+OK\r\n" {
		return "", err
	}
	var size int64
	if _, err := fmt.Sscanf(head, "$%d", &size); err != nil {
		return "", fmt.Errorf("redis answers %q", head)
	}
	value, err := io.ReadAll(io.LimitReader(reader, size))
	return string(value), err
}
