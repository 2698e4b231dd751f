package harness

import (
	"fmt"
	"math/rand/v2"
	"net"
	"strconv"
	"sync/atomic"
)

// Port is a loopback TCP port that stays its holder's while no server listens on it.
//
// It lies below the range from which the kernel picks ports for others. A UDP socket on the same
// number is the lock between test processes: it is not in TCP's way, and it ends with its process.
type Port struct {
	Number int
	lock   net.PacketConn
}

const lowestPort, portCount = 15000, 15000

// A process goes through all numbers before it repeats one. A cluster Secret may outlive its
// test, and would otherwise name the server of a later one.
var (
	portOrder  = rand.Perm(portCount)
	portsTried atomic.Uint32
)

// ReservePort finds a free port. The caller must keep the Port, and release it when done.
func ReservePort() (*Port, error) {
	var err error
	for range 100 {
		port := &Port{Number: lowestPort + portOrder[portsTried.Add(1)%portCount]}
		err = port.reserve()
		if err == nil {
			return port, nil
		}
	}
	return nil, fmt.Errorf("found no free loopback port: %w", err)
}

func (p *Port) reserve() (err error) {
	if p.lock, err = net.ListenPacket("udp", p.Address()); err != nil {
		return err
	}
	listener, err := net.Listen("tcp", p.Address())
	if err != nil {
		p.Release()
		return err
	}
	return listener.Close()
}

// String returns the number, for use in a flag.
func (p *Port) String() string { return strconv.Itoa(p.Number) }

// Address returns 127.0.0.1 and the number.
func (p *Port) Address() string { return "127.0.0.1:" + p.String() }

// Release gives the port up.
func (p *Port) Release() { p.lock.Close() }
