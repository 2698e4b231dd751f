package findings

import (
	"encoding/base64"
	"os"
	"path/filepath"
	"sync"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	apiregistrationv1 "k8s.io/kube-aggregator/pkg/apis/apiregistration/v1"

	"breakwater.dev/breakwater/test/harness"
)

// TestCluster shares one control plane. Most of its time is spent waiting for
// doctor, so faults that cannot disturb each other are injected together.
func TestCluster(t *testing.T) {
	t.Parallel()
	b := newBed(t)
	type tests = map[string]func(*testing.T)
	together := func(tests tests) {
		var running sync.WaitGroup
		for name, test := range tests {
			running.Go(func() { t.Run(name, test) })
		}
		running.Wait()
	}
	together(tests{
		"healthy":        b.testHealthy,
		"extension API":  b.testExtensionAPI,
		"API access":     b.testAPIAccess,
		"partial rights": b.testPartialRights,
		"timeout":        b.testTimeout,
		"cannot run":     b.testCannotRun,
	})
	// This fault takes a minute to become one.
	stuck := b.startStuckCRD(t)
	together(tests{
		"unavailable-apiservice":  b.testUnavailableAPIService,
		"unlistable-resource":     b.testUnlistableResource,
		"conversion-webhook-down": b.testConversionWebhookDown,
		"webhook-unreachable":     b.testWebhookUnreachable,
		"webhook-self-blocking":   b.testWebhookSelfBlocking,
		"webhook-certificate":     b.testWebhookCertificate,
		"hot-loop":                b.testHotLoop,
		"kept-hook":               b.testKeptHook,
		"invalid-openapi":         b.testInvalidOpenAPI,
		"before an install":       b.testBeforeInstall,
	})
	together(tests{
		"a conversion webhook that hangs": b.testConversionWebhookHangs,
		"failed lists":                    b.testFailedLists,
		"forbidden-resource":              b.testForbiddenResource,
		"unwatchable-resource":            b.testUnwatchableResource,
		"orphan-apiservice":               b.testOrphanAPIService,
		"slow-discovery":                  b.testSlowDiscovery,
		"stuck-crd":                       stuck,
		"crd-churn":                       b.testCRDChurn,
		"webhook-blocks-system-pods":      b.testWebhookBlocksSystemPods,
		"a caBundle of the wrong CA":      b.testWrongCA,
	})
	t.Run("passing failures", b.testPassingFailures)
	t.Run("a pair with different resources", b.testDifferentResources)
	t.Run("recovery", b.testRecovery)
	t.Run("shadowed-crd and frozen-openapi", b.testShadowedCRD)
	t.Run("heavy-crds", b.testHeavyCRDs)
	t.Run("monitoring", b.testMonitoring)
}

func newBed(t *testing.T) *bed {
	ctx := t.Context()
	b := &bed{api: harness.NewPort(t)}
	b.Cluster = harness.NewCluster(t, harness.ClusterOptions{Audit: true})
	b.admin = b.Config(b.Admin)

	pair, err := b.Authority.Server("api.breakwater.svc")
	harness.Must(t, err)
	b.authorizer, err = b.NewUser(ctx, "authorizer", harness.Rule("authorization.k8s.io", "subjectaccessreviews", "create"))
	harness.Must(t, err)
	dir := t.TempDir()
	b.front = harness.NewBreakwater(t, b.Cluster, harness.BreakwaterOptions{CA: b.Authority.PEM, Flags: []string{
		"--api-port=" + b.api.String(),
		"--authorization-kubeconfig=" + harness.NewKubeconfig(t, b.Config(b.authorizer)),
		"--tls-cert-file=" + write(t, dir, "tls.crt", string(pair.Cert)),
		"--tls-private-key-file=" + write(t, dir, "tls.key", string(pair.Key)),
	}})

	harness.Must(t, b.EnsureNamespace(ctx, "breakwater"))
	harness.Must(t, created(b.Client.CoreV1().Services("breakwater").Create(ctx,
		parse[corev1.Service](t, `{metadata: {name: api}, spec: {type: ExternalName, externalName: localhost}}`), metav1.CreateOptions{})))
	harness.Must(t, created(b.Aggregator.ApiregistrationV1().APIServices().Create(ctx, parse[apiregistrationv1.APIService](t, `
metadata: {name: v1alpha1.breakwater.dev}
spec:
  {group: breakwater.dev, version: v1alpha1, groupPriorityMinimum: 100, versionPriority: 100,
   service: {namespace: breakwater, name: api, port: %d}, caBundle: %s}`,
		b.api.Number, base64.StdEncoding.EncodeToString(b.Authority.PEM)), metav1.CreateOptions{})))
	harness.Eventually(t, "the extension API", func() error { return created(b.served(ctx)) })
	return b
}

func write(t *testing.T, dir, name, content string) string {
	t.Helper()
	path := filepath.Join(dir, name)
	harness.Must(t, os.MkdirAll(filepath.Dir(path), 0o700))
	harness.Must(t, os.WriteFile(path, []byte(content), 0o600))
	return path
}

func read(t *testing.T, path string) string {
	t.Helper()
	content, err := os.ReadFile(path)
	harness.Must(t, err)
	return string(content)
}
