package apiserver

import (
	"net"
	"testing"
	"testing/synctest"
)

type closedListener struct{ net.Listener }

func (closedListener) Accept() (net.Conn, error) { return nil, net.ErrClosed }
func (closedListener) Close() error              { return net.ErrClosed }

func TestAnEarlyCloseIsHeldBack(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		listener := &patientListener{Listener: closedListener{}, closed: make(chan struct{})}
		accepted := make(chan error, 1)
		go func() {
			_, err := listener.Accept()
			accepted <- err
		}()
		synctest.Wait()
		if len(accepted) > 0 {
			t.Fatal("Accept failed before the server was stopping")
		}
		if err := listener.Close(); err != nil || <-accepted == nil {
			t.Errorf("Close must succeed and end Accept, and gave %v", err)
		}
	})
}
