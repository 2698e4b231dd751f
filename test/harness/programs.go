package harness

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
)

// Version is a Kubernetes release.
type Version string

// The releases that the tests run against.
const (
	Newest Version = "1.34.3"
	// Previous is the release from which a control plane is upgraded to Newest.
	Previous Version = "1.33.4"
	Oldest   Version = "1.29.4"
)

// Program is the name of an executable that the harness can find or install.
type Program string

// The Kubernetes programs are those of the Newest release.
const (
	ProgramAPIServer         Program = "kube-apiserver"
	ProgramControllerManager Program = "kube-controller-manager"
	ProgramScheduler         Program = "kube-scheduler"
	ProgramKubelet           Program = "kubelet"
	ProgramKubeProxy         Program = "kube-proxy"
	ProgramCoreDNS           Program = "coredns"
	ProgramEtcd              Program = "etcd"
	ProgramKubectl           Program = "kubectl"
	ProgramHelm              Program = "helm"
	ProgramKustomize         Program = "kustomize"
	ProgramNginx             Program = "nginx"
	ProgramRedis             Program = "redis-server"
	ProgramPromtool          Program = "promtool"
	ProgramLinter            Program = "golangci-lint"
)

// origin lists the places that offer a program.
type origin struct {
	conda    string // package=version on conda-forge
	envtest  bool
	goModule string
	debian   string
}

func (p Program) origin(version Version) origin {
	switch p {
	case ProgramAPIServer:
		return origin{conda: "kubernetes-server=" + string(version), envtest: true}
	case ProgramControllerManager, ProgramScheduler, ProgramKubelet, ProgramKubeProxy:
		return origin{conda: "kubernetes-server=" + string(version)}
	case ProgramEtcd:
		return origin{conda: "etcd=3.4.16", envtest: true}
	case ProgramKubectl:
		return origin{conda: "kubernetes-client=" + string(version), envtest: true}
	case ProgramHelm:
		return origin{conda: "kubernetes-helm=3.19.0", goModule: "helm.sh/helm/v3/cmd/helm@v3.19.0"}
	case ProgramKustomize:
		return origin{conda: "kustomize=5.8.1", goModule: "sigs.k8s.io/kustomize/kustomize/v5@v5.8.1"}
	case ProgramLinter:
		return origin{conda: "golangci-lint=2.12.2", goModule: "github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v2.12.2"}
	case ProgramCoreDNS:
		return origin{conda: "coredns=1.8.4"}
	case ProgramNginx:
		return origin{conda: "nginx=1.31.1"}
	case ProgramRedis:
		return origin{conda: "redis-server=8.8.0"}
	case ProgramPromtool:
		// conda-forge's prometheus package leaves promtool out.
		return origin{debian: "prometheus"}
	}
	return origin{}
}

// Path returns the program's absolute path, and installs it first if need be.
//
// It looks in KUBEBUILDER_ASSETS, then installs from conda-forge if micromamba or conda is present,
// else with setup-envtest. What neither offers comes from PATH, else from "go install" or a Debian
// package. Installs go to .tools in the checkout, or to BREAKWATER_TOOLS, and are safe to run from
// several processes at once.
func (p Program) Path(ctx context.Context) (string, error) {
	return p.pathAt(ctx, Newest)
}

func (p Program) pathAt(ctx context.Context, version Version) (string, error) {
	// The folder holds one release, so it cannot also stand in for the older one.
	if assets := os.Getenv("KUBEBUILDER_ASSETS"); assets != "" && version == Newest {
		path, err := exec.LookPath(filepath.Join(assets, string(p)))
		if err == nil {
			return filepath.Abs(path)
		}
		if p.origin(version).envtest {
			return "", fmt.Errorf("KUBEBUILDER_ASSETS is set, but lacks %s: %w", p, err)
		}
	}

	from := p.origin(version)
	if conda := firstOnPath("micromamba", "conda"); conda != "" && from.conda != "" {
		return install(ctx, strings.ReplaceAll(from.conda, "=", "-"), p, fromConda(conda, from.conda))
	}
	if from.envtest {
		return install(ctx, "envtest-"+string(version), p, fromEnvtest(version))
	}
	if path := firstOnPath(string(p)); path != "" {
		return path, nil
	}
	if from.goModule != "" {
		return install(ctx, filepath.Base(string(p))+"-"+filepath.Base(from.goModule), p, fromGoModule(from.goModule))
	}
	if from.debian != "" && firstOnPath("apt-get") != "" {
		return install(ctx, "debian-"+from.debian, p, fromDebian(from.debian))
	}
	if from.conda != "" {
		return "", fmt.Errorf("cannot find %s: put it on PATH, or install micromamba", p)
	}
	return "", fmt.Errorf("cannot find %s: put it on PATH", p)
}

// InstallForTests installs every program that the test suite runs, and returns the folder of installed programs.
// An install in mid-run would hold up tests that are waiting for something else.
func InstallForTests(ctx context.Context) (string, error) {
	for _, version := range []Version{Oldest, Previous, Newest} {
		if _, err := ProgramAPIServer.pathAt(ctx, version); err != nil {
			return "", err
		}
	}
	for _, program := range []Program{ProgramEtcd, ProgramControllerManager, ProgramKubectl, ProgramHelm, ProgramKustomize, ProgramPromtool} {
		if _, err := program.Path(ctx); err != nil {
			return "", err
		}
	}
	return toolsDir()
}

func firstOnPath(names ...string) string {
	for _, name := range names {
		if path, err := exec.LookPath(name); err == nil {
			return path
		}
	}
	return ""
}
