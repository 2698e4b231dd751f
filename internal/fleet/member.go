package fleet

import (
	"errors"
	"sync"
	"time"

	"k8s.io/klog/v2"
)

// member is one source of the fleet. It outlives changes to its Secret, and costs nothing more while it has no session.
type member struct {
	mu sync.Mutex
	// cluster is nil once the source is gone or unusable.
	cluster *spec
	session *session
	// stopped is closed when no session uses the cluster's folder.
	stopped     <-chan struct{}
	requests    int
	lastRequest time.Time
}

func newMember() *member {
	stopped := make(chan struct{})
	close(stopped)
	return &member{stopped: stopped}
}

// acquire returns the session, and opens one if need be. After a success the caller must call release.
func (m *member) acquire(f *Fleet) (*session, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	switch {
	case m.cluster == nil:
		return nil, errors.New("it has just been removed")
	case f.ctx.Err() != nil:
		return nil, errors.New("this replica is shutting down")
	}
	if m.session == nil {
		opened, err := f.open(m.cluster, m.stopped)
		if err != nil {
			return nil, err
		}
		m.session, m.stopped = opened, opened.done
	}
	m.requests, m.lastRequest = m.requests+1, time.Now()
	m.session.requests.Add(1)
	return m.session, nil
}

func (m *member) release(s *session) {
	s.requests.Done()
	m.mu.Lock()
	defer m.mu.Unlock()
	m.requests, m.lastRequest = m.requests-1, time.Now()
}

// update takes what the sources now say, which is nil if the cluster is gone.
// New credentials or a new CA keep the documents and cut no watch.
func (m *member) update(log klog.Logger, next *spec) {
	m.mu.Lock()
	defer m.mu.Unlock()
	previous := m.cluster
	m.cluster = next
	switch {
	case m.session == nil:
	case next == nil || next.name != previous.name:
		m.end(log, previous, "its Secret or kubeconfig is gone, unusable or renamed")
	case next.route.exposes() && next.differenceFrom(previous) != "":
		// The session may hold tokens that came for the earlier route, from the clients of another Secret.
		m.end(log, previous, "it has a new route through a proxy, or with no verification")
	case next.route != previous.route || next.credentials != previous.credentials:
		replacement, err := newLink(next)
		if err != nil {
			m.end(log, previous, err.Error())
			return
		}
		m.session.link.Swap(replacement).retire()
		log.Info("Using a cluster's new credentials or route", "cluster", next.name)
	}
}

// dropIfIdle ends a session that has had no request for the given time. An open watch is a request.
func (m *member) dropIfIdle(log klog.Logger, timeout time.Duration) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.session != nil && m.requests == 0 && time.Since(m.lastRequest) >= timeout {
		m.end(log, m.cluster, "it is idle")
	}
}

// end needs the lock.
func (m *member) end(log klog.Logger, c *spec, reason string) {
	if m.session.accepted.Err() != nil {
		log.Info("No longer following a cluster", "cluster", c.name, "reason", reason)
	}
	m.session.stop()
	m.session = nil
}

// memberView is a member at one moment.
type memberView struct {
	cluster     *spec
	session     *session
	stopped     <-chan struct{}
	lastRequest time.Time
}

func (m *member) view() memberView {
	m.mu.Lock()
	defer m.mu.Unlock()
	view := memberView{m.cluster, m.session, m.stopped, m.lastRequest}
	if m.requests > 0 {
		view.lastRequest = time.Now()
	}
	return view
}
