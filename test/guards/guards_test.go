// Package guards tests the write guards against real API servers, with Flux's and Argo CD's engines as clients.
package guards

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/prometheus/client_golang/prometheus"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"breakwater.dev/breakwater/internal/guard"
	"breakwater.dev/breakwater/test/harness"
)

// bed is one control plane, behind a front with the default guards and one with all of them at their strictest.
type bed struct {
	*harness.Cluster
	defaults, strict *front
}

func TestGuards(t *testing.T) {
	t.Parallel()
	cluster := harness.NewCluster(t, harness.ClusterOptions{Audit: true, Flags: []string{"--feature-gates=CBORServingAndStorage=true"}})
	b := bed{
		Cluster:  cluster,
		defaults: newFront(t, cluster),
		strict:   newFront(t, cluster, "--retry-webhooks=all", "--protect-kept=deny", "--damp-hot-loops"),
	}
	t.Run("side by side", func(t *testing.T) {
		for name, test := range map[string]func(*testing.T){
			"Flux passes a webhook that blips":             b.fluxPassesBlips,
			"a dead webhook sees no storm":                 b.deadWebhookSeesNoStorm,
			"real writes are repeated only under all":      b.realWritesAreRepeatedOnlyUnderAll,
			"Argo CD keeps a kept hook":                    b.argoKeepsAKeptHook,
			"Argo CD replaces a hook that asks for it":     b.argoReplacesAHookThatAsksForIt,
			"Argo CD keeps kept volumes":                   b.argoKeepsKeptVolumes,
			"warn forwards the delete":                     b.warnForwardsTheDelete,
			"deny reads as the caller":                     b.denyReadsAsTheCaller,
			"guards that are off do nothing":               b.guardsThatAreOffDoNothing,
			"a fight is named and damped":                  b.aFightIsNamedAndDamped,
			"a fight over an unwatched kind is named":      b.aFightOverAnUnwatchedKindIsNamed,
			"fights over CRDs and APIServices are watched": b.fightsOverAPIsAreWatched,
		} {
			t.Run(name, func(t *testing.T) {
				t.Parallel()
				test(t)
			})
		}
	})
	// The policy applies to the whole cluster, so it comes last.
	t.Run("the admission policy", func(t *testing.T) { testPolicy(t, cluster) })
	t.Run("upstream's ways", func(t *testing.T) { testUpstreamsWays(t, cluster) })
}

func TestGuardsOnTheOldestRelease(t *testing.T) {
	t.Parallel()
	testUpstreamsWays(t, harness.NewCluster(t, harness.ClusterOptions{Version: harness.Oldest}))
}

// testUpstreamsWays pins the wording and the behaviour of upstream that the guards lean on.
// The guards run in this process, so that a test can step in between two of their calls.
func testUpstreamsWays(t *testing.T, cluster *harness.Cluster) {
	for name, test := range map[string]func(*testing.T, *harness.Cluster){
		"a failed call is repeated in every encoding": failedCallsAreRepeated,
		"a denial is never repeated":                  denialsAreNotRepeated,
		"deny covers every form of delete":            denyCoversEveryForm,
		"deny leaves no gap":                          denyLeavesNoGap,
		"deny leaves other deletes as they were":      denyLeavesOtherDeletes,
		"deny deletes collections":                    denyDeletesCollections,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, cluster)
		})
	}
}

type front struct {
	*harness.Breakwater
	api *rest.Config
}

func newFront(t *testing.T, cluster *harness.Cluster, flags ...string) *front {
	port := harness.NewPort(t)
	f := &front{Breakwater: harness.NewBreakwater(t, cluster, harness.BreakwaterOptions{Flags: append(flags, "--api-port="+port.String())})}
	f.api = f.Config(cluster.Admin)
	f.api.Host = "https://" + port.Address()
	return f
}

// awaitFinding waits for a finding of a rule that mentions all the texts.
func (f *front) awaitFinding(t *testing.T, rule string, texts ...string) {
	t.Helper()
	harness.Eventually(t, "a finding of "+rule, func() error {
		raw, err := clientFor(t, f.api).RESTClient().Get().AbsPath("/apis/breakwater.dev/v1alpha1/findings").DoRaw(t.Context())
		if err != nil {
			return err
		}
		for _, item := range itemsOf(t, raw) {
			if containsAll(string(item), append(texts, `"`+rule+`"`)...) {
				return nil
			}
		}
		return fmt.Errorf("none mentions %q in %s", texts, raw)
	})
}

func (f *front) metric(t *testing.T, name string, labels ...string) float64 {
	t.Helper()
	metrics, err := f.Metrics(t.Context())
	harness.Must(t, err)
	return metrics.Sum(name, labels...)
}

