package findings

import (
	"encoding/base64"
	"os"
	"path/filepath"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	apiregistrationv1 "k8s.io/kube-aggregator/pkg/apis/apiregistration/v1"

	"breakwater.dev/breakwater/test/harness"
)

// Most of a test's time is spent waiting for doctor, so tests whose faults cannot disturb each other share a control
// plane, and with it each run of doctor.
var (
	healthy = harness.Share(newBed)
	// Here the API server's OpenAPI documents break, and Secrets stay readable.
	withBadSchemas = harness.Share(newBed)
	// Here many lists fail at once, those of Secrets among them.
	withBadLists = harness.Share(newBed)
	// Here one test runs at a time, and leaves every list working.
	oneAtATime = harness.Share(newBed)
)

func TestHealthyCluster(t *testing.T) { healthy.Join(t).testHealthy(t) }
func TestExtensionAPI(t *testing.T)   { healthy.Join(t).testExtensionAPI(t) }
func TestAPIAccess(t *testing.T)      { healthy.Join(t).testAPIAccess(t) }
func TestPartialRights(t *testing.T)  { healthy.Join(t).testPartialRights(t) }
func TestTimeout(t *testing.T)        { healthy.Join(t).testTimeout(t) }
func TestCannotRun(t *testing.T)      { healthy.Join(t).testCannotRun(t) }

func TestUnavailableAPIService(t *testing.T) { withBadSchemas.Join(t).testUnavailableAPIService(t) }
func TestUnlistableResource(t *testing.T)    { withBadSchemas.Join(t).testUnlistableResource(t) }
func TestConversionWebhookDown(t *testing.T) { withBadSchemas.Join(t).testConversionWebhookDown(t) }
func TestWebhookUnreachable(t *testing.T)    { withBadSchemas.Join(t).testWebhookUnreachable(t) }
func TestWebhookSelfBlocking(t *testing.T)   { withBadSchemas.Join(t).testWebhookSelfBlocking(t) }
func TestWebhookCertificate(t *testing.T)    { withBadSchemas.Join(t).testWebhookCertificate(t) }
func TestHotLoop(t *testing.T)               { withBadSchemas.Join(t).testHotLoop(t) }
func TestKeptHook(t *testing.T)              { withBadSchemas.Join(t).testKeptHook(t) }
func TestInvalidOpenAPI(t *testing.T)        { withBadSchemas.Join(t).testInvalidOpenAPI(t) }
func TestBeforeInstall(t *testing.T)         { withBadSchemas.Join(t).testBeforeInstall(t) }

func TestConversionWebhookHangs(t *testing.T)  { withBadLists.Join(t).testConversionWebhookHangs(t) }
func TestFailedLists(t *testing.T)             { withBadLists.Join(t).testFailedLists(t) }
func TestForbiddenResource(t *testing.T)       { withBadLists.Join(t).testForbiddenResource(t) }
func TestUnwatchableResource(t *testing.T)     { withBadLists.Join(t).testUnwatchableResource(t) }
func TestOrphanAPIService(t *testing.T)        { withBadLists.Join(t).testOrphanAPIService(t) }
func TestSlowDiscovery(t *testing.T)           { withBadLists.Join(t).testSlowDiscovery(t) }
func TestStuckCRD(t *testing.T)                { withBadLists.Join(t).testStuckCRD(t) }
func TestCRDChurn(t *testing.T)                { withBadLists.Join(t).testCRDChurn(t) }
func TestWebhookBlocksSystemPods(t *testing.T) { withBadLists.Join(t).testWebhookBlocksSystemPods(t) }
func TestWrongCA(t *testing.T)                 { withBadLists.Join(t).testWrongCA(t) }

func TestPassingFailures(t *testing.T)    { inTurn(t).testPassingFailures(t) }
func TestDifferentResources(t *testing.T) { inTurn(t).testDifferentResources(t) }
func TestRecovery(t *testing.T)           { inTurn(t).testRecovery(t) }
func TestMonitoring(t *testing.T)         { inTurn(t).testMonitoring(t) }

// These restart servers.
func TestShadowedCRD(t *testing.T) { ownBed(t).testShadowedCRD(t) }
func TestHeavyCRDs(t *testing.T)   { ownBed(t).testHeavyCRDs(t) }

func inTurn(t *testing.T) *bed {
	b := oneAtATime.Join(t)
	b.turn.Lock()
	t.Cleanup(b.turn.Unlock)
	return b
}

func ownBed(t *testing.T) *bed {
	t.Parallel()
	return newBed(t)
}

func newBed(t testing.TB) *bed {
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

func write(t testing.TB, dir, name, content string) string {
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
