package fleet

import (
	"cmp"
	"encoding/base64"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	certutil "k8s.io/client-go/util/cert"

	"breakwater.dev/breakwater/internal/argocd"
	"breakwater.dev/breakwater/internal/diagnose"
)

func newKeyPair(t *testing.T) (cert, key []byte) {
	t.Helper()
	cert, key, err := certutil.GenerateSelfSignedCertKey("cluster.test", nil, nil)
	must(t, err)
	return cert, key
}

func TestReadingASecret(t *testing.T) {
	self := newTestFleet(t).identity()
	clusterCA, _ := newKeyPair(t)
	own, front := string(clusterCA), string(self.certificates.CABundle())
	config := func(proxy, serverName, ca string) string {
		return fmt.Sprintf(`{"bearerToken": "t", "proxyUrl": %q, "tlsClientConfig": {"serverName": %q, "caData": %q}}`,
			proxy, serverName, base64.StdEncoding.EncodeToString([]byte(ca)))
	}
	const service, corporate = "http://" + frontName + ":3128", "http://proxy.test:8080"
	for name, test := range map[string]struct {
		server, config, record string
		leftOut                bool

		ignored, routed   bool
		route             route
		problem, distrust string
	}{
		"direct":             {config: config(corporate, "localhost", own), route: route{proxy: corporate, serverName: "localhost", ca: own}},
		"routed by hand":     {config: config(service, frontName, own+front), routed: true, route: route{ca: own + front}},
		"routed with no CA":  {config: config("http://127.0.0.1:8080", frontName, front), routed: true, route: route{ca: front, systemRoots: true}},
		"a proxy next door":  {config: config("http://front.example.test:3128", "", own), route: route{proxy: "http://front.example.test:3128", ca: own}},
		"routed, wrong CA":   {config: config(service, frontName, own), routed: true, route: route{ca: own}, distrust: "unknown authority"},
		"left out":           {config: config("", "", own), leftOut: true, ignored: true},
		"left out, routed":   {config: config(service, "", own), leftOut: true, routed: true, problem: "--cluster-selector"},
		"Argo CD's own":      {server: argocd.InCluster, config: config(service, "", "ignored"), routed: true},
		"plain HTTP":         {server: "http://a.test", problem: "https://"},
		"a user":             {server: "https://u:271828@a.test", problem: "no user"},
		"no URL":             {server: "https://u:271828@a.test:x", problem: "not a URL"},
		"no server":          {server: "/", problem: "no server"},
		"a bad CA":           {config: config("", "", "text"), problem: "its CA"},
		"a certificate only": {config: `{"tlsClientConfig": {"certData": "` + base64.StdEncoding.EncodeToString(clusterCA) + `"}}`, problem: "key"},
		"not JSON, recorded": {config: "{", record: `{"version": 1}`, routed: true, problem: "not valid"},
		"not JSON, by hand":  {config: config(service, frontName, own)[1:], routed: true, problem: "not valid"},
		"connected": {
			config: config("http://alias", "alias", own+front), routed: true, route: route{proxy: corporate, serverName: "api", ca: own},
			record: fmt.Sprintf(`{"version": 1, "before": {"proxyUrl": %q, "serverName": "api"}, "after": {"proxyUrl": "http://alias", "serverName": "alias"}, "addedCA": %q}`, corporate, front),
		},
		"connected, and put back by Git": {config: config("", "", own), record: `{"version": 1, "after": {"proxyUrl": "http://alias"}}`, route: route{ca: own}},
	} {
		t.Run(name, func(t *testing.T) {
			secret := &corev1.Secret{
				ObjectMeta: metav1.ObjectMeta{Name: "s", Labels: map[string]string{"out": fmt.Sprint(test.leftOut)}},
				Data:       map[string][]byte{"server": []byte(cmp.Or(test.server, "https://a.test")), "config": []byte(test.config)},
			}
			if test.record != "" {
				secret.Annotations = map[string]string{argocd.RecordAnnotation: test.record}
			}
			reader := secretReader{selector: labels.SelectorFromSet(labels.Set{"out": "false"}), localTargets: []string{localTarget}}
			s := reader.read(secret, self)
			if s.ignored || test.ignored {
				if s.ignored != test.ignored {
					t.Fatalf("got %+v", s)
				}
				return
			}
			says := func(text, want string) bool { return (text == "") == (want == "") && strings.Contains(text, want) }
			if s.routed != test.routed || !says(s.problem, test.problem) || !says(s.distrust, test.distrust) || strings.Contains(s.name+s.problem, "271828") {
				t.Errorf("%s: routed %t, problem %q, distrust %q", s.name, s.routed, s.problem, s.distrust)
			}
			if s.problem == "" && s.route != test.route {
				t.Errorf("got the route %+v, want %+v", s.route, test.route)
			}
		})
	}
}

