package harness

import (
	"context"
	"fmt"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"time"
)

// Output is what a finished command wrote, and how it ended.
type Output struct {
	Stdout   string
	Stderr   string
	ExitCode int
}

// Command is exec.CommandContext for a child that, on Linux, dies with this process.
func Command(ctx context.Context, path string, args ...string) *exec.Cmd {
	command := exec.CommandContext(ctx, path, args...)
	command.SysProcAttr = dieWithParent()
	command.WaitDelay = 10 * time.Second
	return command
}

// Run runs command to its end. If it fails, the error holds its standard error.
func Run(command *exec.Cmd) (Output, error) {
	var stdout, stderr strings.Builder
	command.Stdout, command.Stderr = &stdout, &stderr
	// The parent-death signal follows the thread that forked, which therefore has to stay alive.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	defer recordCost(command, time.Now())
	err := command.Run()
	output := Output{Stdout: stdout.String(), Stderr: stderr.String(), ExitCode: command.ProcessState.ExitCode()}
	if err != nil {
		return output, fmt.Errorf("%s: %w: %s", filepath.Base(command.Path), err, strings.TrimSpace(output.Stderr))
	}
	return output, nil
}
