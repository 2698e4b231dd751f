// Package bed runs a Breakwater for a fleet, for the fleet's tests, its soak and its benchmark.
// Links and gateways give a few control planes many addresses.
package bed

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"path/filepath"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/connrotation"

	"breakwater.dev/breakwater/internal/fleetstatus"
	"breakwater.dev/breakwater/test/harness"
)

const (
	// Namespace is Argo CD's.
	Namespace = "argocd"
	// ServerName is the front's name in every routed Secret.
	ServerName = "breakwater.breakwater.svc"
)

// Front is a Breakwater with a proxy port, whose own cluster is Hub.
type Front struct {
	*harness.Breakwater
	Hub      *harness.Cluster
	ProxyURL *url.URL

	port *harness.Port
}

// Start starts a front with the given flags, which must name the fleet's source. Its account may
// list, watch and patch the Secrets of Namespace. The caller must close it.
func Start(ctx context.Context, hub *harness.Cluster, options harness.BreakwaterOptions) (*Front, error) {
	account, err := hub.BreakwaterAccount(ctx)
	if err != nil {
		return nil, err
	}
	if err := GrantIn(ctx, hub, account, Namespace, harness.Rule("", "secrets", "list", "watch", "patch")); err != nil {
		return nil, err
	}
	port, err := harness.ReservePort()
	if err != nil {
		return nil, err
	}
	options.Flags = append([]string{"--proxy-port=" + port.String(), "--tls-san=" + ServerName}, options.Flags...)
	process, err := harness.StartBreakwater(ctx, hub, options)
	if err != nil {
		port.Release()
		return nil, err
	}
	return &Front{Breakwater: process, Hub: hub, ProxyURL: &url.URL{Scheme: "http", Host: port.Address()}, port: port}, nil
}

// New starts a front that lasts as long as the test.
func New(t testing.TB, hub *harness.Cluster, options harness.BreakwaterOptions) *Front {
	t.Helper()
	front, err := Start(t.Context(), hub, options)
	harness.Must(t, err)
	t.Cleanup(func() {
		if log := front.Log(); t.Failed() {
			t.Logf("--- end of breakwater's log\n%s", log[max(0, len(log)-16<<10):])
		}
		if err := front.Close(); err != nil {
			t.Error(err)
		}
	})
	return front
}

// Close kills the front. It fails if the log shows a data race or a crash.
func (f *Front) Close() error {
	defer f.port.Release()
	return f.Breakwater.Close()
}

// GrantIn allows user the rules in one namespace, and waits until that has taken effect.
func GrantIn(ctx context.Context, cluster *harness.Cluster, user harness.User, namespace string, rules ...rbacv1.PolicyRule) error {
	if err := cluster.EnsureNamespace(ctx, namespace); err != nil {
		return err
	}
	meta, rbac := metav1.ObjectMeta{Name: "fleet:" + user.Name}, cluster.Client.RbacV1()
	_, roleErr := rbac.Roles(namespace).Update(ctx, &rbacv1.Role{ObjectMeta: meta, Rules: rules}, metav1.UpdateOptions{})
	_, bindingErr := rbac.RoleBindings(namespace).Update(ctx, &rbacv1.RoleBinding{
		ObjectMeta: meta,
		RoleRef:    rbacv1.RoleRef{APIGroup: rbacv1.GroupName, Kind: "Role", Name: meta.Name},
		Subjects:   []rbacv1.Subject{{APIGroup: rbacv1.GroupName, Kind: rbacv1.UserKind, Name: user.Name}},
	}, metav1.UpdateOptions{})
	if err := errors.Join(roleErr, bindingErr); err != nil {
		return err
	}
	return cluster.WaitAllowed(ctx, user, namespace, rules...)
}

// Route returns direct with the three fields that send its client through the front.
func (f *Front) Route(direct *rest.Config) *rest.Config {
	routed := rest.CopyConfig(direct)
	routed.Proxy, routed.ServerName, routed.CAData = http.ProxyURL(f.ProxyURL), ServerName, slices.Concat(direct.CAData, f.CA())
	return routed
}

// Client returns a configuration whose requests share their connections, and closes those when ctx ends.
// client-go would open a tunnel for each use of a configuration that has a proxy.
func Client(ctx context.Context, config *rest.Config) (*rest.Config, error) {
	if config.Transport != nil {
		return config, nil
	}
	dialer := connrotation.NewDialer((&net.Dialer{}).DialContext)
	context.AfterFunc(ctx, dialer.CloseAll)
	config = rest.CopyConfig(config)
	config.Dial = dialer.DialContext
	transport, err := rest.TransportFor(config)
	return &rest.Config{Host: config.Host, Transport: transport, QPS: -1}, err
}

// secretConfig is written apart from the product's parser, so that a misspelt field there fails a test.
type secretConfig struct {
	BearerToken string          `json:"bearerToken,omitempty"`
	Exec        *execConfig     `json:"execProviderConfig,omitempty"`
	AWS         *awsConfig      `json:"awsAuthConfig,omitempty"`
	ProxyURL    string          `json:"proxyUrl,omitempty"`
	TLS         secretTLSConfig `json:"tlsClientConfig"`
}

type execConfig struct {
	Command    string   `json:"command"`
	Args       []string `json:"args"`
	APIVersion string   `json:"apiVersion"`
}

type awsConfig struct {
	ClusterName string `json:"clusterName"`
}

