// Package front listens, routes and forwards. It holds no credentials.
//
// A request for a discovery or OpenAPI document is answered by Breakwater, once
// upstream has said that the caller may read it. Every other request, and every
// one about which there is any doubt, goes upstream with the headers that the
// caller sent and no others that could identify anyone. So the most that a
// mistake in routing can cost is an answer from upstream itself.
//
// The forwarding transport drops X-Remote-* headers and adds the caller's address to X-Forwarded-For.
// Watches are flushed at once. SPDY and WebSocket go over HTTP/1.1, and all else over HTTP/2 if the API server
// speaks it. Upstream connections follow the clients' (pool.go, sameserver.go). When forwarding fails:
//
//   - If the API server cannot be reached, or a read gets no answer, the caller gets 503 with Retry-After.
//   - If a write gets no answer once it may have been sent, the caller gets 502 and no Retry-After.
//   - If the API server retires a connection before it has processed a request, the request goes out again on another.
//   - If a stream is cut, it looks cut. Only at shutdown does a watch end cleanly, so that its client resumes.
//
// A slow client is slowed down, and not cut (flow.go). Memory is bounded where it comes in: for strangers
// (door.go), for unfinished bodies and unread documents (upload.go), and for watches (capacity.go).
// A client that an API server has accepted may open as many connections and reads as it could directly.
//
// The server is plain net/http: the generic API server's filters would strip credentials and cut streams.
//
// # Limits
//
// These follow the API server's and client-go's where those have one:
//
//   - An idle connection is closed after 90 s. One HTTP/2 connection carries 1,000 streams, and the client then opens
//     another.
//   - A connection to the API server that answers no ping is given up after 45 s.
//   - A request with a body of over 4 MiB cannot go out again on another connection, and gets 503 with Retry-After.
//   - Once the API server has answered, the rest of an HTTP/1.1 body gets 2 s. The client then gets the answer, and
//     the connection is closed.
//   - Request headers may have 16 KiB on the CONNECT port, and 64 KiB on the metrics port.
package front
