package cache

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
)

// A snapshot file holds, in order: the magic text, the version (uint32, big
// endian), the identity's length (uint16), the identity, the data, and the
// SHA-256 of all that came before.
const (
	snapshotMagic   = "breakwater snapshot\n"
	snapshotVersion = 1
	framingSize     = len(snapshotMagic) + 4 + 2 + sha256.Size
	// The file is read whole. That of 1,000 large CRDs has about 25 MB.
	maxSnapshotSize = 256 << 20
)

// Snapshot is data that is only valid for the origin that Identity names.
type Snapshot struct {
	Identity string
	Data     []byte
}

// Save replaces the file at path atomically: a reader, or a restart after a
// crash, finds the old snapshot or the new one.
func (s Snapshot) Save(path string) error {
	if len(s.Identity) > math.MaxUint16 {
		return fmt.Errorf("the snapshot's identity has %d bytes; the limit is %d", len(s.Identity), math.MaxUint16)
	}
	if size := framingSize + len(s.Identity) + len(s.Data); size > maxSnapshotSize {
		return fmt.Errorf("the snapshot has %d bytes; the limit is %d", size, maxSnapshotSize)
	}
	return WriteFile(path, 0o600, s.encode()...)
}

func (s Snapshot) encode() [][]byte {
	header := binary.BigEndian.AppendUint32([]byte(snapshotMagic), snapshotVersion)
	header = binary.BigEndian.AppendUint16(header, uint16(len(s.Identity)))
	header = append(header, s.Identity...)
	sum := sha256.New()
	sum.Write(header)
	sum.Write(s.Data)
	return [][]byte{header, s.Data, sum.Sum(nil)}
}

// LoadSnapshot reads the file at path. It refuses one that is cut, altered or
// of a later version. The error for a missing file matches [os.ErrNotExist].
func LoadSnapshot(path string) (Snapshot, error) {
	file, err := os.Open(path)
	if err != nil {
		return Snapshot{}, err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return Snapshot{}, err
	}
	if info.Size() > maxSnapshotSize {
		return Snapshot{}, fmt.Errorf("the file has %d bytes; the limit is %d", info.Size(), maxSnapshotSize)
	}
	content := make([]byte, info.Size())
	if _, err := io.ReadFull(file, content); err != nil {
		return Snapshot{}, err
	}
	return decodeSnapshot(content)
}

func decodeSnapshot(content []byte) (Snapshot, error) {
	const fixedFields = 4 + 2
	errDamaged := errors.New("the file is cut short or damaged")
	rest, ok := bytes.CutPrefix(content, []byte(snapshotMagic))
	if !ok {
		return Snapshot{}, errors.New("the file is not a snapshot")
	}
	if len(rest) < fixedFields+sha256.Size {
		return Snapshot{}, errDamaged
	}
	if version := binary.BigEndian.Uint32(rest); version != snapshotVersion {
		return Snapshot{}, fmt.Errorf("the file has format version %d, and this release reads version %d", version, snapshotVersion)
	}
	end := len(content) - sha256.Size
	if sha256.Sum256(content[:end]) != [sha256.Size]byte(content[end:]) {
		return Snapshot{}, errDamaged
	}
	identityLength, body := int(binary.BigEndian.Uint16(rest[4:])), rest[fixedFields:len(rest)-sha256.Size]
	if identityLength > len(body) {
		return Snapshot{}, errDamaged
	}
	return Snapshot{Identity: string(body[:identityLength]), Data: body[identityLength:]}, nil
}
