//go:build unix

package exec

import (
	"os"
	"os/signal"
	"syscall"

	"golang.org/x/sys/unix"
)

// notify relays to signals those that runCommand passes on.
func notify(signals chan<- os.Signal) {
	for _, each := range []os.Signal{syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGQUIT, syscall.SIGUSR1, syscall.SIGUSR2} {
		// Under nohup the command must inherit the ignoring.
		if each != syscall.SIGHUP || !signal.Ignored(each) {
			signal.Notify(signals, each)
		}
	}
}

// reachedCommandToo reports whether a signal is one that a terminal sends to its
// whole foreground group, and this process is in that group.
func reachedCommandToo(received os.Signal) bool {
	if received != syscall.SIGINT && received != syscall.SIGQUIT {
		return false
	}
	terminal, err := os.Open("/dev/tty")
	if err != nil {
		return false
	}
	defer terminal.Close()
	foreground, err := unix.IoctlGetInt(int(terminal.Fd()), unix.TIOCGPGRP)
	return err == nil && foreground == syscall.Getpgrp()
}
