package harness

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"strings"
	"testing"
	"time"
)

// startNamed starts a server that answers each line with its own name, and returns its URL.
func startNamed(t *testing.T, name string) string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	Must(t, err)
	t.Cleanup(func() { listener.Close() })
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			go func() {
				defer conn.Close()
				for lines := bufio.NewScanner(conn); lines.Scan(); {
					fmt.Fprintln(conn, name)
				}
			}()
		}
	}()
	return "tcp://" + listener.Addr().String()
}

func TestLink(t *testing.T) {
	link, err := StartLink(startNamed(t, "old"))
	Must(t, err)
	defer link.Close()
	dial := func() net.Conn {
		conn, err := net.Dial("tcp", link.Address())
		Must(t, err)
		t.Cleanup(func() { conn.Close() })
		return conn
	}
	expect := func(conn net.Conn, want string) {
		t.Helper()
		fmt.Fprintln(conn)
		if got, err := bufio.NewReader(conn).ReadString('\n'); got != want+"\n" {
			t.Fatalf("got %.20q and %v, want %.20q", got, err, want)
		}
	}

	early := dial()
	expect(early, "old")
	long := strings.Repeat("n", linkChunk+25_000)
	link.Retarget(startNamed(t, long))
	expect(early, "old")

	// A slow machine only adds to the time.
	link.Shape(50*time.Millisecond, 2e6)
	started := time.Now()
	expect(dial(), long)
	if took := time.Since(started); took < 190*time.Millisecond {
		t.Errorf("two round trips of 50 ms, and 100 ms at the rate, took %v", took)
	}

	link.Shape(0, 0)
	link.Forget()
	fmt.Fprintln(early)
	Eventually(t, "the line to be dropped", func() error {
		if link.Held() == 0 {
			return io.ErrNoProgress
		}
		return nil
	})
	expect(dial(), long)
	link.Cut()
	if rest, _ := io.ReadAll(early); len(rest) > 0 || link.Dials() != 3 {
		t.Errorf("a forgotten connection got %q, and the link counts %d dials", rest, link.Dials())
	}
}
