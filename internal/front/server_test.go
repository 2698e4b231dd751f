package front

import (
	"bufio"
	"io"
	"net"
	"net/http"
	"sync"
	"testing"
	"testing/synctest"
	"time"
)

// pipeListener offers one connection.
type pipeListener struct {
	net.Listener
	conns chan net.Conn
	close sync.Once
}

func (l *pipeListener) Accept() (net.Conn, error) {
	if conn, open := <-l.conns; open {
		return conn, nil
	}
	return nil, net.ErrClosed
}

func (l *pipeListener) Close() error {
	l.close.Do(func() { close(l.conns) })
	return nil
}

func TestAStalledBodyFreesItsConnection(t *testing.T) {
	const slowReply = 3 * time.Hour
	for _, c := range []struct {
		path, body string
		want       time.Duration
	}{
		{"/api/v1/namespaces", "half", bodyTimeout},
		{"/api/v1/namespaces/a/pods/b/proxy/upload", "half", uploadTimeout},
		{"/api/v1/namespaces", "complete", slowReply},
	} {
		synctest.Test(t, func(t *testing.T) {
			server := NewServer(t.Context(), http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
				if _, err := io.ReadAll(r.Body); err == nil {
					select {
					case <-r.Context().Done():
					case <-time.After(slowReply):
					}
				}
			}), nil)
			client, served := net.Pipe()
			defer client.Close()
			listener := &pipeListener{conns: make(chan net.Conn, 1)}
			listener.conns <- served
			defer listener.Close()
			go func() { _ = server.http.Serve(listener) }()

			started := time.Now()
			if _, err := io.WriteString(client, "POST "+c.path+" HTTP/1.1\r\nHost: front\r\nContent-Length: 8\r\n\r\n"+c.body); err != nil {
				t.Fatal(err)
			}
			if _, err := bufio.NewReader(client).ReadString('\n'); err != nil || time.Since(started) != c.want {
				t.Errorf("%s with a %s body ended after %s, want %s: %v", c.path, c.body, time.Since(started), c.want, err)
			}
			time.Sleep(time.Second) // net/http lingers before it closes a connection.
		})
	}
}
