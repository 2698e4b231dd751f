// Package protostream reads a large protobuf message one field at a time, so that the whole is never in memory.
package protostream

import (
	"encoding/binary"
	"fmt"
	"io"
	"math"

	"google.golang.org/protobuf/encoding/protowire"
)

// maxField is far above the largest object that etcd stores.
const maxField = 24 << 20

// Field is the content of one field. What is left unread is skipped.
type Field struct {
	Number protowire.Number
	*io.LimitedReader
}

// Bytes reads the field whole.
func (f Field) Bytes() ([]byte, error) {
	if f.N > maxField {
		return nil, fmt.Errorf("a protobuf field has %d bytes; the limit is %d", f.N, maxField)
	}
	content := make([]byte, f.N)
	_, err := io.ReadFull(f, content)
	return content, err
}

// Each visits the fields of a message that holds only strings and messages.
func Each(message io.Reader, visit func(Field) error) error {
	for {
		tag, err := binary.ReadUvarint(byteReader{message})
		if err == io.EOF { //nolint:errorlint // Only this very value means that the message has ended between two fields.
			return nil
		} else if err != nil {
			return err
		}
		number, wireType := protowire.DecodeTag(tag)
		length, err := binary.ReadUvarint(byteReader{message})
		if err != nil || wireType != protowire.BytesType || length > math.MaxInt32 {
			return fmt.Errorf("the protobuf field %d is cut short, or is not a string or a message", number)
		}
		field := Field{number, &io.LimitedReader{R: message, N: int64(length)}}
		if err := visit(field); err != nil {
			return err
		}
		if _, err := io.CopyN(io.Discard, field, field.N); err != nil {
			return fmt.Errorf("the protobuf field %d is cut short: %w", number, err)
		}
	}
}

// Repeated visits each value of one field of a message.
func Repeated(message io.Reader, number protowire.Number, visit func([]byte) error) error {
	return Each(message, func(field Field) error {
		if field.Number != number {
			return nil
		}
		content, err := field.Bytes()
		if err != nil {
			return err
		}
		return visit(content)
	})
}

type byteReader struct{ io.Reader }

func (r byteReader) ReadByte() (byte, error) {
	var one [1]byte
	_, err := io.ReadFull(r, one[:])
	return one[0], err
}
