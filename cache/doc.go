// Package cache holds immutable, encoded HTTP documents. It knows nothing of Kubernetes.
//
// A [Document] is a list of compressed [Chunk] values, so two documents that
// differ in one place share the rest, and a reply compresses nothing. A [Store] lets
// equal values be held once, and a [Snapshot] carries bytes over a restart.
package cache
