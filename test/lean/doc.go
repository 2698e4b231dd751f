// Package lean tests that clients get the same results from the lean OpenAPI v2 document as from the full one.
package lean
