package main

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"breakwater.dev/breakwater/test/backend"
	"breakwater.dev/breakwater/test/bench/measure"
	"breakwater.dev/breakwater/test/harness"
)

// oversize measures schemas and snapshots that are far larger than real ones.
func (b *bench) oversize(ctx context.Context) error {
	properties := func(count, descriptionBytes int) string {
		return `"properties":{` + repeatJSON(count, func(i int) string {
			if descriptionBytes == 0 {
				return fmt.Sprintf(`"p%d":{"type":"string"}`, i)
			}
			return fmt.Sprintf(`"p%d":{"type":"string","description":%q}`, i, noise(i, descriptionBytes))
		}) + "}"
	}
	enum := `"properties":{"p0":{"type":"integer","enum":[` + repeatJSON(1_900_000, func(i int) string { return fmt.Sprint(i) }) + "]}}"
	definitions := "," + repeatJSON(390_000, func(i int) string { return fmt.Sprintf(`"d%d":{"type":"string"}`, i) })
	return b.overloads(ctx, "oversize", []overload{
		{"A snapshot of 1.5 GB of zeros", snapshotOfZeros},
		{"A backend's v3 with 100,000 properties", largeSchema("many", properties(100_000, 0), "")},
		{"A backend's v3 with 49,000 properties and 22 MB of descriptions", largeSchema("described", properties(49_000, 440), "")},
		{"A backend's v3 with 390,000 properties", largeSchema("properties", properties(390_000, 0), "")},
		{"A backend's v3 with 390,000 definitions", largeSchema("definitions", properties(1, 0), definitions)},
		{"A backend's v3 with an enum of 1.9 million values", largeSchema("enum", enum, "")},
		{"A backend's v3 with 60 MB of descriptions", largeSchema("descriptions", properties(600, 100_000), "")},
	})
}

func repeatJSON(count int, item func(int) string) string {
	items := make([]string, count)
	for i := range items {
		items[i] = item(i)
	}
	return strings.Join(items, ",")
}

// noise is text that neither repeats nor compresses much.
func noise(seed, length int) string {
	var text strings.Builder
	for sum := sha256.Sum256(binary.AppendVarint(nil, int64(seed))); text.Len() < length; sum = sha256.Sum256(sum[:]) {
		fmt.Fprintf(&text, "%x ", sum)
	}
	return text.String()[:length]
}

// largeSchema registers a backend while Breakwater runs, and then restarts Breakwater beside it.
func largeSchema(name, kindSchema, moreDefinitions string) func(context.Context, *trial) (string, error) {
	return func(ctx context.Context, t *trial) (outcome string, err error) {
		group, definition := name+".example.com", "com.example."+name+".v1.Report"
		v3 := fmt.Appendf(nil, `{"openapi":"3.0.0","info":{"title":"large","version":"v1"},"paths":{"/apis/%[1]s/v1/reports":{"get":{"responses":{"200":`+
			`{"description":"OK","content":{"application/json":{"schema":{"$ref":"#/components/schemas/%[2]s"}}}}}}}},"components":{"schemas":{"%[2]s":`+
			`{"type":"object","x-kubernetes-group-version-kind":[{"group":"%[1]s","version":"v1","kind":"Report"}],%[3]s}%[4]s}}}`,
			group, definition, kindSchema, moreDefinitions)
		api, err := backend.Start(t.cluster, backend.Options{Group: group, V3: v3})
		if err != nil {
			return "", err
		}
		defer func() {
			err = errors.Join(err, api.Unregister(context.WithoutCancel(ctx)))
			api.Close()
		}()
		if err := api.Register(ctx); err != nil {
			return "", err
		}
		// Each time, Breakwater must have fetched the document, and be done with it.
		var v2 measure.Reply
		awaitKind := func() error {
			return harness.Until(ctx, func(ctx context.Context) (err error) {
				if api.Requests("/openapi/v3/apis/"+group+"/v1") == 0 {
					return errors.New("no one has asked for the backend's v3")
				}
				if err = errors.Join(pause(ctx, overloadTime), measure.AwaitIdle(ctx, t.front.PID())); err != nil {
					return err
				}
				if v2, err = fetchOnce(ctx, t.through, measure.V2()); err == nil && !bytes.Contains(v2.Body, []byte(group)) {
					return errors.New("v2 lacks the backend's kind")
				}
				return err
			})
		}
		if err := awaitKind(); err != nil {
			return "", err
		}
		if err := t.restart(ctx, func() error { return nil }); err != nil {
			return "", err
		}
		if err := awaitKind(); err != nil {
			return "", err
		}
		// This is how protobuf spells a property named p0.
		if bytes.Contains(v2.Body, []byte("\x0a\x02p0\x12")) {
			return size(len(v3)) + ", served", nil
		}
		return size(len(v3)) + ", replaced by an open schema", nil
	}
}

func snapshotOfZeros(ctx context.Context, t *trial) (string, error) {
	path := filepath.Join(t.front.CacheDir, "snapshot")
	// Truncating fails if Breakwater keeps its snapshot under another name.
	err := t.restart(ctx, func() error { return errors.Join(os.Truncate(path, 0), os.Truncate(path, 1.5e9)) })
	return "the schema was built again", err
}
