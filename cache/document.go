package cache

import (
	"bufio"
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/klauspost/compress/flate"
	"github.com/klauspost/compress/gzip"
)

// Document is an immutable HTTP body, held as one gzip member.
type Document struct {
	contentType string
	tag         string
	// parts are the gzip header, the chunks' blocks and the trailer.
	parts          [][]byte
	size           int64
	compressedSize int64
}

// NewDocument joins chunks without copying them. Its entity tag follows from
// the chunks alone, so processes that hold the same chunks agree on it.
func NewDocument(contentType string, chunks ...Chunk) *Document {
	const deflateMethod, unknownSystem = 8, 255
	header := []byte{0x1f, 0x8b, deflateMethod, 0, 0, 0, 0, 0, 0, unknownSystem}
	d := &Document{contentType: contentType, parts: append(make([][]byte, 0, len(chunks)+2), header)}

	digest := sha256.New()
	var crc uint32
	for _, chunk := range chunks {
		d.parts = append(d.parts, chunk.deflated)
		d.size += int64(chunk.size)
		crc = chunk.appendCRC(crc)
		digest.Write(chunk.digest[:])
	}
	trailer := []byte{1, 0, 0, 0xff, 0xff} // An empty, final, stored block.
	trailer = binary.LittleEndian.AppendUint32(trailer, crc)
	d.parts = append(d.parts, binary.LittleEndian.AppendUint32(trailer, uint32(d.size)))

	for _, part := range d.parts {
		d.compressedSize += int64(len(part))
	}
	d.tag = fmt.Sprintf("%X", digest.Sum(nil))
	return d
}

// FromGzip makes a document of a gzip file, without compressing it again. It fails if the content is longer than limit.
func FromGzip(contentType string, file []byte, limit int64) (*Document, error) {
	rest := bytes.NewReader(file)
	content, err := gzip.NewReader(rest)
	if err != nil {
		return nil, err
	}
	content.Multistream(false)
	headerSize := len(file) - rest.Len()
	size, err := io.Copy(io.Discard, io.LimitReader(content, limit+1))
	switch {
	case err != nil:
		return nil, err
	case size > limit:
		return nil, fmt.Errorf("the document is longer than the limit of %d bytes", limit)
	case rest.Len() > 0:
		return nil, errors.New("the document has more than one gzip member")
	}
	return &Document{
		contentType: contentType, tag: fmt.Sprintf("%X", sha256.Sum256(file)),
		parts: [][]byte{file[:headerSize], file[headerSize:]}, size: size, compressedSize: int64(len(file)),
	}, nil
}

// WithTag returns the same document under another entity tag, given without quotes.
func (d *Document) WithTag(tag string) *Document {
	tagged := *d
	tagged.tag = tag
	return &tagged
}

// Tag returns the entity tag, without quotes.
func (d *Document) Tag() string { return d.tag }

// Size returns the length of the content.
func (d *Document) Size() int64 { return d.size }

// CompressedSize returns the length of the gzip form.
func (d *Document) CompressedSize() int64 { return d.compressedSize }

// Reader returns the content, inflated as it is read.
func (d *Document) Reader() io.Reader {
	readers := make([]io.Reader, 0, len(d.parts))
	for _, part := range d.parts[1:] {
		readers = append(readers, bytes.NewReader(part))
	}
	return flate.NewReader(io.MultiReader(readers...))
}

// ServeHTTP answers a GET or HEAD, honouring If-None-Match and Accept-Encoding.
// However slowly the client reads, it holds no lock and only a buffer of fixed size.
func (d *Document) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	header := w.Header()
	header.Set("Etag", `"`+d.tag+`"`)
	header.Add("Vary", "Accept-Encoding")
	if d.matches(r.Header.Values("If-None-Match")) {
		w.WriteHeader(http.StatusNotModified)
		return
	}

	compressed := d.compressedSize < d.size && acceptsGzip(r.Header.Values("Accept-Encoding"))
	length := d.size
	if compressed {
		header.Set("Content-Encoding", "gzip")
		length = d.compressedSize
	}
	header.Set("Content-Type", d.contentType)
	header.Set("Content-Length", strconv.FormatInt(length, 10))
	w.WriteHeader(http.StatusOK)

	// A failed write means that the client has gone, and there is no one to tell.
	switch {
	case r.Method == http.MethodHead:
	case compressed:
		d.writeCompressed(w)
	default:
		_, _ = io.Copy(w, d.Reader())
	}
}

// writeSize is large because each write to an HTTP/2 stream costs several goroutine switches.
const writeSize = 128 << 10

var writers = sync.Pool{New: func() any { return bufio.NewWriterSize(nil, writeSize) }}

func (d *Document) writeCompressed(w io.Writer) {
	buffered := writers.Get().(*bufio.Writer)
	defer writers.Put(buffered)
	buffered.Reset(w)
	defer buffered.Reset(nil)
	for _, part := range d.parts {
		_, _ = buffered.Write(part) // After one failure, the rest do nothing.
	}
	_ = buffered.Flush()
}

func (d *Document) matches(ifNoneMatch []string) bool {
	return slices.ContainsFunc(listItems(ifNoneMatch), func(tag string) bool {
		return tag == "*" || strings.Trim(strings.TrimPrefix(tag, "W/"), `"`) == d.tag
	})
}

func acceptsGzip(acceptEncoding []string) bool {
	for _, item := range listItems(acceptEncoding) {
		coding, parameter, _ := strings.Cut(item, ";")
		if strings.EqualFold(strings.TrimSpace(coding), "gzip") {
			weight, err := strconv.ParseFloat(strings.TrimPrefix(strings.TrimSpace(parameter), "q="), 64)
			return err != nil || weight > 0
		}
	}
	return false
}

func listItems(values []string) (items []string) {
	for _, value := range values {
		for item := range strings.SplitSeq(value, ",") {
			items = append(items, strings.TrimSpace(item))
		}
	}
	return items
}
