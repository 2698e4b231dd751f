package cache

import (
	"bytes"
	"compress/gzip"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strconv"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

func serve(d *Document, method string, headers ...string) *httptest.ResponseRecorder {
	request := httptest.NewRequest(method, "/", nil)
	for pair := range slices.Chunk(headers, 2) {
		request.Header.Add(pair[0], pair[1])
	}
	recorder := httptest.NewRecorder()
	d.ServeHTTP(recorder, request)
	return recorder
}

func TestChunksJoinIntoOneGzipMember(t *testing.T) {
	property := rapid.Custom(func(t *rapid.T) []byte {
		return bytes.Repeat(rapid.SliceOfN(rapid.Byte(), 0, 200).Draw(t, "text"), rapid.IntRange(0, 500).Draw(t, "times"))
	})
	for seed := range 100 {
		parts := rapid.SliceOfN(property, 0, 6).Example(seed)
		var chunks []Chunk
		for _, part := range parts {
			var stored Chunk
			encoded, _ := Compress(part).MarshalBinary()
			if err := stored.UnmarshalBinary(encoded); err != nil {
				t.Fatal(err)
			}
			chunks = append(chunks, stored)
		}
		document, want := NewDocument("text/plain", chunks...), bytes.Join(parts, nil)

		// The standard library's reader checks the length and the checksum.
		compressed := bytes.NewReader(bytes.Join(document.parts, nil))
		reader, err := gzip.NewReader(compressed)
		if err != nil {
			t.Fatal(err)
		}
		reader.Multistream(false)
		if got, err := io.ReadAll(reader); err != nil || !bytes.Equal(got, want) || compressed.Len() != 0 {
			t.Fatalf("seed %d: got %d bytes of %d, with %d left over: %v", seed, len(got), len(want), compressed.Len(), err)
		}
		if got := serve(document, http.MethodGet).Body.Bytes(); !bytes.Equal(got, want) {
			t.Fatalf("seed %d: the plain reply has %d bytes of %d", seed, len(got), len(want))
		}
	}
}

func TestReplies(t *testing.T) {
	document := NewDocument("text/plain", Compress([]byte(strings.Repeat("text ", 100)))).WithTag("A1")
	for name, c := range map[string]struct {
		headers  []string
		status   int
		encoding string
	}{
		"plain":             {status: 200},
		"gzip":              {headers: []string{"Accept-Encoding", "br, GZIP;q=0.5"}, status: 200, encoding: "gzip"},
		"gzip refused":      {headers: []string{"Accept-Encoding", "gzip; q=0"}, status: 200},
		"known tag":         {headers: []string{"If-None-Match", `"B2", W/"A1"`}, status: 304},
		"any tag":           {headers: []string{"If-None-Match", `*`}, status: 304},
		"part of known tag": {headers: []string{"If-None-Match", `"A"`}, status: 200},
	} {
		reply := serve(document, http.MethodGet, c.headers...)
		header := reply.Header()
		if reply.Code != c.status || header.Get("Content-Encoding") != c.encoding || header.Get("Etag") != `"A1"` {
			t.Errorf("%s: got %d %v", name, reply.Code, header)
		}
		if length, _ := strconv.Atoi(header.Get("Content-Length")); length != reply.Body.Len() {
			t.Errorf("%s: Content-Length is %d for %d bytes", name, length, reply.Body.Len())
		}
	}
	if reply := serve(document, http.MethodHead); reply.Body.Len() != 0 || reply.Header().Get("Content-Length") != "500" {
		t.Errorf("HEAD gave %d bytes and %v", reply.Body.Len(), reply.Header())
	}
}

func TestTagFollowsContent(t *testing.T) {
	tag := func(text string) string { return NewDocument("text/plain", Compress([]byte(text))).Tag() }
	if first, again := tag("one"), tag("one"); first != again || first == tag("two") {
		t.Errorf("got %s, %s and %s", first, again, tag("two"))
	}
}

func TestFromGzip(t *testing.T) {
	content := bytes.Repeat([]byte("schema"), 1000)
	var file bytes.Buffer
	packer := gzip.NewWriter(&file)
	packer.Name = "a header of another length"
	_, _ = packer.Write(content)
	packer.Close()
	document, err := FromGzip("text/plain", file.Bytes(), int64(len(content)))
	if err != nil {
		t.Fatal(err)
	}
	if got, err := io.ReadAll(document.Reader()); err != nil || !bytes.Equal(got, content) || document.Size() != int64(len(content)) {
		t.Errorf("got %d of %d bytes, %v", len(got), document.Size(), err)
	}
	for name, bad := range map[string][]byte{"cut": file.Bytes()[:file.Len()-1], "two members": bytes.Repeat(file.Bytes(), 2), "plain": content} {
		if _, err := FromGzip("text/plain", bad, 1<<20); err == nil {
			t.Errorf("%s: it was accepted", name)
		}
	}
	if _, err := FromGzip("text/plain", file.Bytes(), 10); err == nil {
		t.Error("the limit was ignored")
	}
}
