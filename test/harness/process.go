package harness

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"
)

// Process is a server that can be stopped and started again. Its fields may change between runs.
type Process struct {
	Path string
	Args []string
	// Env is added to this process's environment.
	Env []string
	// LogPath collects the output of all runs.
	LogPath string
	// Ready returns nil once the server can be used. If it is nil, Start does not wait.
	Ready func(context.Context) error

	mu   sync.Mutex
	last *run
}

type run struct {
	process *os.Process
	done    chan struct{}
	err     error // valid once done is closed
}

// Launch starts the server and does not wait for it to be ready.
func (p *Process) Launch() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.last != nil && !p.last.ended() {
		return fmt.Errorf("%s is already running", p.name())
	}
	log, err := os.OpenFile(p.LogPath, os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	defer log.Close()
	command := Command(context.Background(), p.Path, p.Args...)
	command.Env = slices.Concat([]string{raceOptions}, os.Environ(), p.Env)
	command.Stdout, command.Stderr = log, log

	next, started := &run{done: make(chan struct{})}, make(chan error)
	go func() {
		runtime.LockOSThread() // see Run
		defer runtime.UnlockOSThread()
		defer close(next.done)
		defer recordCost(command, time.Now())
		next.err = command.Start()
		started <- next.err
		if next.err == nil {
			next.err = command.Wait()
		}
	}()
	if err := <-started; err != nil {
		return err
	}
	next.process, p.last = command.Process, next
	return nil
}

// Start starts the server and waits until it is ready. A server that never gets there is killed.
func (p *Process) Start(ctx context.Context) error {
	if err := p.Launch(); err != nil || p.Ready == nil {
		return err
	}
	started := p.current()
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	go func() {
		select {
		case <-started.done:
			cancel(errors.Join(errors.New("it exited"), started.err))
		case <-ctx.Done():
		}
	}()
	if err := Until(ctx, p.Ready); err != nil {
		p.Kill()
		return fmt.Errorf("starting %s: %w\n%s", p.name(), err, p.logTail())
	}
	return nil
}

// Stop sends SIGTERM and returns how the server exited. It kills one that outlasts Patience.
func (p *Process) Stop(ctx context.Context) error {
	if !p.Running() {
		return nil
	}
	p.Signal(syscall.SIGTERM)
	p.Resume()
	ctx, cancel := context.WithTimeout(ctx, Patience)
	defer cancel()
	defer p.Kill()
	return p.Wait(ctx)
}

// Wait waits for the server to exit, and returns an error unless its status was 0.
func (p *Process) Wait(ctx context.Context) error {
	last := p.current()
	if last == nil {
		return nil
	}
	select {
	case <-last.done:
		return last.err
	case <-ctx.Done():
		return fmt.Errorf("waiting for %s to exit: %w", p.name(), ctx.Err())
	}
}

// Kill ends the server at once, as a crash would.
func (p *Process) Kill() {
	if last := p.current(); last != nil {
		p.Signal(syscall.SIGKILL)
		<-last.done
	}
}

// Restart is Stop, then Start.
func (p *Process) Restart(ctx context.Context) error {
	if err := p.Stop(ctx); err != nil {
		return fmt.Errorf("stopping %s: %w\n%s", p.name(), err, p.logTail())
	}
	return p.Start(ctx)
}

// Pause freezes the server: connections stay open and nothing is answered until Resume.
func (p *Process) Pause() {
	p.Signal(syscall.SIGSTOP)
	// The signal takes a moment to reach every thread. Where there is no /proc, this waits for nothing.
	for deadline := time.Now().Add(10 * time.Second); p.Running() && hasRunningThread(p.PID()) && time.Now().Before(deadline); {
		time.Sleep(time.Millisecond)
	}
}

func hasRunningThread(pid int) bool {
	threads, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/stat", pid))
	for _, path := range threads {
		if stat, err := os.ReadFile(path); err == nil && !strings.Contains(string(stat), ") T ") {
			return true
		}
	}
	return false
}

// Resume undoes Pause.
func (p *Process) Resume() { p.Signal(syscall.SIGCONT) }

// Signal signals the server, if it is running.
func (p *Process) Signal(signal os.Signal) {
	if last := p.current(); last != nil {
		_ = last.process.Signal(signal) // fails only once the child has exited
	}
}

// Running reports whether the server has started and not exited.
func (p *Process) Running() bool {
	last := p.current()
	return last != nil && !last.ended()
}

// PID returns the process ID of the latest run, or 0 before the first.
func (p *Process) PID() int {
	if last := p.current(); last != nil {
		return last.process.Pid
	}
	return 0
}

// Log returns the output of all runs so far.
func (p *Process) Log() string {
	log, err := os.ReadFile(p.LogPath)
	if err != nil {
		return "no log: " + err.Error()
	}
	return string(log)
}

func (p *Process) logTail() string {
	const lines, width = 40, 400
	all := strings.Split(strings.TrimSpace(p.Log()), "\n")
	var tail strings.Builder
	fmt.Fprintf(&tail, "--- end of %s's log\n", p.name())
	for _, line := range all[max(0, len(all)-lines):] {
		fmt.Fprintln(&tail, line[:min(len(line), width)])
	}
	return tail.String()
}

func (p *Process) name() string { return filepath.Base(p.Path) }

func (p *Process) current() *run {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.last
}

func (r *run) ended() bool {
	select {
	case <-r.done:
		return true
	default:
		return false
	}
}
