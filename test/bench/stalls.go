package main

import (
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"

	"golang.org/x/sync/errgroup"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"breakwater.dev/breakwater/test/bench/measure"
	"breakwater.dev/breakwater/test/harness"
)

// stalls measures clients that start something and do not finish it.
func (b *bench) stalls(ctx context.Context) error {
	const configMaps = "/api/v1/namespaces/stalls/configmaps"
	var tinyHeaders strings.Builder
	for i := 0; tinyHeaders.Len() < 1e6; i++ {
		fmt.Fprintf(&tinyHeaders, "h%x:1\r\n", i)
	}
	return b.overloads(ctx, "stalls", []overload{
		{"1,000 watches of 2 MB, on a connection that is not read", stalledWatches(true)},
		{"1,000 watches of 2 MB, on streams that are not read", stalledWatches(false)},
		{"300 stalled uploads of 2.5 MB, over HTTP/1.1", stalledBodies(300, false, http.MethodPost, configMaps, 2_500_000)},
		{"300 stalled uploads of 2.5 MB, over HTTP/2", stalledBodies(300, true, http.MethodPost, configMaps, 2_500_000)},
		{"1,000 connections with one unfinished header of 1 MB, and no token", unfinishedHeaders("Padding: " + strings.Repeat("x", 1e6))},
		{"1,000 connections with 1 MB of tiny headers, and no token", unfinishedHeaders(tinyHeaders.String())},
		{"5,000 stalled DELETEs of 64 KiB, over HTTP/1.1", stalledBodies(5000, false, http.MethodDelete, configMaps+"/absent", 64<<10-1)},
		{"5,000 stalled DELETEs of 64 KiB, over HTTP/2", stalledBodies(5000, true, http.MethodDelete, configMaps+"/absent", 64<<10-1)},
		{"1,000 replies with v2 that are not read", stalledDocuments},
	})
}

// sendersAtOnce keeps the benchmark's own client from starving on a small machine. What each has sent stays open.
const sendersAtOnce = 100

// A hog is the client that causes a load. Its connections close when its context ends.
type hog struct {
	*http.Transport
	url, token string
	// frozen, while it is locked, stops all reading, as if the client's process were stopped.
	frozen sync.RWMutex
}

func (t *trial) newHog(ctx context.Context, http2 bool) (*hog, error) {
	trust, err := rest.TLSConfigFor(t.front.Config(t.agent))
	if err != nil {
		return nil, err
	}
	h := &hog{url: t.front.URL, token: t.front.Config(t.agent).BearerToken}
	h.Transport = &http.Transport{
		TLSClientConfig: trust, Protocols: &http.Protocols{}, DisableCompression: true,
		HTTP2: &http.HTTP2Config{MaxReceiveBufferPerStream: 64 << 10},
		DialContext: func(_ context.Context, network, address string) (net.Conn, error) {
			conn, err := new(net.Dialer).DialContext(ctx, network, address)
			if err != nil {
				return nil, err
			}
			context.AfterFunc(ctx, func() { conn.Close() })
			return freezableConn{conn, &h.frozen}, nil
		},
	}
	h.Protocols.SetHTTP1(!http2)
	h.Protocols.SetHTTP2(http2)
	return h, nil
}

type freezableConn struct {
	net.Conn
	frozen *sync.RWMutex
}

func (c freezableConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	c.frozen.RLock()
	defer c.frozen.RUnlock()
	return n, err
}

func (h *hog) newRequest(ctx context.Context, method string, request measure.Request, body io.Reader) (*http.Request, error) {
	r, err := http.NewRequestWithContext(ctx, method, h.url+request.Path, body)
	if err == nil {
		r.Header = http.Header{"Authorization": {"Bearer " + h.token}, "Accept": {request.Accept}, "Accept-Encoding": {"gzip"}, "Content-Type": {"application/json"}}
	}
	return r, err
}

// openUnread makes count requests, one after the other, and reads only their headers.
func (h *hog) openUnread(ctx context.Context, count int, request measure.Request) (opened int, err error) {
	for range count {
		r, err := h.newRequest(ctx, http.MethodGet, request, nil)
		if err != nil {
			return 0, err
		}
		reply, err := h.RoundTrip(r)
		if err != nil {
			return 0, err
		}
		context.AfterFunc(ctx, func() { reply.Body.Close() })
		if reply.StatusCode == http.StatusOK {
			opened++
		} else if reply.StatusCode != http.StatusTooManyRequests {
			return 0, fmt.Errorf("GET %s: %s", request.Path, reply.Status)
		}
	}
	return opened, nil
}

