// Package access answers one question: may this caller read this path?
//
// The API server decides. Breakwater asks it with the caller's own credentials,
// and so needs no right to review tokens or to impersonate. Only a yes is
// remembered, under a hash: made-up tokens take no room, and cannot push out
// the callers who would need their grace in an outage.
//
// For each cluster it remembers 16,384 callers and 65,536 decisions, and the least recently used goes. At most 4,096
// checks run at once, and a request beyond that is forwarded. The check is a read, so no admission webhook can hold
// it up.
package access
