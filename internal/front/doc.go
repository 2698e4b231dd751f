// Package front listens, routes and forwards. It holds no credentials.
//
// A request for a discovery or OpenAPI document is answered from a store, once
// upstream has said that the caller may read it. Every other request, and every
// one about which there is any doubt, goes upstream with the headers that the
// caller sent and no others that could identify anyone. So the most that a
// mistake in routing can cost is an answer from upstream itself.
//
// All that a client makes the process hold is charged to one memory budget: its connections
// (connection.go), requests (request.go), bodies (upload.go) and unread replies (backlog.go).
//
// The server is plain net/http: the generic API server's filters would strip credentials and cut streams.
package front
