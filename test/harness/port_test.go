package harness

import "testing"

func TestAReleasedPortIsNotGivenOutAgainSoon(t *testing.T) {
	seen := map[int]bool{}
	// Numbers that were drawn at random would repeat some 30 times.
	for range 1000 {
		port, err := ReservePort()
		Must(t, err)
		if port.Release(); seen[port.Number] {
			t.Fatalf("%d came twice", port.Number)
		}
		seen[port.Number] = true
	}
}
