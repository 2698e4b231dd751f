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
//
// # Limits
//
// These follow the API server's and client-go's where those have one:
//
//   - An idle connection is closed after 90 s. One HTTP/2 connection carries 1,000 streams, and the client then opens
//     another.
//   - Connecting to the API server may take 30 s, and the TLS handshake 10 s. A connection that answers no ping is
//     given up after 45 s.
//   - A request with a body of over 4 MiB cannot go out again on another connection, and gets 503 with Retry-After.
//   - 16,384 accepted tokens are remembered for each cluster. A forgotten one's next request shares a connection with
//     unknown tokens.
//   - Once the API server has answered, the rest of an HTTP/1.1 body gets 2 s. The client then gets the answer, and
//     the connection is closed.
//   - Request headers may have 16 KiB on the CONNECT port, and 64 KiB on the metrics port.
//
// # What is charged
//
// A connection on any port costs 64 KiB, a watch about 36 KiB, another request about 68 KiB, and a document that is
// being sent 256 KiB more. A watch whose client has ever lagged holds about 10 kB more than it is charged. Three
// charges are larger than the bytes that were sent:
//
//   - A reply that its client leaves unread is charged for its backlog. At 512 KiB it is also charged the 1 MiB that
//     HTTP/2 then buffers.
//   - A body that is unfinished after a second is charged 512 KiB, because it takes up one of the few hundred
//     requests that the API server runs at once.
//   - Unfinished headers beyond 4 KiB are charged 16 times their size, which is what many tiny headers take.
//
// When a part of the budget is full, the loser is the client address that holds the most, then that address's largest
// cluster, then that cluster's largest caller. Clients behind one proxy or mesh sidecar share an address, so only
// their clusters and tokens tell them apart. The container's memory limit is read once, at start.
package front
