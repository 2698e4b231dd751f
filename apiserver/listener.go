package apiserver

import (
	"errors"
	"net"
	"sync"
)

// patientListener holds back the news that someone else closed a listener until
// the server closes it too. The library panics if it hears it any earlier, as it
// can when one signal stops both the server and the listener's owner.
type patientListener struct {
	net.Listener
	once   sync.Once
	closed chan struct{}
}

func (l *patientListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if errors.Is(err, net.ErrClosed) {
		<-l.closed
	}
	return conn, err
}

func (l *patientListener) Close() error {
	l.once.Do(func() { close(l.closed) })
	if err := l.Listener.Close(); !errors.Is(err, net.ErrClosed) {
		return err
	}
	return nil
}
