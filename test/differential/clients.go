package differential

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"

	"k8s.io/client-go/rest"

	"breakwater.dev/breakwater/test/harness"
)

// A Workload is what each client deploys: a ConfigMap, and any further manifests.
type Workload struct {
	// Namespace must exist.
	Namespace string
	// Manifests is YAML, in which NAME stands for a name that is new for each client and run.
	// Each document starts with "---", and NAMESPACE stands for the namespace.
	Manifests string
	// ArgoTries bounds the engine's tries to load the cluster, and defaults to 1.
	ArgoTries int
	// ArgoSyncs is how often the engine syncs the same manifests, and defaults to 1.
	ArgoSyncs int
}

const (
	configMap = `---
{apiVersion: v1, kind: ConfigMap, metadata: {name: NAME, namespace: NAMESPACE}, data: {message: hello}}
`
	capabilitiesMark = "# capabilities: "
)

// Run has all the clients deploy the workload at once. A client's failure is in the results.
func Run(ctx context.Context, config *rest.Config, workload Workload) Results {
	r := &run{config: config, workload: workload, results: Results{}}
	var clients sync.WaitGroup
	for _, client := range []func(context.Context, string){r.argo, r.flux, r.helm, r.kubectl} {
		clients.Go(func() { client(ctx, "n"+strings.ToLower(rand.Text()[:10])) })
	}
	clients.Wait()
	return r.results
}

type run struct {
	config   *rest.Config
	workload Workload

	mu      sync.Mutex
	results Results
}

func (r *run) manifests(name string) string {
	return strings.NewReplacer("NAMESPACE", r.workload.Namespace, "NAME", name).Replace(configMap + r.workload.Manifests)
}

func (r *run) record(step Step, outcome Outcome, err error) {
	if err != nil {
		outcome = Outcome{Error: err.Error()}
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.results[step] = outcome
}

// stored keeps a client's word from counting as success: its ConfigMap must be there.
func (r *run) stored(ctx context.Context, name string, err error) error {
	if err != nil {
		return err
	}
	reply, err := harness.Get(ctx, r.config, "/api/v1/namespaces/"+r.workload.Namespace+"/configmaps/"+name)
	if err != nil {
		return err
	}
	return reply.Expect(http.StatusOK)
}

func (r *run) argo(ctx context.Context, name string) {
	options := harness.ArgoSyncOptions{Manifests: r.manifests(name), Namespace: r.workload.Namespace, Tries: r.workload.ArgoTries}
	result, err := harness.ArgoSync(ctx, r.config, options)
	if result.Loaded {
		r.record(ArgoLoads, Outcome{Capabilities: result.Capabilities, Watched: result.Watched}, nil)
	} else {
		r.record(ArgoLoads, Outcome{}, err)
	}
	for done := 1; done < r.workload.ArgoSyncs && err == nil; done++ {
		_, err = harness.ArgoSync(ctx, r.config, options)
	}
	r.record(ArgoSyncs, Outcome{}, r.stored(ctx, name, err))
}

func (r *run) flux(ctx context.Context, name string) {
	result, err := harness.FluxApply(ctx, r.config, r.manifests(name), 1)
	if len(result.Errors) > 0 {
		err = errors.New(result.Errors[0])
	}
	r.record(FluxApplies, Outcome{}, r.stored(ctx, name, err))
}

func (r *run) helm(ctx context.Context, name string) {
	namespace := "--namespace=" + r.workload.Namespace
	template := r.manifests(name) + "\n" + capabilitiesMark + "{{ toJson .Capabilities.APIVersions }}\n"
	output, err := harness.HelmChart(ctx, r.config, template, "template", "--validate", namespace, name)
	var outcome Outcome
	if err == nil {
		_, rest, _ := strings.Cut(output.Stdout, capabilitiesMark)
		if err = json.NewDecoder(strings.NewReader(rest)).Decode(&outcome.Capabilities); err != nil {
			err = fmt.Errorf("reading the capabilities in %q: %w", output.Stdout, err)
		}
	}
	r.record(HelmRenders, outcome, err)

	_, err = harness.HelmChart(ctx, r.config, r.manifests(name), "install", namespace, name)
	r.record(HelmInstalls, Outcome{}, r.stored(ctx, name, err))
}

func (r *run) kubectl(ctx context.Context, name string) {
	_, err := harness.Kubectl(ctx, r.config, "get", "configmaps", "--namespace="+r.workload.Namespace)
	r.record(KubectlLists, Outcome{}, err)
	_, err = harness.Kubectl(ctx, r.config, "explain", "configmaps.data")
	r.record(KubectlExplains, Outcome{}, err)
	r.record(KubectlApplies, Outcome{}, r.stored(ctx, name, r.kubectlApply(ctx, name)))
}

func (r *run) kubectlApply(ctx context.Context, name string) error {
	dir, err := os.MkdirTemp("", "manifests-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	path := filepath.Join(dir, "manifests.yaml")
	if err := os.WriteFile(path, []byte(r.manifests(name)), 0o600); err != nil {
		return err
	}
	_, err = harness.Kubectl(ctx, r.config, "apply", "--filename="+path)
	return err
}
