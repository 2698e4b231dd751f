package harness

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"github.com/gofrs/flock"
)

const setupEnvtest = "sigs.k8s.io/controller-runtime/tools/setup-envtest@v0.25.3"

// An installer creates prefix, with its programs in prefix/bin.
type installer func(ctx context.Context, prefix string) error

func install(ctx context.Context, name string, program Program, create installer) (string, error) {
	prefix, err := Install(ctx, name, create)
	if err != nil {
		return "", err
	}
	return exec.LookPath(filepath.Join(prefix, "bin", string(program)))
}

// Install returns the folder of that name among the tools. The first call has create make it.
func Install(ctx context.Context, name string, create func(ctx context.Context, prefix string) error) (string, error) {
	tools, err := toolsDir()
	if err != nil {
		return "", err
	}
	prefix := filepath.Join(tools, name)
	complete := filepath.Join(prefix, ".complete")
	if _, err := os.Stat(complete); err == nil {
		return prefix, nil
	}
	err = withLock(ctx, filepath.Join(tools, ".lock"), func() error {
		// Another process may have installed it meanwhile.
		if _, err := os.Stat(complete); err == nil {
			return nil
		}
		fmt.Fprintf(os.Stderr, "Installing %s into %s\n", name, tools)
		// Conda writes the prefix into the files, so a finished folder cannot be renamed into place.
		if err := os.RemoveAll(prefix); err != nil {
			return err
		}
		if err := create(ctx, prefix); err != nil {
			return err
		}
		return os.WriteFile(complete, nil, 0o644)
	})
	if err != nil {
		return "", fmt.Errorf("installing %s: %w", name, err)
	}
	return prefix, nil
}

func toolsDir() (string, error) {
	if dir := os.Getenv("BREAKWATER_TOOLS"); dir != "" {
		return filepath.Abs(dir)
	}
	root, err := Root()
	return filepath.Join(root, ".tools"), err
}

func withLock(ctx context.Context, path string, action func() error) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	lock := flock.New(path)
	if _, err := lock.TryLockContext(ctx, 50*time.Millisecond); err != nil {
		return fmt.Errorf("locking %s: %w", path, err)
	}
	defer lock.Close()
	return action()
}

func fromConda(conda, spec string) installer {
	return func(ctx context.Context, prefix string) error {
		_, err := Run(Command(ctx, conda, "create", "--yes", "--quiet", "--prefix", prefix,
			"--override-channels", "--channel", "conda-forge", spec))
		return err
	}
}

func fromEnvtest(version Version) installer {
	return func(ctx context.Context, prefix string) error {
		// setup-envtest does not carry every patch release.
		minor := string(version)[:strings.LastIndex(string(version), ".")] + ".x"
		args := []string{"setup-envtest", "use", minor, "--bin-dir", prefix, "--print", "path"}
		if firstOnPath(args[0]) == "" {
			args = append([]string{"go", "run", setupEnvtest}, args[1:]...)
		}
		output, err := Run(Command(ctx, args[0], args[1:]...))
		if err != nil {
			return err
		}
		assets := strings.TrimSpace(output.Stdout)
		// It leaves the folder read-only, which would defeat "git clean".
		if err := os.Chmod(assets, 0o755); err != nil {
			return err
		}
		return os.Symlink(assets, filepath.Join(prefix, "bin"))
	}
}

func fromGoModule(module string) installer {
	return func(ctx context.Context, prefix string) error {
		command := Command(ctx, "go", "install", module)
		command.Env = append(os.Environ(), "GOBIN="+filepath.Join(prefix, "bin"))
		_, err := Run(command)
		return err
	}
}

// fromDebian unpacks the package and does not install it, which needs no root and starts no service.
func fromDebian(name string) installer {
	return func(ctx context.Context, prefix string) error {
		if err := os.MkdirAll(prefix, 0o755); err != nil {
			return err
		}
		download := Command(ctx, "apt-get", "download", name)
		download.Dir = prefix
		if _, err := Run(download); err != nil {
			return fmt.Errorf(`%w (try "apt-get update")`, err)
		}
		archives, err := filepath.Glob(filepath.Join(prefix, "*.deb"))
		if err != nil || len(archives) != 1 {
			return fmt.Errorf("apt-get left %d archives of %s in %s, want 1", len(archives), name, prefix)
		}
		if _, err := Run(Command(ctx, "dpkg-deb", "--extract", archives[0], prefix)); err != nil {
			return err
		}
		return os.Symlink(filepath.Join("usr", "bin"), filepath.Join(prefix, "bin"))
	}
}
