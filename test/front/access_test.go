package front

import (
	"crypto/rand"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	auditv1 "k8s.io/apiserver/pkg/apis/audit/v1"
	"k8s.io/client-go/rest"

	"breakwater.dev/breakwater/test/harness"
)

const objectPath = "/api/v1/namespaces/kube-system/configmaps"

func documentPaths() []string {
	return []string{"/api", "/api/v1", "/apis", "/apis/apps", "/apis/apps/v1", "/openapi/v2", "/openapi/v3", "/openapi/v3/apis/batch/v1"}
}

// caller is a user, perhaps impersonating, and the statuses that upstream is known to give them.
type caller struct {
	user              harness.User
	as                rest.ImpersonationConfig
	documents, object int
}

func (c caller) configs(b bed) (direct, through *rest.Config) {
	direct, through = b.cluster.Config(c.user), b.front.Config(c.user)
	direct.Impersonate, through.Impersonate = c.as, c.as
	return direct, through
}

// outsider is a name outside system:authenticated, and so without the usual right to discovery.
func outsider(name string) rest.ImpersonationConfig {
	return rest.ImpersonationConfig{UserName: name, Groups: []string{"system:unauthenticated"}}
}

// status asks conditionally: it keeps the reply small, and a 304 must be as guarded as a 200.
func status(t *testing.T, config *rest.Config, path string, headers ...string) int {
	t.Helper()
	code := get(t, config, path, append(headers, "If-None-Match", "*")...).Status
	if code == http.StatusNotModified {
		return http.StatusOK
	}
	return code
}

func testCallers(t *testing.T, b bed) {
	admin, nobody := b.cluster.Admin, b.cluster.Nobody
	reader, err := b.cluster.NewUser(t.Context(), "reader-"+strings.ToLower(rand.Text()), harness.Rule("", "configmaps", "list"))
	harness.Must(t, err)
	// The front now remembers both the documents and that the administrator's token may read them.
	for _, path := range documentPaths() {
		getOK(t, b.through, path)
	}

	const ok, unauthorized, forbidden = http.StatusOK, http.StatusUnauthorized, http.StatusForbidden
	for name, c := range map[string]caller{
		"anonymous":                   {documents: forbidden, object: forbidden},
		"wrong token":                 {user: harness.User{Token: "wrong"}, documents: unauthorized, object: unauthorized},
		"unprivileged":                {user: nobody, documents: ok, object: forbidden},
		"privileged":                  {user: reader, documents: ok, object: ok},
		"impersonating a reader":      {user: admin, as: rest.ImpersonationConfig{UserName: reader.Name}, documents: ok, object: ok},
		"impersonating a stranger":    {user: admin, as: rest.ImpersonationConfig{UserName: "stranger"}, documents: ok, object: forbidden},
		"impersonating an outsider":   {user: admin, as: outsider("stranger"), documents: forbidden, object: forbidden},
		"impersonating with no right": {user: nobody, as: rest.ImpersonationConfig{UserName: admin.Name}, documents: forbidden, object: forbidden},
	} {
		t.Run(name, func(t *testing.T) {
			direct, through := c.configs(b)
			for _, path := range append(documentPaths(), "/version", objectPath) {
				upstream, front := status(t, direct, path), status(t, through, path)
				if front != upstream {
					t.Errorf("%s: got %d, but upstream gives %d", path, front, upstream)
				}
				if path == objectPath && upstream != c.object || path == "/openapi/v2" && upstream != c.documents {
					t.Errorf("%s: upstream gives %d, so this is not the caller that the test means", path, upstream)
				}
			}
			expectAudited(t, b, c)
		})
	}

	// Only an authenticating proxy may name a user by header.
	harness.Must(t, get(t, b.front.Config(harness.User{}), objectPath, "X-Remote-User", admin.Name, "X-Remote-Group", "system:masters").Expect(forbidden))
}

// expectAudited checks that a forwarded request is logged just as the caller's direct one is.
func expectAudited(t *testing.T, b bed, c caller) {
	t.Helper()
	direct, through := c.configs(b)
	directID, throughID := rand.Text(), rand.Text()
	get(t, direct, objectPath, "Audit-Id", directID)
	get(t, through, objectPath, "Audit-Id", throughID)

	found := map[string]auditv1.Event{}
	harness.Eventually(t, "the audit log", func() error {
		events, err := b.cluster.AuditEvents(directID, throughID)
		for _, event := range events {
			found[string(event.AuditID)] = event
		}
		if err != nil {
			return err
		}
		return expect(len(found) == 2)
	})
	if name := found[throughID].User.Username; c.user.Name != "" && name != c.user.Name {
		t.Errorf("the audit log names %q, want %q", name, c.user.Name)
	}
	expectSame(t, "the audited user", found[directID].User, found[throughID].User)
	expectSame(t, "the audited impersonation", found[directID].ImpersonatedUser, found[throughID].ImpersonatedUser)
}

