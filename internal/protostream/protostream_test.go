package protostream

import (
	"bytes"
	"slices"
	"testing"
)

func TestAMessageThatIsCutInAFieldIsRefused(t *testing.T) {
	message := []byte("\x0a\x02no\x12\x03one\x12\x03two")
	for length := range len(message) + 1 {
		var values []string
		err := Repeated(bytes.NewReader(message[:length]), 2, func(value []byte) error {
			values = append(values, string(value))
			return nil
		})
		if whole := slices.Contains([]int{0, 4, 9, 14}, length); (err == nil) != whole || length == 14 && !slices.Equal(values, []string{"one", "two"}) {
			t.Errorf("%d bytes gave %q, %v", length, values, err)
		}
	}
}
