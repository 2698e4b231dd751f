package fleet

import (
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"golang.org/x/sync/errgroup"
	"k8s.io/client-go/rest"

	"breakwater.dev/breakwater/internal/fleetstatus"
	"breakwater.dev/breakwater/test/backend"
	"breakwater.dev/breakwater/test/crdgen"
	"breakwater.dev/breakwater/test/fleet/bed"
	"breakwater.dev/breakwater/test/harness"
)

// fleet is three control planes, and one front in the hub that follows the Secrets there.
type fleet struct {
	hub, healthy, broken plane
	front                *bed.Front

	mu sync.Mutex
	// credentials must appear in no log, metric or file.
	credentials []string
}

// plane is a control plane, with an account like Argo CD's and a kind that no other has.
type plane struct {
	*harness.Cluster
	argo  harness.User
	group string
}

func TestArgoCDSyncsWithEveryKindOfSecret(t *testing.T)        { inFleet(t, (*fleet).testEveryKindOfSecret) }
func TestPromise2ACertificateServesOnlyItsHolder(t *testing.T) { inFleet(t, (*fleet).testCertificates) }
func TestPromise2TokensAndPathsStayWithTheirCluster(t *testing.T) {
	inFleet(t, (*fleet).testPathsAndTokens)
}
func TestPromise2ALentTokenServesOnlyBreakwatersReads(t *testing.T) {
	inFleet(t, (*fleet).testLentToken)
}
func TestNoAddressIsDialledBecauseACallerNamedIt(t *testing.T) {
	inFleet(t, (*fleet).testUnknownTarget)
}
func TestAClusterComesChangesCredentialsAndGoes(t *testing.T)  { inFleet(t, (*fleet).testLifecycle) }
func TestAMalformedSecretCostsOnlyItsCluster(t *testing.T)     { inFleet(t, (*fleet).testMalformedSecret) }
func TestRoutedButNotServed(t *testing.T)                      { inFleet(t, (*fleet).testRoutedButNotServed) }
func TestProxies(t *testing.T)                                 { inFleet(t, (*fleet).testProxies) }
func TestPromise8AnUnreachableClusterFailsAtOnce(t *testing.T) { inFleet(t, (*fleet).testUnreachable) }
func TestAnIdleClusterCostsLittle(t *testing.T)                { inFleet(t, (*fleet).testIdleCost) }
func TestARecoveredKindRefreshesItsCluster(t *testing.T)       { inFleet(t, (*fleet).testRefresh) }
func TestAFolderOfKubeconfigs(t *testing.T)                    { inFleet(t, (*fleet).testFolder) }

var sharedFleet = harness.Share(startFleet)

// inFleet runs a test beside the others, and then checks that no credential is in the log, the metrics or the cache.
func inFleet(t *testing.T, test func(*fleet, *testing.T)) {
	f := sharedFleet.Join(t)
	test(f, t)
	f.expectNoCredentials(t, f.front)
}

func startFleet(t testing.TB) *fleet {
	ctx, f := t.Context(), &fleet{}
	var starting errgroup.Group
	for name, p := range map[string]*plane{"hub": &f.hub, "healthy": &f.healthy, "broken": &f.broken} {
		p.group = name + ".example.com"
		starting.Go(func() (err error) {
			if p.Cluster, err = harness.StartCluster(ctx, harness.ClusterOptions{}); err != nil {
				return err
			}
			t.Cleanup(func() { harness.Must(t, p.Close()) })
			if p.argo, err = p.NewUser(ctx, "argocd-manager", harness.Rule("*", "*", "*")); err != nil {
				return err
			}
			f.keepSecret(p.argo.Token)
			return p.InstallCRDs(ctx, crdgen.Simple(p.group, "Widget"))
		})
	}
	harness.Must(t, starting.Wait())

	reports := backend.New(t, f.broken.Cluster, backend.Options{Group: "reports.example.com"})
	harness.Must(t, reports.Register(ctx))
	harness.Must(t, f.broken.InstallCRDs(ctx, reports.CRD()))
	harness.Must(t, reports.WaitOutage(ctx))

	// The broken cluster's CA stands in for the system's roots.
	roots := filepath.Join(t.TempDir(), "roots.pem")
	harness.Must(t, os.WriteFile(roots, f.broken.Authority.PEM, 0o600))
	f.front = bed.New(t, f.hub.Cluster, harness.BreakwaterOptions{
		Flags: []string{"--argocd-namespace=" + bed.Namespace, "--cluster-selector=!elsewhere", "--refresh-recovered", "-v=2"},
		Env:   []string{"SSL_CERT_FILE=" + roots},
	})
	return f
}

