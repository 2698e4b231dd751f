package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"breakwater.dev/breakwater/test/harness"
)

const (
	guestRelease  = "trixie"
	guestPackages = "linux-image-cloud-amd64,containerd,runc,containernetworking-plugins,iptables,conntrack,iproute2,kmod,mount"
)

// parts is what a node is made of.
type parts struct {
	// guest holds root.ext2, vmlinuz and initrd.img.
	guest    string
	programs map[harness.Program]string
}

// installParts needs a network only the first time.
func installParts(ctx context.Context, mirror string) (p parts, err error) {
	if err := installDebianPackages(ctx); err != nil {
		return p, err
	}
	p.programs = map[harness.Program]string{}
	for _, program := range []harness.Program{
		harness.ProgramEtcd, harness.ProgramAPIServer, harness.ProgramControllerManager, harness.ProgramScheduler, harness.ProgramCoreDNS,
		harness.ProgramKubelet, harness.ProgramKubeProxy, harness.ProgramKubectl, harness.ProgramHelm,
	} {
		if p.programs[program], err = program.Path(ctx); err != nil {
			return p, err
		}
	}
	p.guest, err = harness.Install(ctx, "node-"+guestRelease, func(ctx context.Context, dir string) error { return buildGuest(ctx, dir, mirror) })
	return p, err
}

// installDebianPackages installs those that start no service, and run on this machine.
func installDebianPackages(ctx context.Context) error {
	var missing []string
	for program, name := range map[string]string{
		"qemu-system-x86_64": "qemu-system-x86", "mmdebstrap": "mmdebstrap", "genext2fs": "genext2fs", "mke2fs": "e2fsprogs", "ip": "iproute2",
	} {
		if _, err := exec.LookPath(program); err != nil {
			missing = append(missing, name)
		}
	}
	if len(missing) == 0 {
		return nil
	}
	slices.Sort(missing)
	fmt.Println("Installing", strings.Join(missing, ", "), "with apt-get")
	if err := aptGet(ctx, "update"); err != nil {
		return err
	}
	// An old keyring does not know the keys of the guest's release.
	return aptGet(ctx, append([]string{"install", "--yes", "--no-install-recommends", "debian-archive-keyring"}, missing...)...)
}

func aptGet(ctx context.Context, args ...string) error {
	command := harness.Command(ctx, "apt-get", args...)
	command.Env = append(os.Environ(), "DEBIAN_FRONTEND=noninteractive")
	_, err := harness.Run(command)
	return err
}

func buildGuest(ctx context.Context, dir, mirror string) (err error) {
	if mirror == "" {
		if mirror, err = debianMirror(ctx); err != nil {
			return err
		}
	}
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	command := harness.Command(ctx, "mmdebstrap", "--variant=essential", "--architectures=amd64", "--include="+guestPackages,
		"--dpkgopt=force-unsafe-io", "--customize-hook=download /vmlinuz vmlinuz", "--customize-hook=download /initrd.img initrd.img",
		guestRelease, filepath.Join(dir, "root.ext2"), mirror)
	command.Dir = dir
	_, err = harness.Run(command)
	return err
}

// debianMirror returns the mirror from which this machine takes Debian's main archive.
func debianMirror(ctx context.Context) (string, error) {
	// Only a fetched index tells Debian's archive from any other.
	if err := aptGet(ctx, "update"); err != nil {
		return "", err
	}
	output, err := harness.Run(harness.Command(ctx, "apt-get", "indextargets", "--format", "$(REPO_URI)", "Origin: Debian", "Label: Debian"))
	if err != nil {
		return "", err
	}
	mirrors := strings.Fields(output.Stdout)
	if len(mirrors) == 0 {
		return "", errors.New("apt has no Debian archive among its sources: name a mirror with -mirror")
	}
	return mirrors[0], nil
}
