package exec

import (
	"os"
	"os/signal"
	"syscall"
)

// notify relays to signals those that would end this process before its command.
func notify(signals chan<- os.Signal) { signal.Notify(signals, os.Interrupt, syscall.SIGTERM) }

// A console sends its events to every process that is attached to it.
func reachedCommandToo(os.Signal) bool { return true }