// Upstream closes the HTTP/2 connection on which an unauthenticated request came, and behind a
// front that connection may be everyone's.
func testRefusedNeighbours(t *testing.T, b bed) {
	var callers errgroup.Group
	for _, user := range []harness.User{{}, {Token: "wrong"}, b.cluster.Admin, b.cluster.Admin} {
		config := b.front.Config(user)
		callers.Go(func() error {
			for range 100 {
				reply, err := harness.Do(t.Context(), config, http.MethodPost, objectPath+"?dryRun=All",
					[]byte(`{"metadata":{"name":"neighbour"}}`), "Content-Type", "application/json")
				if err == nil && user.Name != "" {
					err = reply.Expect(http.StatusCreated)
				}
				if err != nil {
					return err
				}
			}
			return nil
		})
	}
	harness.Must(t, callers.Wait())
}

func testRevokedPermission(t *testing.T, b bed) {
	visitor := harness.User{Name: "visitor"}
	harness.Must(t, b.cluster.Grant(t.Context(), visitor, harness.Rule("", "configmaps", "list"),
		rbacv1.PolicyRule{NonResourceURLs: []string{"/openapi/v2", "/apis"}, Verbs: []string{"get"}}))
	c := caller{user: b.cluster.Admin, as: outsider(visitor.Name)}

	_, through := c.configs(b)
	getOK(t, through, "/apis")
	harness.Must(t, get(t, through, "/apis/apps/v1").Expect(http.StatusForbidden))
	expectRevocation(t, b, c, http.StatusForbidden, func() error { return b.cluster.Revoke(t.Context(), visitor) })
}

func testRevokedToken(t *testing.T, b bed) {
	leaver, err := b.cluster.NewUser(t.Context(), "leaver", harness.Rule("", "configmaps", "list"))
	harness.Must(t, err)
	expectRevocation(t, b, caller{user: leaver}, http.StatusUnauthorized, func() error {
		return b.cluster.Client.CoreV1().ServiceAccounts("default").Delete(t.Context(), "leaver", metav1.DeleteOptions{})
	})
}

// expectRevocation keeps the caller busy throughout, so that a decision kept alive by use would
// show. It judges a request by when it was sent, so a slow machine cannot fail it.
func expectRevocation(t *testing.T, b bed, c caller, refusal int, revoke func() error) {
	t.Helper()
	direct, through := c.configs(b)
	paths := []string{"/apis", "/openapi/v2"}
	for _, path := range append(paths, objectPath) {
		getOK(t, through, path)
	}
	harness.Must(t, revoke())
	harness.Eventually(t, "upstream to refuse", func() error {
		status(t, through, "/apis")
		return get(t, direct, "/apis").Expect(refusal)
	})
	deadline := time.Now().Add(10 * time.Second)

	harness.Must(t, get(t, through, objectPath).Expect(refusal))
	harness.Eventually(t, "the front to refuse", func() error {
		for _, path := range paths {
			sent := time.Now()
			if got := status(t, through, path); got != refusal {
				if sent.After(deadline) {
					t.Fatalf("%s is still %d, %s after upstream began to refuse", path, got, 10*time.Second+sent.Sub(deadline))
				}
				return fmt.Errorf("%s is still %d", path, got)
			}
		}
		return nil
	})
}

func testCertificateCaller(t *testing.T, b bed) {
	holder, err := b.cluster.CertificateUser("holder", "system:masters")
	harness.Must(t, err)
	getOK(t, b.cluster.Config(holder), objectPath)

	for _, path := range []string{objectPath, "/apis", "/openapi/v2"} {
		reply := get(t, b.front.Config(holder), path)
		harness.Must(t, reply.Expect(http.StatusUnauthorized))
		expectOwnRefusal(t, reply, "token")
	}
	holder.Token = b.cluster.Nobody.Token
	reply := get(t, b.front.Config(holder), objectPath)
	if reply.Status != http.StatusForbidden || !strings.Contains(string(reply.Body), b.cluster.Nobody.Name) {
		t.Errorf("with a token too: got %d %s, want upstream's refusal of the token's user", reply.Status, reply.Body)
	}
}

// expectOwnRefusal checks for a Status that names Breakwater and the cause.
func expectOwnRefusal(t *testing.T, reply harness.Reply, cause string) {
	t.Helper()
	refusal := decode[metav1.Status](t, reply.Body)
	message := strings.ToLower(refusal.Message)
	if refusal.Kind != "Status" || int(refusal.Code) != reply.Status || !strings.Contains(message, "breakwater") || !strings.Contains(message, cause) {
		t.Errorf("got %d %s, want a Status that names Breakwater and %q", reply.Status, reply.Body, cause)
	}
}
