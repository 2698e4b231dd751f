package bed

import (
	"context"
	"errors"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/version"
	"k8s.io/client-go/dynamic"
	"k8s.io/utils/ptr"

	"breakwater.dev/breakwater/test/crdgen"
	"breakwater.dev/breakwater/test/harness"
)

// Bed is what any number of Argo CDs share.
type Bed struct {
	// Hub is the control plane that holds the Applications.
	Hub *harness.Cluster
	// Version is Argo CD's.
	Version *version.Version

	repoServer string
}

// engineVersion is the release of Argo CD whose engine test/argocd has.
const engineVersion = "3.2.0"

// New starts a control plane with Argo CD's CRDs, and a repo server. Both last as long as the test.
func New(t *testing.T) *Bed {
	t.Helper()
	b := &Bed{Hub: harness.NewCluster(t, harness.ClusterOptions{}), Version: version.MustParseGeneric(engineVersion)}
	crds := []*harness.CRD{schemaless("Application"), schemaless("AppProject")}
	harness.Must(t, errors.Join(b.Hub.InstallCRDs(t.Context(), crds...), b.Hub.WaitServed(t.Context(), crds...)))
	if Real() {
		b.startRepoServer(t)
	}
	return b
}

// HasProxyURL reports whether this Argo CD takes a proxy from a cluster's Secret. An older one follows HTTPS_PROXY.
func (b *Bed) HasProxyURL() bool { return b.Version.AtLeast(version.MajorMinor(2, 14)) }

// schemaless returns a CRD that, like Argo CD's own, has no status subresource.
func schemaless(kind string) *harness.CRD {
	crd := crdgen.Simple(applications.Group, kind, applications.Version)
	crd.Spec.Versions[0].Schema.OpenAPIV3Schema = &apiextensionsv1.JSONSchemaProps{Type: "object", XPreserveUnknownFields: ptr.To(true)}
	return crd
}

var loggedVersion = regexp.MustCompile(`is starting.*version\W+(v\d+\.\d+\.\d+)`)

func (b *Bed) startRepoServer(t *testing.T) {
	port := harness.NewPort(t)
	b.repoServer = port.Address()
	server := component(t, "argocd-repo-server", "repo-server")
	server.Args = []string{
		"--address=127.0.0.1", "--port=" + port.String(), "--metrics-address=127.0.0.1", "--metrics-port=" + harness.NewPort(t).String(),
		"--redis=" + startRedis(t), "--logformat=text",
		// Built with a recent Go, Argo CD 2 refuses its own default.
		"--tlsciphers=TLS_ECDHE_RSA_WITH_AES_256_GCM_SHA384",
	}
	// It asks a script of its image for each commit's signature. No output says that there is none.
	dir := filepath.Dir(server.Path)
	harness.Must(t, os.WriteFile(filepath.Join(dir, "git-verify-wrapper.sh"), []byte("#!/bin/sh\n"), 0o700))
	server.Env = append(server.Env, "PATH="+dir+string(os.PathListSeparator)+os.Getenv("PATH"))
	server.Ready = listens(port)
	harness.Must(t, server.Start(t.Context()))
	logged := loggedVersion.FindStringSubmatch(server.Log())
	if logged == nil {
		t.Fatalf("the repo server did not log its version:\n%s", server.Log())
	}
	b.Version = version.MustParseGeneric(logged[1])
}

// component prepares one of Argo CD's servers. The program picks its role, and its user agent, by the name that it is
// run under. All the files that it would keep in /app/config and /tmp go to a new folder.
func component(t *testing.T, role, logName string) *harness.Process {
	path, err := argoProgram()
	harness.Must(t, err)
	dir := shortTempDir(t)
	process := newProcess(t, filepath.Join(dir, role), logName)
	harness.Must(t, os.Symlink(path, process.Path))
	process.Env = []string{"ARGOCD_GPG_ENABLED=false", "ARGOCD_ASK_PASS_SOCK=" + filepath.Join(dir, "ask-pass.sock")}
	for _, name := range []string{"HOME", "TMPDIR", "ARGOCD_APP_CONF_PATH", "ARGOCD_SSH_DATA_PATH", "ARGOCD_TLS_DATA_PATH", "ARGOCD_GPG_DATA_PATH", "ARGOCD_GNUPGHOME", "ARGOCD_PLUGINSOCKFILEPATH"} {
		folder := filepath.Join(dir, strings.ToLower(name))
		harness.Must(t, os.Mkdir(folder, 0o700))
		process.Env = append(process.Env, name+"="+folder)
	}
	return process
}

// shortTempDir is t.TempDir without the test's name, which could make a socket's path too long.
func shortTempDir(t *testing.T) string {
	dir, err := os.MkdirTemp("", "argocd-")
	harness.Must(t, err)
	t.Cleanup(func() { os.RemoveAll(dir) })
	return dir
}

// newProcess returns a server that ends with the test. "go test -artifacts" keeps its log.
func newProcess(t *testing.T, path, logName string) *harness.Process {
	process := &harness.Process{Path: path, LogPath: filepath.Join(t.ArtifactDir(), logName+".log")}
	t.Cleanup(process.Kill)
	return process
}

func startRedis(t *testing.T) (address string) {
	path, err := harness.ProgramRedis.Path(t.Context())
	harness.Must(t, err)
	port, dir := harness.NewPort(t), t.TempDir()
	redis := newProcess(t, path, "redis")
	redis.Args, redis.Ready = []string{"--bind", "127.0.0.1", "--port", port.String(), "--dir", dir, "--save", ""}, listens(port)
	harness.Must(t, redis.Start(t.Context()))
	return port.Address()
}

func listens(port *harness.Port) func(context.Context) error {
	return func(ctx context.Context) error {
		conn, err := new(net.Dialer).DialContext(ctx, "tcp", port.Address())
		if err != nil {
			return err
		}
		return conn.Close()
	}
}

// Apply applies YAML documents to the hub.
func (b *Bed) Apply(t *testing.T, manifests string) {
	t.Helper()
	objects, err := harness.ParseObjects(manifests)
	harness.Must(t, err)
	for _, object := range objects {
		harness.Must(t, b.apply(t.Context(), object))
	}
}

func (b *Bed) apply(ctx context.Context, object *unstructured.Unstructured) error {
	_, err := b.clientFor(object).Apply(ctx, object.GetName(), object, metav1.ApplyOptions{FieldManager: "test", Force: true})
	return err
}

func (b *Bed) clientFor(object *unstructured.Unstructured) dynamic.ResourceInterface {
	resource, _ := meta.UnsafeGuessKindToResource(object.GroupVersionKind())
	return b.Hub.Dynamic.Resource(resource).Namespace(object.GetNamespace())
}
