package cache

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"hash/crc32"
	"sync"

	"github.com/klauspost/compress/flate"
)

// A chunk is compressed once and sent many times, so size counts for more than speed.
const compressionLevel = 7

// smallContent is not worth a compressor, whose tables take a megabyte to clear.
const smallContent = 4 << 10

// Chunk is an immutable, compressed part of a document. Its deflate blocks end
// in a sync flush and refer to nothing before them, so chunks join in any order.
type Chunk struct {
	deflated []byte
	size     uint64
	crc      uint32
	digest   [sha256.Size]byte
}

var compressors = sync.Pool{New: func() any {
	w, _ := flate.NewWriter(nil, compressionLevel) // Fails only for an invalid level.
	return w
}}

// Compress makes a chunk of content.
func Compress(content []byte) Chunk {
	var out bytes.Buffer
	// Writes to a bytes.Buffer cannot fail.
	if len(content) < smallContent {
		_ = flate.StatelessDeflate(&out, content, false, nil)
	} else {
		w := compressors.Get().(*flate.Writer)
		defer compressors.Put(w)
		w.Reset(&out)
		_, _ = w.Write(content)
		_ = w.Flush()
	}
	return newChunk(out.Bytes(), uint64(len(content)), crc32.ChecksumIEEE(content))
}

func newChunk(deflated []byte, size uint64, crc uint32) Chunk {
	return Chunk{deflated: bytes.Clone(deflated), size: size, crc: crc, digest: sha256.Sum256(deflated)}
}

const chunkHeaderSize = 12

// MarshalBinary implements [encoding.BinaryMarshaler].
func (c Chunk) MarshalBinary() ([]byte, error) {
	out := make([]byte, 0, chunkHeaderSize+len(c.deflated))
	out = binary.BigEndian.AppendUint64(out, c.size)
	out = binary.BigEndian.AppendUint32(out, c.crc)
	return append(out, c.deflated...), nil
}

// UnmarshalBinary implements [encoding.BinaryUnmarshaler].
func (c *Chunk) UnmarshalBinary(data []byte) error {
	if len(data) < chunkHeaderSize {
		return errors.New("chunk is cut short")
	}
	*c = newChunk(data[chunkHeaderSize:], binary.BigEndian.Uint64(data), binary.BigEndian.Uint32(data[8:]))
	return nil
}

// appendCRC returns the checksum of some content followed by c, given the
// checksum of that content. A CRC is a polynomial remainder, so appending n
// bytes multiplies it by x^(8n).
func (c Chunk) appendCRC(crc uint32) uint32 {
	const xToThe8 = 1 << (31 - 8) // The IEEE CRC keeps its lowest power in the highest bit.
	power := uint32(xToThe8)
	for n := c.size; n > 0; n >>= 1 {
		if n&1 == 1 {
			crc = multiplyModIEEE(crc, power)
		}
		power = multiplyModIEEE(power, power)
	}
	return crc ^ c.crc
}

func multiplyModIEEE(a, b uint32) (product uint32) {
	for ; a != 0; a <<= 1 {
		product ^= b * (a >> 31)
		b = b>>1 ^ crc32.IEEE*(b&1)
	}
	return product
}
