package lean

import (
	"testing"

	"breakwater.dev/breakwater/test/harness"
)

func TestPromise5TheLeanSchemaMeansTheSame(t *testing.T) {
	cluster := harness.NewCluster(t, harness.ClusterOptions{})
	t.Run("to the libraries", func(t *testing.T) { testEquivalence(t, cluster) })
}
