// Package guard protects writes on their way upstream.
//
// Each guard wraps the credential-free [net/http.RoundTripper] that the front
// forwards through, and is left out of the chain when it is off:
//
//   - [WebhookRetry] repeats a request that failed because a webhook could not be called.
//   - [KeptObjects] reports or refuses the deletion of objects that Helm is told to keep.
//   - [Loops] finds callers that rewrite an object without end, and can slow them.
//
// A guard holds no credentials: any call that it adds carries the headers of
// the request that caused it. It never reports a success that upstream did not,
// and never drops a write. Only [DenyKept] and [DampLoops] refuse, with a Status;
// under any other policy, a guard that cannot do its job forwards the request.
// It remembers nothing of a request until upstream has answered it, so callers
// whom upstream rejects cannot fill its tables. Reads pass after one comparison.
package guard
