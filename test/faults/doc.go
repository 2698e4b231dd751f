// Package faults tests the front against broken APIs, a failing API server and a damaged snapshot.
package faults
