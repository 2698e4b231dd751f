// Package harness runs a real control plane, Breakwater and real clients on loopback.
//
// Functions that take a context return errors and suit any program. Those that take a testing.TB
// fail the test instead, clean up after it, and print the servers' logs if it failed.
//
//	ctx := t.Context()
//	cluster := harness.NewCluster(t, harness.ClusterOptions{Audit: true})
//	harness.Must(t, cluster.InstallCRDs(ctx, crdgen.Simple("example.com", "Widget")))
//	front := harness.NewBreakwater(t, cluster, harness.BreakwaterOptions{})
//
//	reader, err := cluster.NewUser(ctx, "reader", harness.Rule("example.com", "widgets", "list"))
//	harness.Must(t, err)
//	direct, through := cluster.Config(reader), front.Config(reader)
//
//	output, err := harness.Kubectl(ctx, through, "get", "widgets")
//
//	cluster.Kill() // or Stop, Pause and Resume, Start and Restart; front has the same methods
//	harness.Eventually(t, "the front to refuse", func() error { ... })
//
// A *rest.Config is the one way to name a server and a caller: Kubectl, Helm, Get and
// WriteKubeconfig all take one.
//
// A control plane costs several core-seconds to start, so share one among subtests. Programs are
// installed on first use; see Program. docs/testing.md lists the settings.
package harness
