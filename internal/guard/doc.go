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
// and never drops a write. Only [DenyKeptData], [DenyKept] and [DampLoops] refuse, with
// a Status; under any other policy, a guard that cannot do its job forwards the request.
// It remembers nothing of a request until upstream has answered it, so callers
// whom upstream rejects cannot fill its tables. Reads pass after one comparison.
//
// Each replica keeps its own state, in memory.
//
// # Webhook retries
//
// A request is repeated only if the reply is a 500 whose message begins as the API server's own report of a failed
// call does. These are never repeated:
//
//   - a denial, whatever its code and text;
//   - a malformed answer from a webhook, or any HTTP error of its own but 503 and 504, which may have been meant as a
//     denial;
//   - the API server's timeout, a lost connection to it, or any other error whose outcome is unknown;
//   - a real collection delete, which may have removed some objects;
//   - a request to proxy, exec, attach or portforward.
//
// The pauses double from 25 to 50 ms. The deadline is the request's timeout parameter, or else 30 s, and no try
// starts with less time left than the last one took. Each webhook has a budget of 50 repeats, shared by all callers.
// A request that meets a failure earns a tenth of one, and repeats that end in an answer are refunded. So a webhook
// that only blips never runs out. At any limit, the caller gets the API server's last error.
//
// Three failed calls raise the finding, or one if the API server does not trust the webhook's certificate. The
// finding clears, and the budget is full again, after 5 minutes without a failure, or after 30 writes in a row pass
// where it last failed. The failures of a webhook with failurePolicy Ignore reach no caller, and so are not seen.
//
// # Kept objects
//
// The guard covers every kind, collection deletes and dry runs. An object that is already being deleted no longer
// counts as kept. The finding lasts an hour, for the latest 256 objects. A dry run under [WarnKept] raises none, and
// is not counted.
//
// [WarnKept] waits for its read for at most 2 s, or a quarter of the request's timeout, and then forwards whatever
// came of it.
//
// [DenyKept] leaves no gap. The delete carries the UID and resourceVersion that were checked as preconditions, which
// the API server tests in the transaction that deletes. If the object has changed, it is checked again, up to 10
// times, and then the 409 is passed on. The caller's own options and preconditions stand. An aggregated API that
// ignores preconditions is checked, but with a gap. If the read finds nothing, the delete is forwarded with a
// precondition that no new object can meet, so that the 404 is the API server's. A read that gets 401, 403 or 429
// gives the caller that code, and any other failure gives 503 with the cause.
//
// [DenyKeptData] checks in the same way, but only Argo CD's deletes of the kinds that hold data. It knows Argo CD by
// its user agent: the guard prevents an accident, and is no access control. A hook whose own delete policy Argo CD
// knows is let through, with the warning. If the read is forbidden, the delete is forwarded unchanged. Any other
// failed read is refused with Retry-After, since a guess could cost the only copy of a password.
//
// A collection with no kept object is deleted one object at a time, each with its preconditions, and still needs only
// the verb deletecollection. The reply joins the API server's lists of deleted objects. It is a plain Status if they
// exceed 16 MiB, or if the caller does not accept JSON. Options of more than 64 KiB get a 400.
//
// # Damping
//
// A caller is one token, impersonation and field manager. One that keeps a loop up into a sixth second gets a warning
// on each write, and under [DampLoops] is slowed. After a conflict it may try once more at once, so that an update
// that went stale while it waited can land. Damping ends 10 s after the caller's last looping write. Dry runs,
// deletes, Leases, Events, shorter bursts and writes that make progress are never refused.
//
// A writer that bypasses the front is not slowed, though one that only reacts slows with its rival. A caller whose
// writes several replicas share is judged, and damped, by each alone.
package guard