type secretTLSConfig struct {
	Insecure   bool   `json:"insecure"`
	ServerName string `json:"serverName,omitempty"`
	CAData     []byte `json:"caData,omitempty"`
	CertData   []byte `json:"certData,omitempty"`
	KeyData    []byte `json:"keyData,omitempty"`
}

// AWSCommand is what Argo CD runs for awsAuthConfig. Secret writes a plugin of this name in that form.
const AWSCommand = "argocd-k8s-auth"

// Secret returns the cluster Secret from which Argo CD would make config.
func Secret(name string, config *rest.Config) *corev1.Secret {
	written := secretConfig{BearerToken: config.BearerToken, TLS: secretTLSConfig{config.Insecure, config.ServerName, config.CAData, config.CertData, config.KeyData}}
	if plugin := config.ExecProvider; plugin != nil && filepath.Base(plugin.Command) == AWSCommand {
		written.AWS = &awsConfig{name}
	} else if plugin != nil {
		written.Exec = &execConfig{plugin.Command, plugin.Args, plugin.APIVersion}
	}
	if config.Proxy != nil {
		proxy, _ := config.Proxy(nil) // It is an http.ProxyURL.
		written.ProxyURL = proxy.String()
	}
	encoded, _ := json.Marshal(written) // Strings and bytes always encode.
	return &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Name: name, Namespace: Namespace, Labels: map[string]string{"argocd.argoproj.io/secret-type": "cluster"}},
		Data:       map[string][]byte{"name": []byte(name), "server": []byte(config.Host), "config": encoded},
	}
}

// Put creates or replaces a Secret.
func (f *Front) Put(ctx context.Context, secret *corev1.Secret) error {
	secrets := f.Hub.Client.CoreV1().Secrets(Namespace)
	_, err := secrets.Create(ctx, secret, metav1.CreateOptions{})
	if apierrors.IsAlreadyExists(err) {
		_, err = secrets.Update(ctx, secret, metav1.UpdateOptions{})
	}
	return err
}

// Add writes a routed Secret for direct, waits until the front knows it, and returns the routed configuration.
func (f *Front) Add(ctx context.Context, name string, direct *rest.Config) (*rest.Config, error) {
	routed := f.Route(direct)
	if err := f.Put(ctx, Secret(name, routed)); err != nil {
		return nil, err
	}
	return routed, harness.Until(ctx, func(ctx context.Context) error {
		_, err := f.Cluster(ctx, name)
		return err
	})
}

// Remove deletes a Secret, and waits until the front has noticed.
func (f *Front) Remove(ctx context.Context, name string) error {
	if err := f.Hub.Client.CoreV1().Secrets(Namespace).Delete(ctx, name, metav1.DeleteOptions{}); err != nil {
		return err
	}
	return harness.Until(ctx, func(ctx context.Context) error {
		if _, err := f.Cluster(ctx, name); !errors.Is(err, ErrUnknownCluster) {
			return errors.Join(err, fmt.Errorf("the front still has %s", name))
		}
		return nil
	})
}

// Report returns what is behind "breakwater status", with all rows or those of the given names.
func (f *Front) Report(ctx context.Context, names ...string) (report fleetstatus.Report, err error) {
	reply, err := harness.Get(ctx, &rest.Config{Host: f.MetricsURL}, fleetstatus.Path+"?"+url.Values{"cluster": names}.Encode())
	if err = cmp.Or(err, reply.Expect(http.StatusOK)); err == nil {
		err = json.Unmarshal(reply.Body, &report)
	}
	return report, err
}

// Clusters returns the rows of a Report.
func (f *Front) Clusters(ctx context.Context, names ...string) ([]fleetstatus.Cluster, error) {
	report, err := f.Report(ctx, names...)
	return report.Clusters, err
}

// ErrUnknownCluster says that the front has no row of a name.
var ErrUnknownCluster = errors.New("the front does not know the cluster")

// Cluster returns one row.
func (f *Front) Cluster(ctx context.Context, name string) (fleetstatus.Cluster, error) {
	rows, err := f.Clusters(ctx, name)
	if i := slices.IndexFunc(rows, func(row fleetstatus.Cluster) bool { return row.Name == name }); i >= 0 {
		return rows[i], nil
	}
	return fleetstatus.Cluster{}, cmp.Or(err, fmt.Errorf("%w %s", ErrUnknownCluster, name))
}

// Await waits until a cluster is in a state.
func (f *Front) Await(ctx context.Context, name string, state fleetstatus.State) (row fleetstatus.Cluster, err error) {
	err = harness.Until(ctx, func(ctx context.Context) (err error) {
		if row, err = f.Cluster(ctx, name); err == nil && row.State != state {
			return fmt.Errorf("%s is not %s: %+v", name, state, row)
		}
		return err
	})
	return row, err
}

// Wake sends a cluster its first request, and waits until the front serves its documents.
func (f *Front) Wake(ctx context.Context, name string, routed *rest.Config) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	routed, err := Client(ctx, routed)
	if err != nil {
		return err
	}
	return harness.Until(ctx, func(ctx context.Context) error {
		reply, err := harness.Get(ctx, routed, "/api")
		if err = cmp.Or(err, reply.Expect(http.StatusOK)); err != nil {
			return err
		}
		row, err := f.Cluster(ctx, name)
		if err == nil && row.State != fleetstatus.Serving {
			return fmt.Errorf("%s is not served yet: %+v", name, row)
		}
		return err
	})
}