func (f *fleet) keepSecret(credentials ...string) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.credentials = append(f.credentials, credentials...)
}

func (f *fleet) newUser(t *testing.T, p plane, name string) harness.User {
	t.Helper()
	user, err := p.NewUser(t.Context(), name, harness.Rule("*", "*", "*"))
	harness.Must(t, err)
	f.keepSecret(user.Token)
	return user
}

func (f *fleet) newCertificateUser(t *testing.T, p plane, name string) harness.User {
	t.Helper()
	user, err := p.CertificateUser(name, "system:masters")
	harness.Must(t, err)
	f.keepSecret(strings.Split(string(user.Certificate.Key), "\n")[1])
	return user
}

// newRelay gives a control plane an address that is the test's own.
func newRelay(t *testing.T, serverURL string) *harness.Link {
	t.Helper()
	relay, err := harness.StartLink(serverURL)
	harness.Must(t, err)
	t.Cleanup(relay.Close)
	return relay
}

// add routes a cluster through the front, and returns what Argo CD would make of its Secret.
func (f *fleet) add(t *testing.T, name string, direct *rest.Config) *rest.Config {
	t.Helper()
	routed, err := f.front.Add(t.Context(), name, direct)
	harness.Must(t, err)
	return routed
}

func (f *fleet) await(t *testing.T, name string, state fleetstatus.State) fleetstatus.Cluster {
	t.Helper()
	row, err := f.front.Await(t.Context(), name, state)
	harness.Must(t, err)
	return row
}

// as returns config with another user's credentials.
func as(config *rest.Config, user harness.User) *rest.Config {
	config = rest.AnonymousClientConfig(config)
	config.BearerToken, config.CertData, config.KeyData = user.Token, user.Certificate.Cert, user.Certificate.Key
	return config
}

func expectStatus(t *testing.T, config *rest.Config, path string, status int) harness.Reply {
	t.Helper()
	reply, err := harness.Get(t.Context(), config, path)
	harness.Must(t, err)
	if err := reply.Expect(status); err != nil {
		t.Errorf("GET %s: %v", path, err)
	}
	return reply
}

func awaitStatus(t *testing.T, config *rest.Config, path string, status int) {
	t.Helper()
	harness.Eventually(t, "GET "+path, func() error {
		reply, err := harness.Get(t.Context(), config, path)
		if err != nil {
			return err
		}
		return reply.Expect(status)
	})
}

func (f *fleet) expectNoCredentials(t *testing.T, front *bed.Front) {
	metrics := &rest.Config{Host: front.MetricsURL}
	places := map[string]string{
		"the log":     front.Log(),
		"the metrics": string(expectStatus(t, metrics, "/metrics", http.StatusOK).Body),
		"the status":  string(expectStatus(t, metrics, fleetstatus.Path, http.StatusOK).Body),
	}
	// A file that goes during the walk was a snapshot being replaced.
	_ = filepath.WalkDir(front.CacheDir, func(path string, _ fs.DirEntry, _ error) error {
		content, _ := os.ReadFile(path)
		places[path] = string(content)
		return nil
	})
	f.mu.Lock()
	defer f.mu.Unlock()
	for place, text := range places {
		for _, credential := range f.credentials {
			if strings.Contains(text, credential) {
				t.Errorf("%s holds a credential that starts with %.8s", place, credential)
			}
		}
	}
}

func TestPromise9ReadinessDependsOnNoRemoteCluster(t *testing.T) {
	t.Parallel()
	f := startFleet(t)
	harness.Must(t, f.front.Wake(t.Context(), "killed", f.add(t, "killed", f.broken.Config(f.broken.argo))))
	routed := f.add(t, "paused", f.healthy.Config(f.healthy.argo))
	harness.Must(t, f.front.Wake(t.Context(), "paused", routed))
	f.healthy.Pause()
	f.broken.Kill()
	harness.Must(t, f.front.Restart(t.Context()))
	expectStatus(t, routed, "/api", http.StatusServiceUnavailable)
	f.await(t, "paused", fleetstatus.Unreachable)
	expectStatus(t, &rest.Config{Host: f.front.MetricsURL}, "/readyz", http.StatusOK)
	expectStatus(t, f.front.Config(f.hub.argo), "/openapi/v2", http.StatusOK)

	f.healthy.Resume()
	harness.Must(t, f.front.Wake(t.Context(), "paused", routed))
}
