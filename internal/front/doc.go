// Package front listens, routes and forwards. It holds no credentials.
//
// A request for a discovery or OpenAPI document is answered from a store, once
// upstream has said that the caller may read it. Every other request, and every
// one about which there is any doubt, goes upstream with the headers that the
// caller sent and no others that could identify anyone. So the most that a
// mistake in routing can cost is an answer from upstream itself.
//
// The forwarding transport drops X-Remote-* headers and adds the caller's address to X-Forwarded-For.
// Watches are flushed at once. SPDY and WebSocket go over HTTP/1.1, and all else over HTTP/2, whose
// pings find a dead connection. [Transport] says why it keeps separate pools. When forwarding fails:
//
//   - If the API server cannot be reached, or a read gets no answer, the caller gets 503 with Retry-After.
//   - If a write gets no answer once it may have been sent, the caller gets 502 and no Retry-After.
//   - If the API server retires a connection before it has processed a request, the request goes out again on another.
//   - If a stream is cut, it looks cut. Only at shutdown does a watch end cleanly, so that its client resumes.
//
// All that a client makes the process hold is charged to one memory budget: its connections
// (connection.go), requests (request.go), bodies (upload.go) and unread replies (backlog.go).
//
// The server is plain net/http: the generic API server's filters would strip credentials and cut streams.
package front
