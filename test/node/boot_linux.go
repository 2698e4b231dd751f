package main

import (
	"context"
	_ "embed"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"breakwater.dev/breakwater/test/harness"
)

// These exist only in the test's network namespace.
const (
	tap               = "tap0"
	hostAddress       = "10.90.0.1"
	nodeAddress       = "10.90.0.2"
	podRange          = "10.91.0.0/24"
	serviceRange      = "10.92.0.0/24"
	kubernetesService = "10.92.0.1"
)

// logDir outlasts the run.
const logDir = "bin/node/logs"

//go:embed boot.sh
var bootScript []byte

// node is a control plane and CoreDNS as processes, and a kubelet, containerd and kube-proxy in a qemu guest.
type node struct {
	parts
	dir       string
	cluster   *harness.Cluster
	processes []*harness.Process
}

func (n *node) path(names ...string) string { return filepath.Join(n.dir, filepath.Join(names...)) }

func (n *node) boot(ctx context.Context, images []string) (err error) {
	if n.dir, err = os.MkdirTemp("", "node-"); err != nil {
		return err
	}
	if err := errors.Join(os.RemoveAll(logDir), os.MkdirAll(logDir, 0o755)); err != nil {
		return err
	}
	if err := n.startControlPlane(ctx); err != nil {
		return err
	}
	if err := n.makeDisk(ctx, images); err != nil {
		return err
	}
	guest := n.process("qemu-system-x86_64",
		// With a second CPU, the emulator can run kernel code that the first is patching, and the guest panics.
		// The memory holds the requests of a fleet's three pods during a rollout.
		"-accel", "tcg", "-cpu", "Westmere", "-smp", "1", "-m", "4096", "-nodefaults", "-no-reboot", "-display", "none", "-serial", "stdio",
		"-kernel", filepath.Join(n.guest, "vmlinuz"), "-initrd", filepath.Join(n.guest, "initrd.img"),
		"-drive", "if=virtio,format=raw,snapshot=on,file="+filepath.Join(n.guest, "root.ext2"),
		"-drive", "if=virtio,format=raw,cache=unsafe,file="+n.path("disk.ext4"),
		"-netdev", "tap,id=net,script=no,downscript=no,ifname="+tap, "-device", "virtio-net-pci,netdev=net,romfile=",
		// The timer check fails at random when the emulator is short of CPU.
		"-append", `console=ttyS0 quiet panic=-1 no_timer_check mitigations=off net.ifnames=0 root=/dev/vda rw init=/bin/sh `+
			`-- -c "mount /dev/vdb /var/lib && exec sh /var/lib/node/boot.sh"`)
	if err := guest.Launch(); err != nil {
		return err
	}
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	go func() { cancel(errors.Join(errors.New("the guest stopped"), guest.Wait(ctx))) }()
	if err := until(ctx, "the node to be Ready", n.ready); err != nil {
		return fmt.Errorf("%w\nIts console is in %s", err, guest.LogPath)
	}
	return nil
}

func (n *node) ready(ctx context.Context) error {
	found, err := n.cluster.Client.CoreV1().Nodes().Get(ctx, "node", metav1.GetOptions{})
	if err != nil {
		return err
	}
	if !slices.ContainsFunc(found.Status.Conditions, func(c corev1.NodeCondition) bool {
		return c.Type == corev1.NodeReady && c.Status == corev1.ConditionTrue
	}) {
		return fmt.Errorf("its conditions are %v", found.Status.Conditions)
	}
	return nil
}

func (n *node) process(path string, args ...string) *harness.Process {
	process := &harness.Process{Path: path, Args: args, LogPath: filepath.Join(logDir, filepath.Base(path)+".log")}
	n.processes = append(n.processes, process)
	return process
}

