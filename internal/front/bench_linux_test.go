package front

import (
	"io"
	"math/rand/v2"
	"net/http"
	"syscall"
	"testing"
	"time"

	"breakwater.dev/breakwater/cache"
)

// These benchmarks report CPU time, which other load on the machine changes little. It includes
// the client and the fake API server. "make bench" measures against the real one.

func benchmarkGet(b *testing.B, f *testFront, path string) {
	client := f.client("ann", true)
	client.transport.HTTP2 = nil // These are client-go's windows.
	cpu := func() time.Duration {
		var usage syscall.Rusage
		if err := syscall.Getrusage(syscall.RUSAGE_SELF, &usage); err != nil {
			b.Fatal(err)
		}
		return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
	}
	b.ReportAllocs()
	before := cpu()
	for b.Loop() {
		reply, err := client.send(http.MethodGet, path, nil, "Accept-Encoding", "gzip")
		if err != nil || reply.StatusCode != http.StatusOK {
			b.Fatal(reply, err)
		}
		if _, err := io.Copy(io.Discard, reply.Body); err != nil {
			b.Fatal(err)
		}
		reply.Body.Close()
	}
	b.ReportMetric(float64((cpu()-before).Microseconds())/float64(b.N), "CPU-µs/op")
}

// withAndWithoutBatches shows what batch.go earns.
func withAndWithoutBatches(b *testing.B, start func(*testing.B) *testFront, path string) {
	for _, name := range []string{"batched", "unbatched"} {
		b.Run(name, func(b *testing.B) {
			f := start(b)
			f.unbatched.Store(name == "unbatched")
			benchmarkGet(b, f, path)
		})
	}
}

func BenchmarkForwardedGet(b *testing.B) {
	object := make([]byte, 1500)
	withAndWithoutBatches(b, func(b *testing.B) *testFront {
		return startFront(b, plenty, plenty, func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Content-Type", "application/json")
			_, _ = w.Write(object)
		})
	}, "/api/v1/namespaces/a/configmaps/b")
}

// BenchmarkDocument sends 4 MB in 1,000 chunks, as the v2 of a cluster with 839 CRDs has.
func BenchmarkDocument(b *testing.B) {
	random, chunks := rand.NewChaCha8([32]byte{}), make([]cache.Chunk, 1000)
	for i := range chunks {
		content := make([]byte, 40_000)
		_, _ = random.Read(content[:4000])
		chunks[i] = cache.Compress(content)
	}
	document := cache.NewDocument("application/octet-stream", chunks...)
	withAndWithoutBatches(b, func(b *testing.B) *testFront {
		return startFrontWith(b, plenty, plenty, nil, func(http.Handler) http.Handler {
			return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { sendDocument(w, r, document) })
		})
	}, "/openapi/v2")
}