func TestFollowingAFolder(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f, dir := newTestFleet(t), t.TempDir()
		write := func(name, text string) { must(t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600)) }
		kubeconfig := func(user string, contexts ...string) string {
			text := "users: [{name: u, user: {" + user + "}}]\ncontexts:\n"
			clusters := "clusters:\n"
			for _, name := range contexts {
				text += fmt.Sprintf("- {name: %s, context: {cluster: %[1]s, user: u}}\n", name)
				clusters += fmt.Sprintf("- {name: %s, cluster: {server: 'https://%[1]s.test'}}\n", name)
			}
			return text + clusters
		}
		expect := func(want ...string) {
			t.Helper()
			time.Sleep(2 * folderInterval)
			synctest.Wait()
			var got []string
			for _, c := range f.current.Load().remote {
				got = append(got, c.name+": "+c.credentials.authorization)
			}
			for _, s := range f.current.Load().unusable {
				got = append(got, s.name+": "+s.problem[:12])
			}
			if slices.Sort(got); !slices.Equal(got, want) {
				t.Errorf("got %q, want %q", got, want)
			}
		}
		go f.followFolder(f.ctx, dir)
		if expect(); f.Ready() != nil {
			t.Error("an empty folder is not ready")
		}

		write("token", "first\n")
		write("prod.yaml", "\ufeff"+strings.ReplaceAll(kubeconfig("tokenFile: token", "a"), "\n", "\r\n"))
		write("many", kubeconfig("exec: {command: plugin, apiVersion: client.authentication.k8s.io/v1, interactiveMode: Never}", "b", "c"))
		write("empty", "")
		write("notes.yml", "[")
		write(".hidden", "[")
		expect("b: ", "c: ", "empty: it has no co", "notes: it is not a ", "prod: Bearer first")

		write("token", "the second")
		for _, name := range []string{"many", "empty", "notes.yml"} {
			must(t, os.Remove(filepath.Join(dir, name)))
		}
		expect("prod: Bearer the second")
		must(t, os.RemoveAll(dir))
		expect("prod: Bearer the second")
	})
}

func TestRefreshesAreBounded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var mu sync.Mutex
		var patched []string
		client, err := kubernetes.NewForConfig(&rest.Config{Host: "https://hub.test", Transport: roundTripper(func(r *http.Request) (*http.Response, error) {
			mu.Lock()
			defer mu.Unlock()
			patched = append(patched, filepath.Base(r.URL.Path))
			return &http.Response{StatusCode: http.StatusOK, Header: http.Header{"Content-Type": {"application/json"}}, Body: io.NopCloser(strings.NewReader("{}"))}, nil
		})})
		must(t, err)
		expectAfter := func(d time.Duration, want ...string) {
			t.Helper()
			time.Sleep(d)
			mu.Lock()
			defer mu.Unlock()
			if !slices.Equal(patched, want) {
				t.Errorf("patched %q, want %q", patched, want)
			}
		}

		refresher := newRefresher(client, prometheus.NewRegistry())
		go func() {
			for _, name := range []string{"a", "b"} {
				if err := refresher.refresh(t.Context(), diagnose.Object{Kind: kindSecret, Namespace: "argocd", Name: name}); err != nil {
					t.Error(err)
				}
			}
		}()
		expectAfter(time.Second, "a")
		expectAfter(refreshSpacing, "a", "b")
		if refresher.refresh(t.Context(), diagnose.Object{Kind: kindFile, Name: "c"}) == nil {
			t.Error("a kubeconfig was refreshed")
		}
	})
}
