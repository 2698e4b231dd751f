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
// A control plane costs several core-seconds to start, so let tests [Share] one. A test's first
// control plane starts when the machine has CPU to spare. docs/testing.md has the settings and a map of the tests.
//
// # Programs
//
// Each program comes from the first of these that offers it. A test that cannot get its programs fails, and does not
// skip. "go run ./hack/tools kubectl" prints a program's path.
//
//   - KUBEBUILDER_ASSETS, if set: etcd, kubectl, the newest kube-apiserver, and any other program in that folder.
//   - conda-forge, if micromamba or conda is on PATH: each kube-apiserver, kube-controller-manager, etcd, kubectl,
//     Helm, kustomize, nginx and golangci-lint.
//   - setup-envtest: etcd, kubectl and kube-apiserver, at the latest patch of each minor version.
//   - PATH: the rest. Without conda, kube-controller-manager and nginx must be there.
//   - go install: Helm, kustomize and golangci-lint.
//   - Debian's prometheus package, unpacked and not installed: promtool.
//
// # What to know before you write a test
//
//   - The API server's first /openapi/v2 decides how it fails later. If that request succeeds, a shadowed CRD freezes
//     the document. If the CRD is shadowed first, the document is 503. Backend.WaitOutage asks at the right moment.
//   - Every wait gives up after [Patience]. A data race or a panic in Breakwater fails the test that started it, and
//     so does its own credential or the administrator's in its log or its cache folder.
//   - [Metrics.Sum] gives 0 for a metric that does not exist, so a check for 0 needs one beside it that sees more.
//   - To show that something never happens, ask once. [Eventually] would forgive every answer before the right one.
//   - There are no nodes. Logs, exec, attach and port-forward run against a fake kubelet, through the real API
//     server.
//   - No controller runs unless a test starts it. So Argo CD's engine deletes in the background, and not in the
//     foreground as it does by default.
//   - conda-forge's etcd 3.4 cannot report a watch's progress on request. So the API server refuses streaming lists,
//     and informers fall back to plain ones. The streaming-list test turns the watch cache off for its kind.
//     Give each watch a resource version, if only "0": one without can time out on a busy machine.
package harness
