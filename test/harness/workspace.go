package harness

import (
	"errors"
	"os"
	"path/filepath"
)

// workspace holds a server's folder and ports. It remembers its errors, so that a long set-up can
// check once.
type workspace struct {
	dir   string
	ports []*Port
	err   error
}

func newWorkspace(name string) (*workspace, error) {
	dir, err := os.MkdirTemp("", name+"-")
	return &workspace{dir: dir}, err
}

func (w *workspace) path(name string) string { return filepath.Join(w.dir, name) }

func (w *workspace) file(name string, content []byte) string {
	w.err = errors.Join(w.err, os.WriteFile(w.path(name), content, 0o600))
	return w.path(name)
}

func (w *workspace) port() *Port {
	port, err := ReservePort()
	if err != nil {
		w.err = errors.Join(w.err, err)
		return &Port{}
	}
	w.ports = append(w.ports, port)
	return port
}

func (w *workspace) remove() error {
	for _, port := range w.ports {
		port.Release()
	}
	return os.RemoveAll(w.dir)
}