func (n *node) startControlPlane(ctx context.Context) error {
	// The kubelet trusts this authority for the API server's calls, and the API server trusts it for the kubelet.
	authority, err := harness.NewAuthority("kubelet")
	if err != nil {
		return err
	}
	client, clientErr := authority.Client("kube-apiserver", "system:masters")
	serving, servingErr := authority.Server(nodeAddress)
	if err := errors.Join(clientErr, servingErr, n.write(map[string][]byte{
		"client.crt": client.Cert, "client.key": client.Key,
		"disk/node/ca.crt": authority.PEM, "disk/node/kubelet.crt": serving.Cert, "disk/node/kubelet.key": serving.Key,
	})); err != nil {
		return err
	}
	n.cluster, err = harness.StartCluster(ctx, harness.ClusterOptions{
		Names:       []string{hostAddress, kubernetesService, "kubernetes.default.svc.cluster.local"},
		MountTokens: true,
		Flags: []string{
			"--bind-address=0.0.0.0", "--advertise-address=" + hostAddress, "--endpoint-reconciler-type=lease", "--service-cluster-ip-range=" + serviceRange,
			"--kubelet-client-certificate=" + n.path("client.crt"), "--kubelet-client-key=" + n.path("client.key"),
			"--kubelet-certificate-authority=" + n.path("disk/node/ca.crt"),
			// Only the node lifecycle controller would take this plugin's taint off.
			"--disable-admission-plugins=TaintNodesByCondition",
		},
	})
	if err != nil {
		return err
	}
	// That controller would give up an emulated node that is merely slow.
	if _, err := n.cluster.StartControllers(ctx, "*", "-node-lifecycle-controller"); err != nil {
		return err
	}
	kubeconfig := n.path("admin.kubeconfig")
	corefile := fmt.Appendf(nil, ".:53 {\n bind %s\n errors\n kubernetes cluster.local {\n  kubeconfig %s test\n }\n}\n", hostAddress, kubeconfig)
	if err := errors.Join(harness.WriteKubeconfig(kubeconfig, n.cluster.Config(n.cluster.Admin)), n.write(map[string][]byte{"Corefile": corefile})); err != nil {
		return err
	}
	return errors.Join(
		n.process(n.programs[harness.ProgramScheduler], "--kubeconfig="+kubeconfig, "--secure-port=0", "--leader-elect=false").Launch(),
		n.process(n.programs[harness.ProgramCoreDNS], "-conf", n.path("Corefile")).Launch())
}

// makeDisk writes the guest's /var/lib, with all that is particular to this run.
func (n *node) makeDisk(ctx context.Context, images []string) error {
	files := map[string][]byte{
		"disk/node/boot.sh":   bootScript,
		"disk/node/addresses": fmt.Appendf(nil, "HOST=%s NODE=%s PODS=%s\n", hostAddress, nodeAddress, podRange),
	}
	sources := map[string]string{"kubelet": n.programs[harness.ProgramKubelet], "kube-proxy": n.programs[harness.ProgramKubeProxy]}
	for i, image := range images {
		sources[fmt.Sprintf("images/%d.tar", i)] = image
	}
	for name, source := range sources {
		content, err := os.ReadFile(source)
		if err != nil {
			return err
		}
		files["disk/node/"+name] = content
	}
	config := n.cluster.Config(n.cluster.Admin)
	config.Host = strings.Replace(config.Host, "127.0.0.1", hostAddress, 1)
	if err := errors.Join(n.write(files), harness.WriteKubeconfig(n.path("disk/node/kubeconfig"), config)); err != nil {
		return err
	}
	_, err := harness.Run(harness.Command(ctx, "mke2fs", "-q", "-t", "ext4", "-O", "^has_journal", "-d", n.path("disk"), n.path("disk.ext4"), "8G"))
	return err
}

func (n *node) write(files map[string][]byte) error {
	for name, content := range files {
		if err := errors.Join(os.MkdirAll(filepath.Dir(n.path(name)), 0o755), os.WriteFile(n.path(name), content, 0o700)); err != nil {
			return err
		}
	}
	return nil
}

func (n *node) close() {
	for _, process := range n.processes {
		process.Kill()
	}
	var errs []error
	if n.cluster != nil {
		errs = append(errs, os.WriteFile(filepath.Join(logDir, "kube-apiserver.log"), []byte(n.cluster.Log()), 0o600), n.cluster.Close())
	}
	if err := errors.Join(append(errs, os.RemoveAll(n.dir))...); err != nil {
		fmt.Fprintln(os.Stderr, "cleaning up:", err)
	}
}