func stalledWatches(freeze bool) func(context.Context, *trial) (string, error) {
	return func(ctx context.Context, t *trial) (string, error) {
		const watches, events, eventBytes = 1000, 20, 100_000
		name := fmt.Sprint("stalled-watches-", freeze)
		object, err := t.createConfigMap(ctx, name)
		if err != nil {
			return "", err
		}
		h, err := t.newHog(ctx, true)
		if err != nil {
			return "", err
		}
		opened, err := h.openUnread(ctx, watches, measure.JSON("/api/v1/namespaces/"+name+"/configmaps?watch=1&resourceVersion="+object.ResourceVersion))
		if err != nil || opened != watches {
			return "", errors.Join(err, fmt.Errorf("only %d watches were opened", opened))
		}
		if freeze {
			h.frozen.Lock()
			context.AfterFunc(ctx, h.frozen.Unlock)
		}
		for i := range events {
			object.Data["payload"] = fmt.Sprint(i, strings.Repeat("x", eventBytes))
			if object, err = t.cluster.Client.CoreV1().ConfigMaps(name).Update(ctx, object, metav1.UpdateOptions{}); err != nil {
				return "", err
			}
		}
		return "all opened", t.awaitFull(ctx, "buffers")
	}
}

func stalledDocuments(ctx context.Context, t *trial) (string, error) {
	h, err := t.newHog(ctx, true)
	if err != nil {
		return "", err
	}
	opened, err := h.openUnread(ctx, 1000, measure.V2())
	if err == nil && opened == 0 {
		err = errors.New("all were refused")
	}
	return fmt.Sprintf("%d opened", opened), err
}

// stalledBodies sends all but the last byte of each body.
func stalledBodies(count int, http2 bool, method, path string, sent int) func(context.Context, *trial) (string, error) {
	return func(ctx context.Context, t *trial) (string, error) {
		h, err := t.newHog(ctx, http2)
		if err != nil {
			return "", err
		}
		// This also makes the one connection that the first HTTP/2 requests share.
		if _, err := h.openUnread(ctx, 1, measure.JSON("/version")); err != nil {
			return "", err
		}
		content := bytes.Repeat([]byte(" "), sent)
		var refused, otherwiseEnded atomic.Int64
		var senders errgroup.Group
		senders.SetLimit(sendersAtOnce)
		for range count {
			senders.Go(func() error {
				stalled, markStalled := context.WithCancel(ctx)
				defer markStalled()
				rest := &stalledReader{reached: markStalled, closed: make(chan struct{})}
				context.AfterFunc(ctx, func() { rest.Close() })
				r, err := h.newRequest(ctx, method, measure.JSON(path), struct {
					io.Reader
					io.Closer
				}{io.MultiReader(bytes.NewReader(content), rest), rest})
				if err != nil {
					return err
				}
				r.ContentLength = int64(sent) + 1
				go func() {
					defer markStalled()
					reply, err := h.RoundTrip(r)
					if err == nil {
						reply.Body.Close()
					}
					if err == nil && reply.StatusCode == http.StatusTooManyRequests {
						refused.Add(1)
					} else {
						otherwiseEnded.Add(1)
					}
				}()
				<-stalled.Done()
				return ctx.Err()
			})
		}
		err = errors.Join(senders.Wait(), t.awaitFull(ctx, "bodies"))
		return fmt.Sprintf("%d got 429, and %d ended otherwise", refused.Load(), otherwiseEnded.Load()), err
	}
}

// stalledReader gives nothing until it is closed.
type stalledReader struct {
	reached func()
	once    sync.Once
	closed  chan struct{}
}

func (r *stalledReader) Read([]byte) (int, error) {
	r.reached()
	<-r.closed
	return 0, io.ErrClosedPipe
}

func (r *stalledReader) Close() error {
	r.once.Do(func() { close(r.closed) })
	return nil
}

func unfinishedHeaders(headers string) func(context.Context, *trial) (string, error) {
	return func(ctx context.Context, t *trial) (string, error) {
		h, err := t.newHog(ctx, false)
		if err != nil {
			return "", err
		}
		dialer, request := tls.Dialer{Config: h.TLSClientConfig}, []byte("GET /version HTTP/1.1\r\nHost: front\r\n"+headers)
		var senders errgroup.Group
		senders.SetLimit(sendersAtOnce)
		for range 1000 {
			senders.Go(func() error {
				conn, err := dialer.DialContext(ctx, "tcp", strings.TrimPrefix(h.url, "https://"))
				if err == nil {
					context.AfterFunc(ctx, func() { conn.Close() })
					_, _ = conn.Write(request) // Breakwater may hang up first.
				}
				return err
			})
		}
		return "all connected", errors.Join(senders.Wait(), t.awaitFull(ctx, "strangers"))
	}
}

// awaitFull proves that a load was more than a part of the budget, and then waits until Breakwater has taken all that it will.
func (t *trial) awaitFull(ctx context.Context, part string) error {
	err := harness.Until(ctx, func(ctx context.Context) error {
		m, err := t.front.Metrics(ctx)
		sum := func(name string) float64 { return m.Sum("breakwater_memory_budget_"+name, "part="+part) }
		if err == nil && sum("revoked_total") == 0 && sum("used_bytes") < sum("limit_bytes") {
			return fmt.Errorf("the load has not filled the part %q of the memory budget", part)
		}
		return err
	})
	return errors.Join(err, measure.AwaitIdle(ctx, t.front.PID()))
}