// expectTraces checks that an action left a metric and a log line (promise 6).
func (f *front) expectTraces(t *testing.T, logged, metric string, labels ...string) {
	t.Helper()
	if f.metric(t, metric, labels...) == 0 {
		t.Errorf("%s%v is 0", metric, labels)
	}
	if !strings.Contains(f.Log(), logged) {
		t.Errorf("the log lacks %q", logged)
	}
}

func containsAll(text string, parts ...string) bool {
	for _, part := range parts {
		if !strings.Contains(text, part) {
			return false
		}
	}
	return true
}

func clientFor(t *testing.T, config *rest.Config) *kubernetes.Clientset {
	t.Helper()
	config = rest.CopyConfig(config)
	config.WarningHandler = rest.NoWarnings{}
	client, err := kubernetes.NewForConfig(config)
	harness.Must(t, err)
	return client
}

func newNamespace(t *testing.T, cluster *harness.Cluster) string {
	t.Helper()
	namespace, err := cluster.Client.CoreV1().Namespaces().Create(t.Context(), &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{GenerateName: "guards-"}}, metav1.CreateOptions{})
	harness.Must(t, err)
	return namespace.Name
}

func do(t *testing.T, config *rest.Config, method, path, body string, headers ...string) harness.Reply {
	t.Helper()
	reply, err := harness.Do(t.Context(), config, method, path, []byte(body), headers...)
	harness.Must(t, err)
	return reply
}

func warningsOf(reply harness.Reply) string {
	return strings.Join(reply.Header.Values("Warning"), "\n")
}

func guardConfig() guard.Config { return guard.Config{Metrics: prometheus.NewRegistry()} }

// guarded returns the administrator's configuration with a guard in this process.
// Each request that the guard sends is first shown to before.
func guarded(cluster *harness.Cluster, wrap func(http.RoundTripper) http.RoundTripper, before func(*http.Request)) *rest.Config {
	config := cluster.Config(cluster.Admin)
	config.Wrap(func(next http.RoundTripper) http.RoundTripper { return wrap(intercepted{next, before}) })
	return config
}

type intercepted struct {
	next   http.RoundTripper
	before func(*http.Request)
}

func (i intercepted) RoundTrip(req *http.Request) (*http.Response, error) {
	if i.before != nil {
		i.before(req)
	}
	return i.next.RoundTrip(req)
}

// mediaTypes are those that the cluster speaks.
func mediaTypes(cluster *harness.Cluster) []string {
	types := []string{"application/json", "application/yaml", "application/vnd.kubernetes.protobuf"}
	if cluster.Version == harness.Newest {
		types = append(types, "application/cbor")
	}
	return types
}

func (b bed) guardsThatAreOffDoNothing(t *testing.T) {
	off := harness.NewBreakwater(t, b.Cluster, harness.BreakwaterOptions{Flags: []string{"--retry-webhooks=off", "--protect-kept=off", "--detect-hot-loops=false"}})
	hook := newHook(t, b.Cluster, validating, hangUp)
	createSecret(t, b.Cluster, hook.namespace, "db", keep())
	config := off.Config(b.Admin)

	calls := hook.Calls()
	if reply := hook.apply(t, config, dryRun); reply.Status != http.StatusInternalServerError || hook.Calls() != calls+1 || warningsOf(reply) != "" {
		t.Errorf("a dry run made %d calls and got %d %s", hook.Calls()-calls, reply.Status, warningsOf(reply))
	}
	path := secrets(hook.namespace) + "/db"
	if reply := do(t, config, "DELETE", path, ""); reply.Status != http.StatusOK || warningsOf(reply) != "" {
		t.Errorf("a delete got %d %s", reply.Status, warningsOf(reply))
	}
	if calls := b.auditedUpToDelete(t, path); fmt.Sprint(calls) != "[delete admin]" {
		t.Errorf("upstream saw %v", calls)
	}
}

// auditedUpToDelete waits for a delete of path, and returns the verb and the user of each request for it.
func (b bed) auditedUpToDelete(t *testing.T, path string) (calls []string) {
	t.Helper()
	harness.Eventually(t, "the delete in the audit log", func() error {
		events, err := b.AuditEvents()
		calls = nil
		for _, event := range events {
			if requested, _, _ := strings.Cut(event.RequestURI, "?"); requested == path {
				user := event.User.Username
				if event.ImpersonatedUser != nil {
					user += " as " + event.ImpersonatedUser.Username
				}
				if calls = append(calls, event.Verb+" "+user); event.Verb == "delete" {
					return nil
				}
			}
		}
		return fmt.Errorf("it has %v (%w)", calls, err)
	})
	return calls
}
