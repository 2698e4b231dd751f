package upstream

import (
	"bytes"
	"errors"
	"flag"
	"fmt"
	"net/http"
	"path/filepath"
	"testing"

	"golang.org/x/sync/errgroup"
	"k8s.io/client-go/rest"

	"breakwater.dev/breakwater/test/fleet/bed"
	"breakwater.dev/breakwater/test/harness"
)

var clusters = flag.Int("clusters", 24, "how many clusters start at once; eight at a time have a turn")

// Argo CD keeps the first schema that it gets, so it must be the lean one even for a cluster that waits its turn to start.
func TestClustersThatStartAtOnceAllGetTheLeanSchema(t *testing.T) {
	const description = "Deployment enables declarative updates"
	ctx, folder := t.Context(), t.TempDir()
	configs := make([]*rest.Config, *clusters)
	for i := range configs {
		configs[i] = hub.at(t, hub.argo)
		harness.Must(t, harness.WriteKubeconfig(filepath.Join(folder, fmt.Sprint(i)), configs[i]))
	}
	schema := func(config *rest.Config) ([]byte, error) {
		config.UserAgent = "argocd-application-controller/v3.5.1"
		reply, err := harness.Get(ctx, config, "/openapi/v2?timeout=2m", "Accept", "application/com.github.proto-openapi.spec.v2@v1.0+protobuf")
		return reply.Body, errors.Join(err, reply.Expect(http.StatusOK))
	}
	full, err := schema(hub.Config(hub.argo))
	if harness.Must(t, err); !bytes.Contains(full, []byte(description)) {
		t.Fatal("the API server's schema cannot be told from the lean one")
	}

	replica := bed.New(t, hub.Cluster, harness.BreakwaterOptions{Flags: []string{"--clusters-dir=" + folder}})
	var loads errgroup.Group
	for i, config := range configs {
		loads.Go(func() error {
			got, err := schema(replica.Route(config))
			if err == nil && (bytes.Contains(got, []byte(description)) || !bytes.Contains(got, []byte(hub.group))) {
				t.Errorf("cluster %d got %d bytes that are not its lean schema", i, len(got))
			}
			return err
		})
	}
	harness.Must(t, loads.Wait())
}
