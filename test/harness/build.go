package harness

import (
	"bytes"
	"context"
	"errors"
	"os"
	"path/filepath"
	"runtime/debug"
	"slices"
	"sync"
)

// Even with nothing to do, "go build" takes a second, so each process asks once.
var buildBreakwater = sync.OnceValues(func() (string, error) {
	if hasRaceDetector() {
		return build("breakwater-race", "cmd/breakwater", "-race")
	}
	return build("breakwater", "cmd/breakwater")
})

var buildArgo = sync.OnceValues(func() (string, error) { return build("argocd", "test/argocd") })

// ArgoBinary builds the program around Argo CD's engine, which takes minutes the first time.
func ArgoBinary() (string, error) { return buildArgo() }

// BreakwaterBinary returns the program that BREAKWATER_BINARY names. Otherwise it builds the
// checkout's, with the race detector if the caller has it.
func BreakwaterBinary() (string, error) {
	if path := os.Getenv("BREAKWATER_BINARY"); path != "" {
		return filepath.Abs(path)
	}
	return buildBreakwater()
}

func build(name, dir string, flags ...string) (string, error) {
	root, err := Root()
	if err != nil {
		return "", err
	}
	// The result is shared by all callers, so no one caller's context may cancel it.
	ctx := context.Background()
	path := filepath.Join(root, "bin", "test", name)
	return path, withLock(ctx, path+".lock", func() error {
		command := Command(ctx, "go", slices.Concat([]string{"build", "-o", path}, flags)...)
		command.Dir = filepath.Join(root, dir)
		_, err := Run(command)
		return err
	})
}

func hasRaceDetector() bool {
	info, ok := debug.ReadBuildInfo()
	return ok && slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"})
}

// Root returns the checkout that holds the working directory.
func Root() (string, error) {
	dir, err := os.Getwd()
	if err != nil {
		return "", err
	}
	for ; dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		module, err := os.ReadFile(filepath.Join(dir, "go.mod"))
		if fields := bytes.Fields(module); err == nil && len(fields) > 1 && string(fields[1]) == "breakwater.dev/breakwater" {
			return dir, nil
		}
	}
	return "", errors.New("the working directory is outside the Breakwater checkout")
}
