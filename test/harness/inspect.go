package harness

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"k8s.io/client-go/rest"
)

// raceOptions end a program at its first data race, so that a test which reads only its exit status fails too.
// By default the detector would also sleep for a second at each exit.
const raceOptions = "GORACE=halt_on_error=1 atexit_sleep_ms=0"

// findCrash also finds a panic that Breakwater survived, by the stack that it logs.
func findCrash(log string) error {
	for _, marker := range []string{"WARNING: DATA RACE", "\npanic: ", "\nfatal error: ", "http: panic serving", "http2: panic serving", "Observed a panic", "runtime/debug.Stack()"} {
		if at := strings.Index("\n"+log, marker); at >= 0 {
			return fmt.Errorf("breakwater's log holds a race or a crash:\n%.8000s", log[max(0, at-500):])
		}
	}
	return nil
}

// credentialsOf returns config's token, and a line of its key. It leaves out a made-up token such as "wrong",
// which any log may hold.
func credentialsOf(config *rest.Config) (credentials []string) {
	if len(config.BearerToken) >= 20 {
		credentials = append(credentials, config.BearerToken)
	}
	if lines := strings.Split(string(config.KeyData), "\n"); len(lines) > 1 {
		credentials = append(credentials, lines[1])
	}
	return credentials
}

// FindCredentials fails if a file at or under one of the paths holds one of the credentials.
func FindCredentials(credentials []string, paths ...string) (found error) {
	for _, root := range paths {
		// A file that cannot be read has just been replaced, or a test has spoilt it on purpose.
		_ = filepath.WalkDir(root, func(path string, _ fs.DirEntry, _ error) error {
			content, _ := os.ReadFile(path)
			for _, credential := range credentials {
				if bytes.Contains(content, []byte(credential)) {
					found = errors.Join(found, fmt.Errorf("%s holds the credential that starts with %.8s", path, credential))
				}
			}
			return nil
		})
	}
	return found
}
