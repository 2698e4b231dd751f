package front

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"

	"breakwater.dev/breakwater/internal/status"
)

func TestTunnelTargetHasOneSpelling(t *testing.T) {
	for address, want := range map[string]string{
		"API.Example.test.:6443": "api.example.test:6443",
		"api.example.test":       "api.example.test:443",
		"10.96.0.1:0443":         "10.96.0.1:443",
		"[fd00:0::1]":            "[fd00::1]:443",
		"fd00::1":                "[fd00::1]:443",
		"[::ffff:10.0.0.1]:1":    "10.0.0.1:1",
		"":                       "",
		":443":                   "",
		"host:0":                 "",
		"host:65536":             "",
		"https://host":           "",
		"user@host:443":          "",
		"*.example.test":         "",
	} {
		if got, err := TunnelTarget(address); got != want || (err == nil) != (want != "") {
			t.Errorf("TunnelTarget(%q) = %q, %v; want %q", address, got, err, want)
		}
	}
}

// askForTunnel sends raw to a proxy that accepts api.example.test:443.
func askForTunnel(t *testing.T, raw string) (tunnels *Tunnels, code int, rest io.Reader) {
	t.Helper()
	port, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	tunnels = NewTunnels(port, onlyTarget("api.example.test:443"))
	served := make(chan error)
	go func() { served <- tunnels.Serve(NewServer(t.Context(), nil, nil)) }()
	t.Cleanup(func() {
		if err := errors.Join(tunnels.Close(), <-served); err != nil {
			t.Error(err)
		}
	})
	conn, err := net.Dial("tcp", tunnels.Addr().String())
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { conn.Close() })
	fmt.Fprint(conn, raw)
	reply, err := http.ReadResponse(bufio.NewReader(conn), &http.Request{Method: http.MethodConnect})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { conn.Close(); reply.Body.Close() })
	return tunnels, reply.StatusCode, reply.Body
}

func TestTunnelCarriesBytesSentBeforeTheReply(t *testing.T) {
	tunnels, code, client := askForTunnel(t, "CONNECT API.example.test:443 HTTP/1.1\r\nHost: x\r\n\r\nearly")
	if code != http.StatusOK {
		t.Fatalf("status %d", code)
	}
	conn, err := tunnels.Accept()
	if err != nil {
		t.Fatal(err)
	}
	if target := conn.LocalAddr().String(); target != "api.example.test:443" {
		t.Errorf("the tunnel leads to %q", target)
	}
	if _, err := io.CopyN(conn, conn, int64(len("early"))); err != nil {
		t.Fatal(err)
	}
	conn.Close()
	if echoed, _ := io.ReadAll(client); string(echoed) != "early" {
		t.Errorf("the tunnel echoed %q", echoed)
	}
	tunnels.Close()
	if _, err := tunnels.Accept(); !errors.Is(err, net.ErrClosed) {
		t.Errorf("Accept after Close: %v", err)
	}
}

func TestTunnelRefusals(t *testing.T) {
	for _, test := range []struct {
		request string
		code    int
		advice  string
	}{
		{"CONNECT other.example.test:443", http.StatusForbidden, "--proxy-target"},
		{"CONNECT api.example.test:22", http.StatusForbidden, "--proxy-target"},
		{"GET http://api.example.test/api", http.StatusMethodNotAllowed, "only tunnels HTTPS"},
	} {
		_, code, body := askForTunnel(t, test.request+" HTTP/1.1\r\nHost: api.example.test:443\r\n\r\n")
		if code != test.code {
			t.Fatalf("%s: status %d, want %d", test.request, code, test.code)
		}
		if text, _ := io.ReadAll(body); !strings.Contains(string(text), test.advice) {
			t.Errorf("%s: %s lacks %q", test.request, text, test.advice)
		}
	}
}

func onlyTarget(allowed string) TargetCheck {
	return func(target string) *status.Refusal {
		if target == allowed {
			return nil
		}
		return &status.Refusal{Code: http.StatusForbidden, Cause: "add it with --proxy-target"}
	}
}
