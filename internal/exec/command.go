package exec

import (
	"errors"
	"io/fs"
	"os"
	"os/exec"
	"syscall"
)

// These exit statuses are those of the shell and of env.
const (
	// StatusNoFront says that the command was not run, since Breakwater could not start.
	StatusNoFront   = 125
	statusCannotRun = 126
	statusNotFound  = 127
	statusSignalled = 128
)

// runCommand runs command to its end, passes signals on to it, and returns its exit
// status. The error is for a command that could not be started.
func runCommand(command *exec.Cmd, signals <-chan os.Signal) (status int, err error) {
	if err := command.Start(); err != nil {
		return StatusOfFailedStart(err), err
	}
	ended := make(chan struct{})
	go func() {
		defer close(ended)
		_ = command.Wait() // ProcessState says how it ended
	}()
	for {
		select {
		case received := <-signals:
			// A second interrupt would make Helm give up its rollback.
			if !reachedCommandToo(received) {
				_ = command.Process.Signal(received) // fails only once it has ended
			}
		case <-ended:
			if wait, ok := command.ProcessState.Sys().(syscall.WaitStatus); ok && wait.Signaled() {
				return statusOfSignal(wait.Signal()), nil
			}
			return command.ProcessState.ExitCode(), nil
		}
	}
}

// StatusOfFailedStart returns the exit status for a command that could not be started.
func StatusOfFailedStart(err error) int {
	if errors.Is(err, exec.ErrNotFound) || errors.Is(err, fs.ErrNotExist) {
		return statusNotFound
	}
	return statusCannotRun
}

// statusOfSignal returns the exit status of a process that a signal ended.
func statusOfSignal(received os.Signal) int {
	number, _ := received.(syscall.Signal)
	return statusSignalled + int(number)
}
