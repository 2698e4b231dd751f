package harness

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"
)

// recordCost adds a line for an ended command to the file that BREAKWATER_COSTS names: its seconds of CPU,
// its seconds in all, the test binary, the program, and its subcommand.
func recordCost(command *exec.Cmd, started time.Time) {
	path, state := os.Getenv("BREAKWATER_COSTS"), command.ProcessState
	if path == "" || state == nil {
		return
	}
	name := filepath.Base(command.Path)
	if len(command.Args) > 1 && !strings.HasPrefix(command.Args[1], "-") {
		name += " " + command.Args[1]
	}
	if file, err := os.OpenFile(path, os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o600); err == nil {
		defer file.Close()
		fmt.Fprintf(file, "%.2f\t%.2f\t%s\t%s\n", (state.UserTime() + state.SystemTime()).Seconds(), time.Since(started).Seconds(), filepath.Base(os.Args[0]), name)
	}
}
